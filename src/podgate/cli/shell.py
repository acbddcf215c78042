"""A shell or a command on a pod, joined to this process's streams."""

import contextlib
import io
import os
import shlex
import shutil
import signal
import subprocess
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Sequence

import paramiko

from podgate.errors import PodLost
from podgate.fleet.channels import LocalRoute
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.fleet.rented import RentedRoute
from podgate.fleet.ssh import SshRoute
from podgate.report.outcome import Outcome

# As OpenSSH's client does, so that a script can tell a lost pod from a command that failed.
NO_STATUS = 255
CHUNK = 32_000

Sink = Callable[[bytes], object]


def run_on(lab: Lab, pod: Pod, words: Sequence[str], capture: bool) -> Outcome:
    line = words[0] if len(words) == 1 else shlex.join(words)
    out, err = io.BytesIO(), io.BytesIO()
    sinks = (out.write, err.write) if capture else None
    try:
        status = _remote(lab, pod, line, sinks) if pod.address else _local(pod, line, sinks)
    except PodLost as lost:
        return Outcome(findings=lost.findings, verdict="lost", exit_status=NO_STATUS)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    told = {
        "stdout": out.getvalue().decode(errors="replace"),
        "stderr": err.getvalue().decode(errors="replace"),
    }
    return Outcome(
        {"pod": pod.name, "exit_status": status, **told},
        verdict="failed" if status else "done",
        exit_status=status,
    )


def _local(pod: Pod, line: str, sinks: tuple[Sink, Sink] | None) -> int:
    if pod.is_elsewhere:
        LocalRoute(pod).open([])  # It refuses, and says where the pod is.
    argv = [os.environ.get("SHELL") or "/bin/sh", *(["-c", line] if line else [])]
    with _handling(signal.SIGINT, lambda: None):  # Ctrl-C is the shell's to answer.
        done = subprocess.run(argv, cwd=pod.workspace, capture_output=bool(sinks))
    if sinks:
        sinks[0](done.stdout)
        sinks[1](done.stderr)
    return done.returncode if done.returncode >= 0 else 128 - done.returncode


def _remote(lab: Lab, pod: Pod, line: str, sinks: tuple[Sink, Sink] | None) -> int:
    on_a_terminal = not sinks and all(map(os.isatty, (0, 1, 2)))
    with contextlib.closing(_connected(lab, pod)) as route, contextlib.ExitStack() as stack:
        try:
            session = route.connection().create_session()
            if on_a_terminal:
                session.get_pty(os.environ.get("TERM") or "xterm", *shutil.get_terminal_size())
                stack.enter_context(_raw_terminal(session))
            session.exec_command(line) if line else session.invoke_shell()
        except (paramiko.SSHException, OSError, EOFError) as error:
            message = f"{pod.place} opened no session: {error}"
            raise PodLost(
                "pod.unreachable", message, "Check that the pod allows a shell.", pod.name
            ) from None
        to_out, to_err = sinks or (_writer(1), _writer(2))
        threading.Thread(target=_feed, args=(session,), daemon=True).start()
        errors = threading.Thread(target=_drain, args=(session, session.recv_stderr, to_err), daemon=True)
        errors.start()
        if not _drain(session, session.recv, to_out):
            return 128 + signal.SIGPIPE
        errors.join()
        status: int = session.recv_exit_status()
    if status < 0:
        message = "The command left no exit status: a signal ended it, or the connection was lost"
        raise PodLost(
            "pod.unreachable", message, f"`podgate health --pods {pod.name}` tries the pod.", pod.name
        )
    return status


def _connected(lab: Lab, pod: Pod) -> SshRoute:
    """A rented pod that does not answer may be stopped, gone, or at a new address. Its provider knows."""
    assert pod.address
    route = SshRoute(pod.name, pod.address, lab.keys, lab.ledger.host_keys.pin)
    try:
        route.connection()
    except PodLost as lost:
        if not pod.rented:
            raise
        RentedRoute(lab, pod, pod.rented.token).follow(lost)
        lab.reload(pod.name)
        return _connected(lab, lab.fleet.pod(pod.name).model_copy(update={"rented": None}))
    return route


def _feed(session: paramiko.Channel) -> None:
    with contextlib.suppress(OSError, EOFError):
        # If standard input was closed, its number now belongs to some other file.
        while sys.stdin and (chunk := os.read(0, CHUNK)):
            session.sendall(chunk)
    with contextlib.suppress(OSError, EOFError):
        session.shutdown_write()


def _drain(session: paramiko.Channel, receive: Callable[[int], bytes], sink: Sink) -> bool:
    """False if the reader has gone, as `head` does."""
    try:
        while chunk := receive(CHUNK):
            sink(chunk)
    except BrokenPipeError:
        session.close()
        return False
    return True


def _writer(descriptor: int) -> Sink:
    def write(chunk: bytes) -> None:
        while chunk:
            chunk = chunk[os.write(descriptor, chunk) :]

    return write


@contextlib.contextmanager
def _raw_terminal(session: paramiko.Channel) -> Iterator[None]:
    """Each key goes to the pod as it is, Ctrl-C too, and so does a new size of the window."""
    before = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSADRAIN)
        with (
            _handling(signal.SIGWINCH, lambda: _resize(session)),
            _handling(signal.SIGTERM, lambda: signal.raise_signal(signal.SIGINT)),
        ):
            yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def _resize(session: paramiko.Channel) -> None:
    """In a thread, since the signal may have come while this one held the connection's lock."""

    def send() -> None:
        with contextlib.suppress(paramiko.SSHException, OSError, EOFError):
            session.resize_pty(*os.get_terminal_size(1))

    threading.Thread(target=send, daemon=True).start()


@contextlib.contextmanager
def _handling(number: signal.Signals, handler: Callable[[], None]) -> Iterator[None]:
    before = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, before)
