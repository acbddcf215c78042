"""Inventories and receipts: JSON with one entry a line, so that grep finds a file and no reader holds them all."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import io
import json
import zlib
from typing import IO, Any, Callable, Generic, Iterable, Iterator, Mapping, TypeVar, cast

from podgate.agent import files
from podgate.agent.archive.entries import Entry, size_of
from podgate.agent.grouping import batches
from podgate.agent.protocol import AgentError

Head = TypeVar("Head")
Self = TypeVar("Self", bound="Record[Any]")
OPENING, CLOSING = b' "entries": [\n', b"]}\n"
# This many entries are worked on at a time.
WINDOW = 10_000


class Damaged(AgentError):
    """The bytes are no such record."""


class Record(Generic[Head]):
    """Each pass over its entries reads them again."""

    called = "record"

    def __init__(self, opened: Callable[[], IO[bytes]]) -> None:
        self.opened = opened
        self._head: Head | None = None

    @classmethod
    def at(cls: type[Self], path: str) -> Self:
        return cls(lambda: cast(IO[bytes], gzip.open(path)) if path.endswith(".gz") else open(path, "rb"))

    @classmethod
    def compressed(cls: type[Self], content: bytes) -> Self:
        return cls(lambda: cast(IO[bytes], gzip.open(io.BytesIO(content))))

    @classmethod
    def of(cls: type[Self], chunks: Iterable[bytes]) -> Self:
        return cls.compressed(b"".join(compress(chunks)))

    @property
    def head(self) -> Head:
        if self._head is None:
            with self._reading() as (head, _):
                self._head = self._checked(head)
        return self._head

    def __iter__(self) -> Iterator[Entry]:
        with self._reading() as (head, rows):
            self._checked(head)
            yield from (Entry(**row) for row in rows)

    def chunks(self) -> Iterator[bytes]:
        with self.opened() as source:
            yield from files.chunks_of(source)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def _checked(self, head: Mapping[str, Any]) -> Head:
        return cast(Head, head)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[tuple[Mapping[str, Any], Iterable[Mapping[str, Any]]]]:
        try:
            with self.opened() as source:
                lines = []
                while (line := source.readline()) and line != OPENING:
                    lines.append(line)
                first = source.readline()
                if first.startswith(b"{"):
                    yield json.loads(b"".join(lines).rstrip(b",\n") + b"}"), _rows(first, source)
                else:  # Laid out in another way, as the first release's inventories were.
                    whole = json.loads(b"".join([*lines, line, first, source.read()]))
                    yield whole, whole.pop("entries")
        except (ValueError, KeyError, TypeError, AttributeError, EOFError, zlib.error):
            raise Damaged(f"the {self.called} is damaged") from None


def _rows(first: bytes, source: IO[bytes]) -> Iterator[Mapping[str, Any]]:
    """Every line but the last entry's ends with a comma, and the brackets that follow that close the whole."""
    text = first
    while text.endswith(b",\n"):
        yield from json.loads(b"[%s]" % text[:-2])
        text = source.read(files.CHUNK) + source.readline()
    yield from json.loads(b'{"entries": [' + text + source.read())["entries"]


def dump(head: Mapping[str, object], entries: Iterable[Entry]) -> Iterator[bytes]:
    yield json.dumps(head, indent=1)[:-2].encode() + b",\n" + OPENING
    for number, some in enumerate(batches(entries, lambda _: 0, 0, 1000)):
        yield b",\n" * bool(number) + ",\n".join(json.dumps(entry.as_json()) for entry in some).encode()
    yield b"\n" + CLOSING


def compress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """As gzip does."""
    packer = zlib.compressobj(1, wbits=31)
    yield from map(packer.compress, chunks)
    yield packer.flush()


def windows(entries: Iterable[Entry], most_bytes: int = 1 << 62) -> Iterator[list[Entry]]:
    return batches(entries, size_of, most_bytes, WINDOW)
