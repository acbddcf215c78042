"""Room on the disk for an export."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

from safetensors import safe_open

from podgate.agent import disk
from podgate.trainer.exports import Export
from podgate.trainer.problems import DISK_FULL, Problem

SPARE_BYTES = 64 << 20
FIX = "Free some space, or export on another pod."


def require(job: Export) -> None:
    """At the peak, the disk holds the merged model in float32 and one more copy."""
    weights = 0
    for path in job.source.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            weights += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    needed = weights * (4 + (4 if job.quant == "f32" else 2)) + SPARE_BYTES
    if (free := disk.measure(str(job.work))["free_bytes"]) < needed:
        message = f"The export needs {needed / 1e9:.2f} GB while it works, and the disk has {free / 1e9:.2f} GB free."
        raise Problem("export.disk_full", message, FIX)


@contextlib.contextmanager
def watched(folder: Path) -> Iterator[None]:
    """numpy and llama-quantize report a short write without its reason, so the disk itself is asked too."""
    try:
        yield
    except Exception as error:
        is_said = any(sign in f"{error} {error.__context__}".lower() for sign in DISK_FULL)
        if is_said or (not _is_known(error) and disk.measure(str(folder))["free_bytes"] < SPARE_BYTES):
            raise Problem("export.disk_full", "The pod's disk filled up during the export.", FIX) from error
        raise


def _is_known(error: Exception) -> bool:
    return isinstance(error, Problem) and error.code != "export.crashed"
