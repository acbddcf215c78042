"""podgate's own code, packed for a pod and named by its content."""

import functools
import hashlib
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).parent.parent


@dataclass(frozen=True)
class Bundle:
    content: bytes
    sha256: str


@functools.cache
def bundle(*packages: str, main: str | None = None) -> Bundle:
    """The agent and these packages as a zip. With `main`, a module, Python can run the zip itself."""
    sources = {"podgate/__init__.py": b""}
    for package in ("agent", *packages):
        for file in (SOURCE / package).rglob("*.py"):
            sources[f"podgate/{file.relative_to(SOURCE).as_posix()}"] = file.read_bytes()
    if main:
        sources["__main__.py"] = f"from {main} import main\nraise SystemExit(main())\n".encode()
    buffer = io.BytesIO()
    # Stored, with no dates: the same sources give the same hash on every machine.
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(sources):
            archive.writestr(zipfile.ZipInfo(name), sources[name])
    return Bundle(buffer.getvalue(), hashlib.sha256(buffer.getvalue()).hexdigest())
