"""How soon commands answer, and `verify` beside sha256sum. Run: python benchmarks/commands.py"""

import os
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

import httpx
import sqlalchemy as sa
from timing import PODGATE, podgate, side_by_side, workspace

from podgate.ledger import tables
from podgate.ledger.ledger import ledger_url

RUNS = 10_000
FILES, MEBIBYTES = 8, 512


def launch(root: Path, recipe: str, server: dict) -> tuple[float, float]:
    """From `approve` to the trainer's process, and how much of that was the probe of the pod's venv."""
    waiting = podgate(root, "train", recipe, "--no-rehearsal", expect=3)
    run, began = waiting["run"], time.perf_counter()
    with subprocess.Popen(
        [PODGATE, "approve", run, "--by", "benchmark", "--json"],
        cwd=root,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as approving:
        record = root / f".podgate/runs/{run}/attempts/1/started.json"
        while not (
            record.exists() and record.read_text().count('"pid"') == 2
        ):  # The supervisor, then the trainer.
            assert approving.poll() is None, "the run ended before its trainer started"
            time.sleep(0.02)
        took = time.perf_counter() - began
        podgate(root, "cancel", run)
    auth = tuple(Path(server["password_file"]).read_text().strip().split(":"))
    wanted = {
        "flow_runs": {"id": {"any_": [waiting["url"].rpartition("/")[2]]}},
        "sort": "EXPECTED_START_TIME_DESC",
    }
    tasks = httpx.post(f"{server['api']}/task_runs/filter", json=wanted, auth=auth, trust_env=False).json()
    return took, next(task["total_run_time"] for task in tasks if task["name"].startswith("check venv"))


def fill(root: Path) -> None:
    """Copies of a real training's rows: its run, its gate and its attempt."""
    with sa.create_engine(ledger_url(root / ".podgate")).begin() as connection:
        attempt = connection.execute(tables.attempts.select()).mappings().first()
        run = connection.execute(tables.runs.select().filter_by(id=attempt["run_id"])).mappings().one()
        gate = connection.execute(tables.gates.select().filter_by(run_id=run["id"])).mappings().one()
        names = [f"train-{number:010x}" for number in range(RUNS)]
        connection.execute(tables.runs.insert(), [{**run, "id": name, "flow_run_id": name} for name in names])
        connection.execute(tables.gates.insert(), [{**gate, "id": name, "run_id": name} for name in names])
        connection.execute(tables.attempts.insert(), [{**attempt, "run_id": name} for name in names])


def verifying(root: Path) -> None:
    (root / "model").mkdir()
    for number in range(FILES):
        (root / f"model/{number}.bin").write_bytes(os.urandom(1 << 20) * MEBIBYTES)
    podgate(root, "upload", "here:model", "--to", "shelf")
    both = [*root.glob("model/*"), *root.glob("shelf/**/*.bin")]
    plain = partial(subprocess.run, ["sha256sum", *both], check=True, stdout=subprocess.DEVNULL)
    ours, theirs = side_by_side(
        partial(podgate, root, "verify", "here:model", "--against", "shelf"), plain, rounds=1
    )
    print(
        f"verify of {FILES * MEBIBYTES // 1024} GiB: {ours:.1f} s; sha256sum of both copies: {theirs:.1f} s"
    )


def main(root: Path) -> None:
    recipe = podgate(root, "init", "--template", "toolcaller-cpu")["recipe"]
    (root / "podgate.yaml").write_text(
        "pods: {here: {local: true, gpus: 0}}\narchives: {shelf: {folder: shelf}}\n"
    )
    server = podgate(root, "up")
    launches = [launch(root, recipe, server) for _ in range(3)]
    whole, rest = (statistics.median(one) for one in zip(*((a, a - b) for a, b in launches), strict=True))
    print(f"From approve to the trainer's process: {whole:.2f} s, and {rest:.2f} s without the import probe")
    verifying(root)
    podgate(root, "train", recipe, "--no-rehearsal", expect=3)
    podgate(root, "down")
    fill(root)
    commands = ("gates", "runs", "tracks")
    for command, took in zip(
        commands, side_by_side(*(partial(podgate, root, one) for one in commands)), strict=True
    ):
        print(f"{command}, with {RUNS:,} runs in the ledger: {took:.2f} s")
    (took,) = side_by_side(
        partial(subprocess.run, [PODGATE, "--help"], check=True, stdout=subprocess.DEVNULL)
    )
    print(f"--help: {took:.2f} s")


if __name__ == "__main__":
    with workspace() as scratch:
        main(scratch)
