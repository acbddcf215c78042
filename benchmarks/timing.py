"""What the benchmarks share: a workspace of their own, and a clock."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PODGATE = str(Path(sys.executable).with_name("podgate"))


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """Its server and practice pods are stopped at the end."""
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "PODGATE_"))]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each round would compile podgate and pyinfra again.
    with tempfile.TemporaryDirectory() as scratch:
        try:
            yield Path(scratch)
        finally:
            subprocess.run([PODGATE, "down"], cwd=scratch, capture_output=True)


def podgate(root: Path, *words: str, expect: int = 0) -> dict:
    done = subprocess.run([PODGATE, *words, "--json"], cwd=root, capture_output=True, text=True)
    if done.returncode != expect:
        sys.exit(
            f"podgate {' '.join(words)} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr}"
        )
    return json.loads(done.stdout)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def side_by_side(*works: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each one's median. They take turns, after a round that warms the caches."""
    times = [[seconds(work) for work in works] for _ in range(rounds + 1)][1:]
    return [statistics.median(own) for own in zip(*times, strict=True)]
