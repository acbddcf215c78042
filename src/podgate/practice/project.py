"""A practice project: a git remote with a uv.lock, whose packages are small wheels made here."""

import base64
import hashlib
import os
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from podgate.practice.pods import make_venv

PYPROJECT = """\
[project]
name = "lab"
version = "0.1.0"
requires-python = ">=3.8"
dependencies = {dependencies}

[project.optional-dependencies]
gpu = {gpu}

[tool.uv]
no-index = true
find-links = [{wheels!r}]
"""
LAUNCHER = """\
#!/bin/sh
cd "$(dirname "$0")/.."
.venv/bin/python train.py --epochs 3 "$@"
"""


class PracticeProject:
    def __init__(self, folder: Path) -> None:
        self.remote, self.author, self.wheels = folder / "lab.git", folder / "author", folder / "wheels"

    def create(self, dependencies: Sequence[str], gpu: Sequence[str] = ()) -> None:
        """`dependencies` and `gpu`, an extra, are lists of NAME==VERSION."""
        (self.author / "scripts").mkdir(parents=True)
        git(self.author, "init", "--bare", "--initial-branch=main", str(self.remote))
        git(self.author, "init", "--initial-branch=main")
        git(self.author, "remote", "add", "origin", str(self.remote))
        (self.author / "scripts/train.sh").write_text(LAUNCHER)
        (self.author / ".gitignore").write_text(".venv/\n")
        self.require(dependencies, gpu)

    def require(self, dependencies: Sequence[str], gpu: Sequence[str] = ()) -> None:
        """Lock these versions, commit and push."""
        self.wheels.mkdir(exist_ok=True)
        for requirement in (*dependencies, *gpu):
            self.wheel(requirement)
        text = PYPROJECT.format(dependencies=list(dependencies), gpu=list(gpu), wheels=str(self.wheels))
        (self.author / "pyproject.toml").write_text(text)
        uv(self.author, "lock", "--python", sys.executable)
        self.push()

    def check_out(self, folder: Path, borrow: bool = False) -> None:
        """A clone with its venv built, as on a pod that is in line."""
        git(self.author, "clone", str(self.remote), str(folder))
        make_venv(folder / ".venv", borrow)
        uv(folder, "sync", "--locked")

    def push(self) -> None:
        git(self.author, "add", "--all")
        git(self.author, "commit", "--allow-empty", "--message", "Work on the project")
        git(self.author, "push", "origin", "HEAD")

    def wheel(self, requirement: str, source: str = "", folder: Path | None = None) -> Path:
        """A package of one module, with a console script of its name."""
        name, version = requirement.split("==")
        module = name.replace("-", "_")
        path = (folder or self.wheels) / f"{module}-{version}-py3-none-any.whl"
        info = f"{module}-{version}.dist-info"
        if path.exists():
            return path
        contents = {
            f"{module}/__init__.py": f"__version__ = {version!r}\nmain = print\n{source}\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {module}:main\n",
        }
        record = "".join(map(_record_line, contents, contents.values()))
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            for file, text in {**contents, f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}.items():
                archive.writestr(file, text)
        return path


def git(folder: Path, *arguments: str) -> str:
    """Without the user's own settings, which could sign commits or run hooks."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    return _run(["git", "-c", "user.name=demo", "-c", "user.email=demo@example.org", *arguments], folder, env)


def uv(folder: Path, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    return _run([find_uv_bin(), "--offline", "--no-cache", *arguments], folder, env)


def _run(argv: list[str], folder: Path, env: dict[str, str]) -> str:
    done = subprocess.run(argv, cwd=folder, env=env, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def _record_line(file: str, text: str) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
    return f"{file},sha256={digest},{len(text)}\n"
