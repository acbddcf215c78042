"""The door to a server on a pod: on this machine's loopback, behind a key, and for one model only."""

import contextlib
import hmac
import json
import secrets
import socketserver
import threading
from collections.abc import Callable, Generator, Iterator
from http.server import BaseHTTPRequestHandler

from podgate.errors import PodgateError, UsageError

CHAT, MODELS = "/v1/chat/completions", "/v1/models"
MOST_BYTES = 64 << 20
# Given a path and a body, yields what `agent.talking.post` does.
Post = Callable[[str, bytes], Generator[bytes, None, None]]


class Gateway(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256
    name: str
    post: Post

    def __init__(self, port: int) -> None:
        """It takes the port at once, so that no model is loaded in vain."""
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            message = f"Port {port} cannot be used: {error.strerror}"
            raise UsageError("serve.port", message, "Name another, or leave out --port.") from None
        self.url, self.key = (
            f"http://127.0.0.1:{self.server_address[1]}/v1",
            f"pg-{secrets.token_urlsafe(32)}",
        )

    @contextlib.contextmanager
    def open_to(self, name: str, post: Post) -> Iterator[None]:
        self.name, self.post = name, post
        threading.Thread(target=self.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Gateway

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # The client has left.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """A request's line could hold the key."""

    def do_GET(self) -> None:
        if self._admits(MODELS):
            listed = {"id": self.server.name, "object": "model", "created": 0, "owned_by": "podgate"}
            self._reply(200, {"object": "list", "data": [listed]})

    def do_POST(self) -> None:
        size = self.headers.get("Content-Length", "")
        if not (size.isdecimal() and int(size) <= MOST_BYTES):
            self._refuse(400, f"A request needs a Content-Length, of at most {MOST_BYTES:,} bytes.")
            return
        body = self.rfile.read(
            int(size)
        )  # Also before a refusal, which a client that still sends would miss.
        if not self._admits(CHAT):
            return
        try:
            asked = {**json.loads(body), "model": self.server.name}
        except (ValueError, TypeError):
            self._refuse(400, "The body is not a JSON object.")
            return
        asked["temperature"] = asked.get("temperature") or 0
        with contextlib.closing(self.server.post(CHAT, json.dumps(asked).encode())) as reply:
            self._pass_on(reply)

    def _pass_on(self, reply: Iterator[bytes]) -> None:
        try:
            status, kind = json.loads(next(reply))
        except PodgateError as error:
            self._refuse(502, str(error))
            return
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        try:
            for chunk in reply:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        except PodgateError:
            self.close_connection = True  # With no last chunk, a client cannot take a part for the whole.
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _admits(self, path: str) -> bool:
        given = self.headers.get("Authorization", "").encode()
        if not hmac.compare_digest(given, f"Bearer {self.server.key}".encode()):
            self._refuse(401, "The key is missing or wrong. `podgate serve` printed it when it began.")
        elif self.path.partition("?")[0] != path:
            self._refuse(404, f"podgate serves POST {CHAT} and GET {MODELS}.")
        else:
            return True
        return False

    def _refuse(self, status: int, message: str) -> None:
        self._reply(status, {"error": {"message": message, "type": "podgate", "code": status}})

    def _reply(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)
