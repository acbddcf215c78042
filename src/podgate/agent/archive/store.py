"""What every kind of archive can do. Paths start at the repo's root, or at the archive's folder."""

from __future__ import annotations

import abc
import hashlib
import re
from typing import IO, Any, Callable, Generator, Iterable, Iterator, NamedTuple, Sequence, TypedDict

from podgate.agent.archive import holes
from podgate.agent.archive.entries import Extents
from podgate.agent.archive.nofollow import open_file
from podgate.agent.work import Meter

PACKS, RECEIPTS, BACKUPS = "podgate-packs", "podgate-receipts", "podgate-backups"
# Marks a place as an archive under whatever path or pod it is seen, so that it is never retired.
MARKER = ".podgate-archive"
MARKER_TEXT = "podgate keeps archived files here, and refuses to retire them.\n"
# A file of the user's that has such a name, or lies in such a folder, goes into a pack.
RESERVED = re.compile(rf"(?:^|/)(?:{PACKS}|{RECEIPTS}|{BACKUPS}|\{MARKER}|\.podgate-[^/]*\.tmp)(?:/|\Z)")
# Over a shorter distance, reading on is quicker than asking anew.
LEAP_BYTES = 8 << 20
UNLIMITED = 1 << 62, 1 << 62


class Spec(TypedDict, total=False):
    """How a job reaches an archive. A kind with keys of its own extends this in its module."""

    kind: str  # A key of `backends.KINDS`.
    prefix: str
    writing: bool  # Whether `about` is to fail if nothing could be added.
    folder: str
    socket: str
    repo: str
    endpoint: str | None
    revision: str | None
    or_latest: bool  # Whether a revision that is gone may be replaced by the latest.
    private: bool
    token: str | None
    url: str
    region: str | None
    keys: dict[str, str]  # As boto3 calls them.
    takes_secrets: bool


class About(TypedDict):
    exists: bool
    public: bool
    free_bytes: int | None
    limit: str  # What `free_bytes` is left of, where that is no disk.
    machine: str | None  # With `device`, and a file's inode, this tells the pod's own files from copies.
    device: int | None


class Listed(TypedDict, total=False):
    size: int
    sha256: str  # As the archive claims.
    blob: str  # The git hash, which is all that the Hub lists for a small file.
    inode: str


class Item(NamedTuple):
    name: str
    size: int
    mode: int
    source: str | Callable[[], IO[bytes]]  # A file's path, or a way to open a stream that can seek.
    sha256: str = ""
    sparse: bool = False

    def open(self) -> IO[bytes]:
        return open_file(self.source) if isinstance(self.source, str) else self.source()


class Span(NamedTuple):
    """Where a file's bytes lie in an archived one. A size of -1 is up to the end, so that extra bytes count."""

    offset: int = 0
    size: int = -1
    extents: Extents | None = None


class Missing(Exception):
    """The archive has no such file."""


class Store(abc.ABC):
    """The defaults are the careful ones, so a kind has to say what it can be trusted with."""

    # Whether files that look like secrets may go there. If not, small files are searched for them too.
    takes_secrets = False
    # Whether it takes only plain names, no holes and few small files, as the Hub does. The rest then goes in packs.
    choosy = True
    # How many loose files it holds in one folder, and in all.
    capacity = 9000, 90_000
    # Whether its listing has hashes, which `--proof listing` may trust.
    lists_hashes = False
    # How much is sent with one `put`.
    batch_bytes = 512 << 20
    # How many files are worth reading at a time, where that is more than the cores.
    readers = 1

    def __init__(self, spec: Spec) -> None:
        self.prefix = spec.get("prefix", "")
        self.wanted_revision = spec.get("revision")
        self.revision: str | None = None

    @abc.abstractmethod
    def about(self) -> About: ...

    @abc.abstractmethod
    def prepare(self) -> None:
        """Create the archive if there is none."""

    def pin(self) -> None:  # noqa: B027
        """Make later listings and reads see the archive as it is now, where it has revisions."""

    @abc.abstractmethod
    def listing(self) -> dict[str, Listed]: ...

    @abc.abstractmethod
    def put(self, items: Sequence[Item], meter: Meter) -> None:
        """Add files. A name that is taken keeps what it has, or where there are revisions, the earlier one does."""

    @abc.abstractmethod
    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        """Raises Missing."""

    @abc.abstractmethod
    def remove(self, names: Sequence[str]) -> None:
        """One that is not there is no fault."""

    def unfinished(self) -> dict[str, float]:
        """What broken uploads have left that takes room, with the time of each. `remove` takes these names too."""
        return {}

    def claim(self, name: str) -> str:
        """A file's SHA-256, by the cheapest way. That is no proof."""
        return self.digests(name, None)[0]

    def digests(
        self, name: str, spans: Sequence[Sequence[Any]] | None, meter: Meter | None = None
    ) -> list[str]:
        """Read a file once, and hash each span in it, or else the whole. The spans are in order."""
        found = []
        with Reader(self, name, meter) as reader:
            for span in spans or [Span()]:
                digest = hashlib.sha256()
                for chunk in reader.span(Span(*span)):
                    digest.update(chunk)
                found.append(digest.hexdigest())
        return found


class Stream:
    """Chunks, taken in other sizes than they come in."""

    def __init__(self, chunks: Iterable[bytes], position: int = 0) -> None:
        self._chunks, self._rest, self.position = iter(chunks), memoryview(b""), position

    def take(self, size: int) -> Iterator[memoryview]:
        """A size of -1 reads to the end. A stream that ends early gives fewer bytes."""
        while size:
            if not self._rest:
                chunk = next(self._chunks, None)
                if chunk is None:
                    return
                self._rest = memoryview(chunk)
            part = self._rest if size < 0 else self._rest[:size]
            self._rest, self.position = self._rest[len(part) :], self.position + len(part)
            size -= 0 if size < 0 else len(part)
            yield part


class Reader:
    """Spans of one archived file. What lies before the first, or far between two, is not fetched."""

    def __init__(self, store: Store, name: str, meter: Meter | None = None) -> None:
        self._store, self._name, self._meter = store, name, meter
        self._chunks: Generator[bytes, None, None] | None = None
        self._stream = Stream(())

    def span(self, span: Span) -> Iterator[memoryview]:
        if not (self._chunks and 0 <= span.offset - self._stream.position <= LEAP_BYTES):
            self.__exit__()
            self._chunks = self._store.read(self._name, span.offset)
            self._stream = Stream(self._chunks, span.offset)
        for _ in self._stream.take(span.offset - self._stream.position):
            pass
        done = 0
        for start, length in span.extents or [[0, span.size]]:
            for chunks in (holes.zeros(start - done), self._stream.take(length)):
                for chunk in chunks:
                    if self._meter:
                        self._meter.add(len(chunk))
                    yield chunk
            done = start + length

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        if self._chunks:
            self._chunks.close()
