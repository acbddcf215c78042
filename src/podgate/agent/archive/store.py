"""What every kind of archive can do. Paths start at the repo's root, or at the archive's folder."""

from __future__ import annotations

import abc
import hashlib
from typing import IO, Callable, Generator, NamedTuple, Sequence, TypedDict

from podgate.agent.work import Meter


class Spec(TypedDict, total=False):
    """How a job reaches an archive. A kind with keys of its own extends this in its module."""

    kind: str  # A key of `backends.KINDS`.
    prefix: str
    folder: str
    socket: str
    repo: str
    endpoint: str | None
    revision: str | None
    or_latest: bool  # Whether a revision that is gone may be replaced by the latest.
    private: bool
    token: str | None


class About(TypedDict):
    exists: bool
    public: bool
    free_bytes: int | None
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


class Missing(Exception):
    """The archive has no such file."""


class Store(abc.ABC):
    """The defaults are the careful ones, so a kind has to say what it can be trusted with."""

    # Whether files that look like secrets may go there. If not, small files are searched for them too.
    takes_secrets = False
    # Whether it takes only plain names, and few files, as the Hub does. The rest then goes in packs.
    choosy = True
    # How many files are worth reading at a time, where that is more than the cores.
    readers = 1

    def __init__(self, spec: Spec) -> None:
        self.prefix = spec.get("prefix", "")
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
    def read(self, name: str) -> Generator[bytes, None, None]:
        """Raises Missing."""

    def digests(
        self, name: str, spans: Sequence[Sequence[int]] | None, meter: Meter | None = None
    ) -> list[str]:
        """Read a file once, and hash each (offset, size) in it, or else the whole. The spans are in order."""
        stream = Stream(self.read(name), meter)
        found = []
        for offset, size in spans or [(0, -1)]:
            digest = hashlib.sha256()
            for chunk in stream.span(offset, size):
                digest.update(chunk)
            found.append(digest.hexdigest())
        stream.close()
        return found


class Stream:
    """Chunks, read forwards by position."""

    def __init__(self, chunks: Generator[bytes, None, None], meter: Meter | None = None) -> None:
        self._chunks, self._meter, self._rest, self._position = chunks, meter, memoryview(b""), 0

    def span(self, offset: int, size: int) -> Generator[memoryview, None, None]:
        """A size of -1 reads to the end. A stream that ends early gives fewer bytes."""
        for _ in self.take(offset - self._position) if offset > self._position else ():
            pass
        for chunk in self.take(size):
            if self._meter:
                self._meter.add(len(chunk))
            yield chunk

    def take(self, size: int) -> Generator[memoryview, None, None]:
        while size:
            if not self._rest:
                chunk = next(self._chunks, None)
                if chunk is None:
                    return
                self._rest = memoryview(chunk)
            part = self._rest if size < 0 else self._rest[:size]
            self._rest, self._position = self._rest[len(part) :], self._position + len(part)
            size -= 0 if size < 0 else len(part)
            yield part

    def close(self) -> None:
        self._chunks.close()
