"""Practice pods: real SSH servers on loopback, each with a home and a workspace of its own."""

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

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel
from uv import find_uv_bin

from podgate.agent import files
from podgate.daemons import Daemon, free_port
from podgate.errors import PodgateError

FOLDER = "practice-pods"
# A practice pod downloads and computes as this machine does.
DOWNLOADING = ("HF_", "SSL_", "REQUESTS_CA", "CURL_CA")
INHERITED = (*DOWNLOADING, "OPENBLAS_", "OMP_", "LD_LIBRARY_PATH", "LANG", "LC_ALL")


class _State(BaseModel):
    port: int | None = None
    daemon: Daemon | None = None


class PracticePod:
    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        self.folder = root / FOLDER / name
        self.home, self.workspace = self.folder / "home", self.folder / "workspace"
        self.bin = self.home / "bin"  # First on the pod's PATH.
        self.project = self.workspace / "lab"
        self.venv = self.project / ".venv"
        self.identity_file = root / FOLDER / "id_ed25519"
        self.host_key = self.folder / "host_key"
        self.port = 0
        self._state_file = str(self.folder / "state.json")

    def start(self, openssh: bool = True, env: dict[str, str] | None = None) -> str:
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
        self.port = free_port(self._state().port)
        variables = {**self._environment(), **(env or {})}
        sshd = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin") if openssh else None
        if sshd and self._listen([sshd, "-D", "-e", "-f", str(self._sshd_config(variables))], {}):
            return "OpenSSH"
        arguments = map(str, (self.port, self.host_key, f"{self.identity_file}.pub"))
        stand_in = [sys.executable, "-m", "podgate.practice.sshd", *arguments]
        if importlib.util.find_spec("asyncssh") and self._listen(stand_in, variables):
            return "asyncssh"
        fix = f"Install OpenSSH's server or podgate's `demo` extra, or see {self.folder / 'sshd.log'}."
        raise PodgateError("demo.no_sshd", f"No SSH server could be started for {self.name}", fix)

    @property
    def daemon(self) -> Daemon | None:
        return self._state().daemon

    def stop(self) -> None:
        if self.daemon:
            self.daemon.stop()

    def entry(self) -> dict[str, str | int]:
        """The pod as podgate.yaml lists it."""
        return {
            "host": "127.0.0.1",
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
            "PATH": f"{self.bin}:/usr/local/bin:/usr/bin:/bin",
        }

    def _sshd_config(self, variables: dict[str, str]) -> Path:
        if os.geteuid() == 0:  # As root, sshd wants its privilege-separation folder.
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        lines = [
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {_quoted(str(self.host_key))}",
            f"AuthorizedKeysFile {_quoted(f'{self.identity_file}.pub'.replace('%', '%%'))}",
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
        daemon = Daemon.start(argv, env, self.folder / "sshd.log")
        files.write_json(self._state_file, _State(port=self.port, daemon=daemon).model_dump())
        deadline = time.monotonic() + 60
        while daemon.alive and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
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


def write_key(path: Path) -> None:
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    files.write_atomically(f"{path}.pub", [public, b"\n"])
    files.write_atomically(str(path), [private], mode=0o600)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ") + '"'
