"""Practice pods: real SSH servers on loopback, each with a home and a workspace of its own."""

import contextlib
import getpass
import importlib.util
import os
import shutil
import site
import socket
import sys
import time
import venv
from pathlib import Path

import psutil
from pydantic import BaseModel
from uv import find_uv_bin

from podgate.agent import files
from podgate.agent.ports import free_port
from podgate.daemons import Daemon
from podgate.errors import PodgateError
from podgate.fleet.keys import write_key

FOLDER = "practice-pods"
MARK = "PRACTICE_POD_HOME"  # With HOME, it tells a pod's processes from the others on this machine.
# A practice pod downloads and computes as this machine does.
DOWNLOADING = ("HF_", "SSL_", "REQUESTS_CA", "CURL_CA")
INHERITED = (*DOWNLOADING, "OPENBLAS_", "OMP_", "LD_LIBRARY_PATH", "LANG", "LC_ALL")


class _State(BaseModel):
    port: int | None = None
    daemon: Daemon | None = None


class PracticePod:
    def __init__(self, root: Path, name: str, host: str = "127.0.0.1") -> None:
        self.name, self.host = name, host
        self.folder = root / FOLDER / name
        self.home, self.workspace = self.folder / "home", self.folder / "workspace"
        self.bin = self.home / "bin"  # First on the pod's PATH.
        self.project = self.workspace / "lab"
        self.venv = self.project / ".venv"
        self.identity_file = root / FOLDER / "id_ed25519"
        self.authorized_keys = Path(f"{self.identity_file}.pub")
        self.host_key = self.folder / "host_key"
        self.port = 0
        self._state_file = str(self.folder / "state.json")

    def start(self, openssh: bool = True, env: dict[str, str] | None = None, port: int = 0) -> str:
        """Start the pod, or restart it on its old port if that is free. Returns the server's name."""
        self.stop()
        for folder in (self.bin, self.workspace):
            folder.mkdir(parents=True, exist_ok=True)
        for key in (self.identity_file, self.host_key):
            if not key.exists():
                write_key(key)
        for name, program in {"python3": os.path.realpath(sys.executable), "uv": find_uv_bin()}.items():
            (self.bin / name).unlink(missing_ok=True)
            (self.bin / name).symlink_to(program)
        self.port = port or free_port(self._state().port)
        variables = {**self._environment(), **(env or {})}
        sshd = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin") if openssh else None
        if sshd and self._listen([sshd, "-D", "-e", "-f", str(self._sshd_config(variables))], {}):
            return "OpenSSH"
        arguments = map(str, (self.host, self.port, self.host_key, self.authorized_keys))
        stand_in = [sys.executable, "-P", str(Path(__file__).with_name("sshd.py")), *arguments]
        if importlib.util.find_spec("asyncssh") and self._listen(stand_in, variables):
            return "asyncssh"
        fix = f"Install OpenSSH's server or podgate's `demo` extra, or see {self.folder / 'sshd.log'}."
        raise PodgateError("demo.no_sshd", f"No SSH server could be started for {self.name}", fix)

    def run(self, argv: list[str], env: dict[str, str]) -> Daemon:
        """As its server, which `stop` ends."""
        daemon = Daemon.start(argv, env, self.folder / "sshd.log")
        files.write_json(self._state_file, _State(port=self.port, daemon=daemon).model_dump())
        return daemon

    @property
    def daemon(self) -> Daemon | None:
        return self._state().daemon

    def stop(self) -> None:
        if self.daemon:
            self.daemon.stop()

    def power_off(self) -> None:
        """End all of its processes, detached ones too. They are frozen first, so none sees another end."""
        while processes := self._processes():
            for end in (psutil.Process.suspend, psutil.Process.kill):
                for process in processes:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        end(process)
            time.sleep(0.005)

    def _processes(self) -> set[psutil.Process]:
        daemon, found = self.daemon, set()
        server = daemon.pid if daemon and daemon.alive else None
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if pid == server or str(self.home) in map(process.environ().get, ("HOME", MARK)):
                    found.update([process, *process.children(recursive=True)])
        return found

    def entry(self) -> dict[str, str | int]:
        """The pod as podgate.yaml lists it."""
        return {
            "host": self.host,
            "port": self.port,
            "user": getpass.getuser(),
            "identity_file": str(self.identity_file),
            "workspace": str(self.workspace),
            "venv": str(self.venv),
            "gpus": 0,
        }

    def _environment(self) -> dict[str, str]:
        wanted = (key for key in os.environ if key.startswith(INHERITED) or key.lower().endswith("_proxy"))
        cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
        return {
            "HF_HOME": str(cache / "huggingface"),
            **{name: os.environ[name] for name in wanted if "TOKEN" not in name},
            "HOME": str(self.home),
            MARK: str(self.home),
            "PATH": f"{self.bin}:/usr/local/bin:/usr/bin:/bin",
        }

    def _sshd_config(self, variables: dict[str, str]) -> Path:
        if os.geteuid() == 0:  # As root, sshd wants its privilege-separation folder.
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        lines = [
            f"ListenAddress {self.host}:{self.port}",
            f"HostKey {_quoted(str(self.host_key))}",
            f"AuthorizedKeysFile {_quoted(str(self.authorized_keys).replace('%', '%%'))}",
            f"AllowUsers {getpass.getuser()}",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitUserRC no",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "SetEnv " + " ".join(_quoted(f"{name}={value}") for name, value in variables.items()),
        ]
        config = self.folder / "sshd_config"
        files.write_atomically(str(config), ["\n".join([*lines, ""]).encode()], mode=0o600)
        return config

    def _listen(self, argv: list[str], env: dict[str, str]) -> bool:
        daemon, deadline = self.run(argv, env), time.monotonic() + 60
        while daemon.alive and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((self.host, self.port)) == 0:
                    return True
            time.sleep(0.02)
        daemon.stop()
        return False

    def _state(self) -> _State:
        return _State.model_validate(files.read_json(self._state_file) or {})


def stop_practice_pods(root: Path) -> None:
    for state in (root / FOLDER).glob("*/state.json"):
        PracticePod(root, state.parent.name).stop()


def make_venv(folder: Path, borrow: bool = False) -> None:
    """With `borrow`, the venv sees podgate's own libraries, which saves installing torch again."""
    venv.create(folder, symlinks=True)
    if borrow:
        (packages,) = folder.glob("lib/python*/site-packages")
        (packages / "borrowed.pth").write_text("".join(f"{path}\n" for path in site.getsitepackages()))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ") + '"'
