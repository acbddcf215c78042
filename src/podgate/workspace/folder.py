"""Find a workspace, and the private folder in it where podgate keeps its state."""

import os
from pathlib import Path

from podgate.errors import UsageError

CONFIG = "podgate.yaml"
PACKAGED = Path(__file__).parent.parent / "configs"


def find_config(named: Path | None = None) -> Path:
    if named is None and os.environ.get("PODGATE_CONFIG"):
        named = Path(os.environ["PODGATE_CONFIG"])
    if named is not None:
        path = Path(os.path.abspath(named.expanduser()))
        return path / CONFIG if path.is_dir() else path
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / CONFIG).exists():
            return folder / CONFIG
    fix = "Run `podgate init` to write one, or name one with --config."
    raise UsageError("config.missing", f"There is no {CONFIG} in {here} or above it", fix)


def state_folder(root: Path) -> Path:
    folder = root / ".podgate"
    if not (folder / ".gitignore").exists():
        folder.mkdir(mode=0o700, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder


def resolve(path: str, beside: Path) -> Path:
    """A path that is written in the file `beside`."""
    return Path(os.path.normpath(beside.parent / os.path.expanduser(path)))
