import contextlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import paramiko
import pytest
import tenacity

from podgate.practice.pods import write_key
from podgate.practice.providers import STAND_INS
from podgate.providers.kinds import KINDS


class Rig:
    """A client, and the stand-in that it calls."""

    def __init__(self, kind, stand_in, key_file):
        self.kind, self.stand_in, self.key_file = kind, stand_in, key_file
        self.client = KINDS[kind](stand_in.key, stand_in.url)
        self.public_key = key_file.with_suffix(".pub").read_text()

    def offer(self, spot=False):
        return next(offer for offer in self.client.offers(1, 50, spot) if "H100" in offer.gpu)

    def rent(self, name="pod-a1", offer=None):
        machine = self.client.create(offer or self.offer(), name, self.public_key, 50)
        self.client.authorize(machine, self.public_key)
        return machine

    def fail(self, route, *faults):
        """The next calls of that route go wrong in these ways."""
        left = list(faults)
        self.stand_in.on_call = lambda *call: (
            left.pop(0) if left and self.stand_in.route(*call) == route else None
        )

    def count(self, route):
        return sum(self.stand_in.route(*call) == route for call in self.stand_in.calls)

    def host_key(self, machine):
        with self._connect(machine) as transport:
            return transport.get_remote_server_key()

    def run(self, machine, command, key_file=None):
        key = paramiko.Ed25519Key.from_private_key(io.StringIO((key_file or self.key_file).read_text()))
        with self._connect(machine) as transport:
            transport.auth_publickey(self.stand_in.settings()["pod"]["user"], key)
            channel = transport.open_session()
            channel.exec_command(command)
            return channel.makefile().read().decode().strip()

    def _connect(self, machine):
        found = self.client.machine(machine)
        transport = paramiko.Transport((found.host, found.port or self.stand_in.settings()["pod"]["port"]))
        transport.start_client()
        return transport


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    slept, retrying = [], tenacity.Retrying
    monkeypatch.setattr(tenacity, "Retrying", lambda **policy: retrying(sleep=slept.append, **policy))
    return slept


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def rig(kind, tmp_path):
    write_key(tmp_path / "key")
    with STAND_INS[kind](tmp_path / "provider", {"GREETING": "hello"}) as stand_in:
        yield Rig(kind, stand_in, tmp_path / "key")


@pytest.fixture
def scripted(kind):
    """Makes a client whose calls get these replies in turn, and then the last: (status, body[, headers])."""
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, *headers = replies.pop(0) if replies[1:] else replies[0]
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_GET = do_POST = do_PUT = do_DELETE = answer

    def make(*script):
        replies[:] = script
        return KINDS[kind]("secret-of-the-account", f"http://127.0.0.1:{server.server_port}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield make
        server.shutdown()
