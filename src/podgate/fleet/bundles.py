"""podgate's own code, packed for a pod and named by its content."""

import hashlib
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

from podgate.fleet.once import once

SOURCE = Path(__file__).parent.parent


@dataclass(frozen=True)
class Bundle:
    content: bytes
    sha256: str


@once
def bundle(*packages: str, main: str | None = None) -> Bundle:
    content = pack(sources(*packages, main=main))
    return Bundle(content, hashlib.sha256(content).hexdigest())


def sources(*packages: str, main: str | None = None) -> dict[str, bytes]:
    """The agent and these packages. With `main`, a module, Python can run the zip itself."""
    found = {"podgate/__init__.py": b""}
    for package in ("agent", *packages):
        for file in (SOURCE / package).rglob("*.py"):
            found[f"podgate/{file.relative_to(SOURCE).as_posix()}"] = file.read_bytes()
    if main:
        found["__main__.py"] = f"from {main} import main\nraise SystemExit(main())\n".encode()
    return found


def pack(contents: dict[str, bytes]) -> bytes:
    """Stored, with no dates: the same sources give the same hash on every machine."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(contents):
            archive.writestr(zipfile.ZipInfo(name), contents[name])
    return buffer.getvalue()
