"""The keeper: a background process that holds SSH connections open from one command to the next.

A command hands it one call at a time, with all that decides who may sign in where. The keeper has no settings,
keys or pins of its own. Calls only look, so whatever goes wrong with the keeper, the command can make the call
again by itself.

Messages are pickles. Both ends are the same code of the same user: see `_folder` and `_version`.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import hashlib
import os
import pickle
import resource
import socket
import stat
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from podgate.errors import PodgateError, log
from podgate.fleet import bundles
from podgate.fleet.addresses import Target, resolve
from podgate.fleet.keys import key_from_file
from podgate.fleet.once import once

if TYPE_CHECKING:
    from podgate.agent.work import Call
    from podgate.fleet.kept import Kept
    from podgate.fleet.lab import Lab
    from podgate.fleet.pods import Pod

SWITCH = "PODGATE_KEEP_CONNECTIONS"
PROGRAM = "from podgate.fleet.keeper import main; main()"
# Not TMPDIR: that can be too long for a socket's path, and differs between shells.
FOLDER = Path(f"/tmp/podgate-{os.getuid()}")
KEEP_SECONDS = 600  # From signing in, however much it is used.
WAKE_SECONDS = 3  # For a kept connection to start a command. After that, a new one is made.
SILENCE_SECONDS = 15  # A keeper that is at work says so each second.
EMPTY_SECONDS = 5  # It ends after so long with no connection and no call.
# It outlives the shell, and has no use for that shell's secrets.
INHERITED = ("HOME", "PATH", "PYTHON", "LD_", "DYLD_", "LANG", "LC_")

_let_down: weakref.WeakSet[Lab] = weakref.WeakSet()


class Unavailable(Exception):
    """The caller is to use a connection of its own."""


@dataclass(frozen=True)
class Request:
    pod: str
    target: Target
    pinned: str | None
    keep_seconds: float
    wake_seconds: float
    call: Call
    seconds: float


def ask(lab: Lab, pod: Pod, call: Call, seconds: float) -> Any:
    """The result of a call that is safe to repeat."""
    is_off = os.environ.get(SWITCH, "").strip().lower() in ("0", "no", "off", "false")
    if is_off or pod.address is None or lab in _let_down:
        raise Unavailable
    *jumps, address = resolve(pod.address)
    if jumps or address.proxy_command:  # To the idle check of the host in between, a tunnel is a login.
        raise Unavailable
    if address.agent is None:
        address = address.model_copy(update={"agent": os.environ.get("SSH_AUTH_SOCK", "")})
    target, pins = pod.address.model_copy(update={"hops": [address]}), lab.ledger.host_keys
    request = Request(pod.name, target, pins.pinned(pod.name), KEEP_SECONDS, WAKE_SECONDS, call, seconds)
    answers: dict[str, Any] = {"key": lab.keys, "usual key": key_from_file, "pin": pins.pin}
    try:
        with _line_to(_socket_of(lab.fleet.root)) as line:
            line.send(request)
            while (message := line.receive())[0] != "result":
                if message[0] in answers:
                    line.send(_outcome(answers[message[0]], *message[1:]))
    except (OSError, EOFError, pickle.PickleError) as error:
        if lab not in _let_down:
            _let_down.add(lab)
            log.warning("Connections are not kept this time: %s", error)
        raise Unavailable from None
    return _opened(message[1])


def stop(root: Path) -> None:
    """End this workspace's keepers, of whichever version."""
    import psutil

    prefix = f"{FOLDER}/{_digest(os.fsencode(root.resolve()))}-"
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            if words[-2:-1] == [PROGRAM] and words[-1].startswith(prefix):
                process.kill()
                Path(words[-1]).unlink(missing_ok=True)


