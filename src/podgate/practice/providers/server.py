"""The HTTP side of every stand-in: keys, routes, paging, and the ways in which a call can go wrong."""

import abc
import contextlib
import getpass
import json
import re
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import BaseModel, ConfigDict, ValidationError

from podgate.practice.pods import PracticePod
from podgate.practice.providers.account import Account, PracticeMachine

Problem = Literal["key", "forbidden", "path", "body", "gone", "throttled", "error"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


@dataclass(frozen=True)
class Call:
    method: str
    path: str  # Below the API's base.
    query: dict[str, str]
    body: bytes
    key: str


@dataclass(frozen=True)
class Answer:
    status: int
    body: object = None  # Text is sent as it is, and anything else as JSON.
    headers: dict[str, str] = field(default_factory=dict)


class StandIn(Account, abc.ABC):
    base: ClassVar[str]
    # From "METHOD /path" to the method that answers. It gets the call, then the machine or the number.
    routes: ClassVar[dict[str, str]]
    own_routes: ClassVar[tuple[str, ...]] = ()  # The methods that a machine's key may use, on that machine.

    def __init__(self, root: Path, env: dict[str, str] | None = None) -> None:
        super().__init__(root, env)
        self.key = f"secret-{secrets.token_hex(16)}"
        self.calls: list[tuple[str, str]] = []
        self.page_size = 25
        self.throttle = 0  # So many calls get 429, and are not shown to `on_call`.
        # It may return "error" (500, and nothing done), "lost" (done, and no reply),
        # "late" (no reply, and done at `catch_up`) or "lie" (success, and nothing done).
        self.on_call: Callable[[str, str], str | None] = lambda method, path: None
        self._late: list[Call] = []
        self._closed = False

    def __enter__(self) -> Self:
        self.root.mkdir(parents=True, exist_ok=True)
        self._server = _Server(self._receive, self.base)
        self.url = f"http://127.0.0.1:{self._server.server_port}{self.base}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        with self._lock:
            self._closed = True
            for machine in self.machines.values():
                machine.pod.power_off()

    def settings(self) -> dict[str, object]:
        """Its entry under `providers` in podgate.yaml."""
        return {"url": self.url, "pod": self._pod_settings()}

    def catch_up(self) -> None:
        with self._lock:
            while self._late:
                self._answer(self._late.pop(0))

    def route(self, method: str, path: str) -> str | None:
        """What a call is, in the same word at every provider: "create", "list", "show", "terminate" and so on."""
        return self._match(method, path)[0]

    @abc.abstractmethod
    def _problem(self, problem: Problem, detail: str = "") -> Answer: ...

    def _pod_settings(self) -> dict[str, str | int]:
        workspace = PracticePod(self.root, "{machine}").workspace
        return {"workspace": str(workspace), "user": getpass.getuser(), "gpus": 0}

    def _page(self, after: str | None, size: int) -> tuple[list[PracticeMachine], str | None]:
        rest = sorted(machine for machine in self.machines if machine > (after or ""))
        page = [self._look(self.machines[machine]) for machine in rest[:size]]
        return page, page[-1].id if rest[size:] else None

    def _receive(self, call: Call) -> Answer | None:
        with self._lock:
            self.calls.append((call.method, call.path))
            if self.throttle:
                self.throttle -= 1
                return self._problem("throttled")
        fault = self.on_call(call.method, call.path)  # Outside the lock, since it may block.
        if fault not in (None, "error", "lost", "late", "lie"):
            raise ValueError(f"on_call returned {fault!r}")
        with self._lock:
            if fault == "error" or self._closed:
                return self._problem("error")
            if fault == "late":
                self._late.append(call)
                return None
            self._lying = fault == "lie"
            try:
                answer = self._answer(call)
            finally:
                self._lying = False
        return None if fault == "lost" else answer

    def _match(self, method: str, path: str) -> tuple[str | None, dict[str, str]]:
        for route, name in self.routes.items():
            if found := re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route), f"{method} {path}"):
                return name, found.groupdict()
        return None, {}

    def _answer(self, call: Call) -> Answer:
        name, parts = self._match(call.method, call.path)
        if name is None:
            return self._problem("path")
        if call.key != self.key:
            owner = next((machine for machine in self.machines.values() if machine.key == call.key), None)
            if owner is None:
                return self._problem("key")
            if name not in self.own_routes or parts.get("machine") != owner.id:
                return self._problem("forbidden")
        if "machine" in parts and parts["machine"] not in self.machines:
            return self._missing(name, parts["machine"])
        arguments = [self.machines[value] if part == "machine" else value for part, value in parts.items()]
        try:
            answer: Answer = getattr(self, f"_on_{name}")(call, *arguments)
        except ValidationError as error:
            first = error.errors()[0]
            return self._problem("body", f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
        return answer

    def _missing(self, route: str, machine: str) -> Answer:
        return self._problem("gone")


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, receive: Callable[[Call], Answer | None], base: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.receive, self.base = receive, base


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def _serve(self) -> None:
        url, base = urlsplit(self.path), self.server.base
        path = url.path.removeprefix(base) if url.path.startswith(f"{base}/") else f"/..{url.path}"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        scheme, _, key = self.headers.get("Authorization", "").partition(" ")
        call = Call(self.command, path, dict(parse_qsl(url.query)), body, key if scheme == "Bearer" else "")
        if answer := self.server.receive(call):
            with contextlib.suppress(ConnectionError):  # A machine that stops itself hears no reply.
                self._reply(answer)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def _reply(self, answer: Answer) -> None:
        if isinstance(answer.body, str | None):
            kind, content = "text/plain", (answer.body or "").encode()
        else:
            kind, content = "application/json", json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {"Content-Type": kind, "Content-Length": len(content), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        pass
