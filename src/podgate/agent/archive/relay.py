"""An archive that is a folder on another pod, reached through the controller.

Pods seldom have keys for each other. So the job listens on a socket, and the controller joins `bridge`
on this pod to `serve` on the other, passing bytes both ways. When that link breaks, the job waits for
the next and repeats the request.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
import time
from typing import Any, Callable, Generator, Iterable, Iterator, Sequence, cast

from podgate.agent import files, protocol
from podgate.agent.archive.folder import FolderStore
from podgate.agent.archive.store import UNLIMITED, About, Item, Listed, Missing, Spec, Store, Stream
from podgate.agent.protocol import AgentError, frame, json_frame
from podgate.agent.serve import describe
from podgate.agent.work import Meter

PATIENCE_SECONDS = 24 * 3600


class RelayStore(Store):
    takes_secrets = True
    choosy = False
    capacity = UNLIMITED

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        folder = os.path.dirname(spec["socket"])
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if os.lstat(folder).st_uid != os.getuid():
            raise AgentError(f"{folder} belongs to another user")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(spec["socket"])
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(spec["socket"])
        self._listener.listen(1)
        self._listener.settimeout(PATIENCE_SECONDS)
        self._link: tuple[socket.socket, Stream] | None = None
        self._turn = threading.Lock()

    def about(self) -> About:
        return cast(About, self._ask("about"))

    def prepare(self) -> None:
        self._ask("prepare")

    def listing(self) -> dict[str, Listed]:
        return dict(self._ask("listing"))

    def put(self, items: Sequence[Item], meter: Meter) -> None:
        for item in items:

            def content(item: Item = item) -> Iterator[bytes]:
                with item.open() as source:
                    yield from meter.counting(files.chunks_of(source))

            self._ask("add", item.name, item.mode, item.sparse, body=content)

    def digests(
        self, name: str, spans: Sequence[Sequence[Any]] | None, meter: Meter | None = None
    ) -> list[str]:
        """Read back and hashed where they lie."""
        found = list(self._ask("digests", name, spans))
        if meter:
            meter.add(sum(max(0, span[1]) for span in spans or ()))
        return found

    def remove(self, names: Sequence[str]) -> None:
        self._ask("remove", names)

    def unfinished(self) -> dict[str, float]:
        return dict(self._ask("unfinished"))

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        position = start
        while piece := self._ask("piece", name, position):
            position += len(piece)
            yield piece

    def _ask(self, method: str, *arguments: Any, body: Callable[[], Iterable[bytes]] | None = None) -> Any:
        with self._turn:
            while True:
                if self._link is None:
                    link = self._listener.accept()[0]
                    self._link = link, Stream(_received(link))
                link, replies = self._link
                try:
                    link.sendall(json_frame(protocol.REQUEST, [method, arguments]))
                    for chunk in body() if body else ():
                        link.sendall(frame(protocol.DATA, chunk))
                    link.sendall(frame(protocol.END))
                    kind, payload = _next_frame(replies)
                except BaseException as error:
                    link.close()
                    self._link = None
                    if isinstance(error, (ConnectionError, EOFError)):
                        continue
                    raise
                if kind == protocol.ERROR:
                    missing, cause = json.loads(payload)
                    raise Missing(cause) if missing else AgentError(f"on the archive's pod: {cause}")
                return payload if kind == protocol.DATA else json.loads(payload)


def bridge(path: str, body: Iterable[bytes]) -> Iterator[bytes]:
    """Ends when the job does, or when the controller stops sending."""
    link, stopped = socket.socket(socket.AF_UNIX), threading.Event()

    def forward() -> None:
        with contextlib.suppress(OSError, AgentError):
            for chunk in body:
                link.sendall(chunk)
        stopped.set()
        with contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=forward, daemon=True).start()
    while link.connect_ex(path):
        if stopped.is_set():
            return
        time.sleep(0.05)
    with contextlib.suppress(ConnectionError):
        yield from () if stopped.is_set() else _received(link)


def serve(folder: str, body: Iterable[bytes]) -> Iterator[bytes]:
    store, requests = FolderStore(Spec(folder=folder)), Stream(body)
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = json.loads(_next_frame(requests)[1])
            content = _content(requests)
            try:
                reply = _answer(store, method, arguments, content)
            except (OSError, AgentError, Missing) as error:
                reply = json_frame(protocol.ERROR, [isinstance(error, Missing), describe(error)])
            for _ in content:
                pass
            yield reply


def _answer(store: FolderStore, method: str, arguments: list[Any], content: Iterator[bytes]) -> bytes:
    if method == "piece":
        return frame(protocol.DATA, store.piece(*arguments))
    if method == "add":
        arguments = [*arguments, content]
    if method not in ("about", "prepare", "listing", "digests", "add", "remove", "unfinished"):
        raise AgentError(f"an archive cannot be asked to {method}")
    return json_frame(protocol.RESULT, getattr(store, method)(*arguments))


def _content(stream: Stream) -> Iterator[bytes]:
    while True:
        kind, payload = _next_frame(stream)
        if kind == protocol.END:
            return
        yield payload


def _next_frame(stream: Stream) -> tuple[bytes, bytes]:
    def exactly(size: int) -> bytes:
        data = b"".join(stream.take(size))
        if len(data) < size:
            raise EOFError
        return data

    kind, size = protocol.HEADER.unpack(exactly(protocol.HEADER.size))
    return kind, exactly(size)


def _received(link: socket.socket) -> Generator[bytes, None, None]:
    while chunk := link.recv(files.CHUNK):
        yield chunk
