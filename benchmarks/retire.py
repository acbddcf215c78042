"""Hashing speed against hashlib, and the cost of planning 200,000 files. Run: python benchmarks/retire.py"""

import hashlib
import json
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from timing import podgate, seconds, workspace

from podgate.agent.archive import entries, folder, hashing, planning
from podgate.fleet.pods import load_fleet

FILES = 200_000


def plain(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def best_of_three(work) -> float:
    return min(seconds(work) for _ in range(3))


def hashing_speed(root: Path) -> None:
    root.mkdir()
    paths, block = [root / f"{number}.bin" for number in range(4 * hashing.cores())], os.urandom(1 << 20)
    for path in paths:
        path.write_bytes(block * 256)
    gigabytes = len(paths) * 256 * len(block) / 1e9
    one = gigabytes / best_of_three(lambda: [plain(str(path)) for path in paths])
    ours = gigabytes / best_of_three(lambda: hashing.hash_entries(entries.undecided(entries.walk(str(root)))))
    print(f"hashlib, one core: {one:.2f} GB/s")
    print(
        f"podgate, {hashing.cores()} cores: {ours:.2f} GB/s, {ours / one / hashing.cores():.2f} of hashlib on each"
    )


def plan_for_the_hub(root: Path) -> str:
    """The slower case: each small file is also searched for secrets. An empty folder stands in for the Hub."""
    folder.FolderStore.choosy, folder.FolderStore.takes_secrets = True, False
    fleet = load_fleet(root / "podgate.yaml")
    wish = planning.Wish(
        retire=True,
        patterns=["old"],
        discard=[],
        to="to",
        secrets_to=None,
        base=None,
        protected={},
        others=[],
    )
    began = time.perf_counter()
    specs = {"to": {"kind": "folder", "folder": str(root / "empty")}}
    planning.plan(fleet.site(fleet.pod("here")), wish, specs, str(root / "scratch"), None)
    return f"{time.perf_counter() - began:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB"


def planning_cost(root: Path) -> None:
    for number in range(FILES):
        parent = root / "old" / f"run-{number // 500}"
        if number % 500 == 0:
            parent.mkdir(parents=True)
        (parent / f"sample-{number}.json").write_text(json.dumps({"sample": number, "text": "word " * 100}))
    (root / "podgate.yaml").write_text("archives: {shelf: {folder: shelf}}\n")
    with ProcessPoolExecutor(1) as fresh:
        print(
            f"The pod's plan of {FILES:,} files for the Hub: {fresh.submit(plan_for_the_hub, root).result()}"
        )

    podgate(root, "up")
    took = seconds(lambda: podgate(root, "retire", "old", "--to", "shelf", expect=3))
    print(f"`podgate retire` to a folder, up to its gate: {took:.1f} s")
    (gate,) = podgate(root, "gates")["gates"]
    took = seconds(lambda: podgate(root, "approve", gate["id"], "--by", "benchmark"))
    print(f"`podgate approve`, up to the last unlink: {took:.1f} s")


if __name__ == "__main__":
    with workspace() as scratch:
        planning_cost(scratch)
        hashing_speed(scratch / "large")
