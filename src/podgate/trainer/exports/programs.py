"""Run the programs that make and serve an export. None of them outlives this process."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from podgate.agent import ports
from podgate.trainer.exports import Export, Refused
from podgate.trainer.problems import Problem

PR_SET_PDEATHSIG = 1
START_SECONDS, ANSWER_SECONDS, END_SECONDS = 1800, 3600, 20
# The user's settings for these programs would change what is proven.
FOREIGN = ("LLAMA_", "OLLAMA_", "GGML_", "NO_LOCAL_GGUF")
SIGNS = ("error", "failed", "exception")


def run(job: Export, argv: list[str], env: Mapping[str, str] | None = None) -> str | None:
    """Its last words if it fails."""
    lines: list[str] = []
    with _started(argv, env or {}, subprocess.PIPE) as process:
        assert process.stdout
        for line in process.stdout:
            lines = [*lines[-40:], line]
            job.progress.beat()
        if not (status := process.wait()):
            return None
    print("".join(lines), file=sys.stderr)
    return _complaint("".join(lines), status)


def crashed(program: str, said: str) -> Problem:
    return Problem("export.crashed", f"{program} failed: {said}", "(the log has its last lines)")


def free_address() -> tuple[str, int]:
    return ports.LOOPBACK, ports.free_port()


class Server:
    def __init__(
        self, name: str, address: tuple[str, int], process: subprocess.Popen[str], log: Path
    ) -> None:
        self._name, self._url = name, "http://{}:{}".format(*address)
        self._process, self._log = process, log
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        request = urllib.request.Request(
            self._url + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        try:
            with self._opener.open(request, timeout=ANSWER_SECONDS) as reply:
                return json.loads(reply.read().decode(errors="replace"))
        except urllib.error.HTTPError as error:
            raise Refused(" ".join(error.read().decode(errors="replace").split())[:400]) from None
        except OSError as error:
            raise crashed(self._name, f"{error}; {self._last_words()}") from error

    def wait(self, job: Export, path: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None:
            with contextlib.suppress(OSError), self._opener.open(self._url + path, timeout=5):
                return
            if time.monotonic() > deadline:
                raise crashed(self._name, f"it was not ready in {START_SECONDS} s")
            job.progress.beat()
            time.sleep(0.05)
        raise Refused(self._last_words())

    def _last_words(self) -> str:
        said = self._log.read_text(errors="replace")[-6000:]
        print(said, file=sys.stderr)
        return _complaint(said, self._process.poll())


@contextlib.contextmanager
def served(
    job: Export, argv: list[str], env: Mapping[str, str], address: tuple[str, int], ready: str
) -> Iterator[Server]:
    log = job.work / "server.log"
    with log.open("w") as file, _started(argv, env, file) as process:
        server = Server(os.path.basename(argv[0]), address, process, log)
        server.wait(job, ready)
        yield server


@contextlib.contextmanager
def _started(argv: list[str], env: Mapping[str, str], out: Any) -> Iterator[subprocess.Popen[str]]:
    own = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    with subprocess.Popen(
        argv,
        env={**own, "DO_NOT_TRACK": "1", "CUDA_VISIBLE_DEVICES": "", **env},
        stdin=subprocess.DEVNULL,
        stdout=out,
        stderr=subprocess.STDOUT,
        errors="replace",
        # For when this process is killed outright, as it is when memory runs out.
        preexec_fn=(lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)) if prctl else None,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()  # Ollama then ends its own runners.
            try:
                process.wait(END_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def _complaint(said: str, status: int | None) -> str:
    lines = [line.strip() for line in said.splitlines() if any(sign in line.lower() for sign in SIGNS)]
    return " ".join(lines[-3:])[-500:] or f"exit status {status}"