class _Line:
    """One call's messages, at either end."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._reader, self._sending = connection, connection.makefile("rb"), threading.Lock()

    def send(self, message: object) -> None:
        with self._sending:
            self._socket.sendall(pickle.dumps(message))

    def receive(self) -> Any:
        return pickle.load(self._reader)

    def ask(self, *question: str) -> Any:
        self.send(question)
        return _opened(self.receive())

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


def _outcome(function: Any, *arguments: object) -> object:
    try:
        return function(*arguments)
    except PodgateError as error:
        return error


def _opened(outcome: Any) -> Any:
    if isinstance(outcome, PodgateError):
        raise outcome
    return outcome


def _socket_of(root: Path) -> Path:
    return FOLDER / f"{_digest(os.fsencode(root.resolve()))}-{_version()}"


@once
def _version() -> str:
    """Other code gets another keeper. So does another home, whose ~/.ssh has other keys."""
    code = bundles.sources("fleet")
    return _digest(os.fsencode(f"{sys.prefix}\0{Path.home()}"), *(code[name] for name in sorted(code)))


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@contextlib.contextmanager
def _line_to(path: Path) -> Iterator[_Line]:
    with _folder() as folder:
        if not (connection := _connected(path)):
            fcntl.flock(folder, fcntl.LOCK_EX)  # Of those that find none, the first starts it.
            if not (connection := _connected(path)):
                _start(path)
                connection = _connected(path)
    if not connection:
        raise ConnectionError("their keeper did not start")
    try:
        with contextlib.closing(_Line(connection)) as line:
            yield line
    except TimeoutError:
        path.unlink(missing_ok=True)  # The next command starts another, and this one ends if it wakes.
        raise TimeoutError(f"their keeper gave no answer in {SILENCE_SECONDS:g} s") from None


def _connected(path: Path) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(SILENCE_SECONDS)
    if connection.connect_ex(str(path)):
        connection.close()
        return None
    return connection


@contextlib.contextmanager
def _folder() -> Iterator[int]:
    """Anyone can make a folder of that name, and whoever is in it is given keys."""
    FOLDER.mkdir(mode=0o700, exist_ok=True)
    folder = os.open(FOLDER, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        found = os.fstat(folder)
        if found.st_uid != os.getuid() or stat.S_IMODE(found.st_mode) != 0o700:
            raise PermissionError(f"{FOLDER} is not yours alone. Remove it, or set {SWITCH}=0.")
        yield folder
    finally:
        os.close(folder)


def _start(path: Path) -> None:
    """The socket listens before the keeper runs, so nobody has to wait for it to appear."""
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen(socket.SOMAXCONN)
        subprocess.Popen(
            [sys.executable, "-P", "-c", PROGRAM, str(path)],
            env={name: value for name, value in os.environ.items() if name.startswith(INHERITED)},
            cwd="/",
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


# The rest runs in the keeper.


class _Keeper:
    def __init__(self) -> None:
        self._resting: dict[tuple[str, str], Kept] = {}
        self._calls: list[threading.Thread] = []
        self._lock = threading.Lock()

    def run(self, listener: socket.socket, path: str) -> None:
        """Until nothing is left to keep, or its socket is taken away."""
        own, needed_at = _inode(path), time.monotonic()
        listener.settimeout(1)
        while (own and _inode(path) == own) or self._calls:
            with contextlib.suppress(TimeoutError):
                caller = listener.accept()[0]
                self._calls.append(threading.Thread(target=self._serve, args=(caller,), daemon=True))
                self._calls[-1].start()
            self._calls = [call for call in self._calls if call.is_alive()]
            with self._lock:
                for key in [key for key, kept in self._resting.items() if not kept.is_usable]:
                    self._resting.pop(key).close()
            if self._calls or self._resting:
                needed_at = time.monotonic()
            elif time.monotonic() - needed_at > EMPTY_SECONDS and _inode(path) == own:
                os.unlink(path)

    def _serve(self, caller: socket.socket) -> None:
        from podgate.fleet.kept import Kept

        caller.settimeout(60)  # A flow reads a key from its server.
        with contextlib.closing(_Line(caller)) as line, _showing_life(line):
            request: Request = line.receive()
            key = (request.pod, request.target.model_dump_json())
            with self._lock:
                kept = self._resting.pop(key, None)
            kept = kept or Kept(request.pod, request.target)
            is_kept = False
            try:
                outcome = _outcome(kept.call, request, line.ask)
                if not isinstance(outcome, PodgateError):
                    with self._lock:
                        is_kept = self._resting.setdefault(key, kept) is kept
            finally:
                if not is_kept:
                    kept.close()
            line.send(("result", outcome))


@contextlib.contextmanager
def _showing_life(line: _Line) -> Iterator[None]:
    done = threading.Event()

    def show() -> None:
        with contextlib.suppress(OSError):
            while not done.wait(1):
                line.send(("at work",))

    threading.Thread(target=show, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _inode(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(path).st_ino
    return None


def main() -> None:
    path = sys.argv[1]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS begins at 256, which 200 pods and their callers exceed.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    gc.disable()  # Imports make no garbage.
    import podgate.fleet.kept  # noqa: F401

    bundles.bundle()  # Now, while it is known to be the callers'.
    gc.freeze()
    gc.enable()
    if path.endswith(_version()):
        _Keeper().run(socket.socket(fileno=0), path)
    os._exit(0)
