"""The embedded server when idle, and Submit beside running flows. Run: python benchmarks/server.py [idle|submit]"""

import collections
import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from timing import podgate, workspace

SUBMISSIONS, AT_ONCE = 200, 4
IDLE_SECONDS = 360  # Two turns of `reconcile`.
AUDIT_SECONDS = 3600  # Its schedule.
PODS = {name: {"local": True, "gpus": 0} for name in ("bench1", "bench2")}
SCRIPT = """import pathlib, sys, time
pathlib.Path(sys.argv[1], "started").touch()
while not pathlib.Path(sys.argv[2]).exists():
    print("loss=1.0", flush=True)
    time.sleep(0.2)
"""
# They are planned for a day that never comes, or the worker would start 200 processes.
LATER = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2099-01-01T00:00:00Z"}}


def submit(api: httpx.Client, **run: object) -> httpx.Response:
    """The request of the UI's Submit button, which is never sent twice."""
    audit = api.get("/deployments/name/audit/audit").raise_for_status().json()["id"]
    return api.post(f"/deployments/{audit}/create_flow_run", json=run)


def wait_for(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.1)


@contextlib.contextmanager
def two_trainings(root: Path) -> Iterator[None]:
    """Of a script that prints a loss until it is told to stop."""
    (root / "work.py").write_text(SCRIPT)
    for words in (["init"], ["add", "work.py"], ["commit", "-m", "A script"]):
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        subprocess.run(["git", *identity, *words], cwd=root, check=True, capture_output=True)
    command = {"script": "work.py", "args": ["{output}", str(root / "stop")]}
    (root / "recipe.yaml").write_text(json.dumps({"name": "own", "method": "command", "command": command}))
    with ThreadPoolExecutor(2) as pool:
        words = ("train", "recipe.yaml", "--confirm-experiment", "--pod")
        runs = [pool.submit(podgate, root, *words, pod) for pod in PODS]
        try:
            wait_for(
                lambda: (
                    len(list(root.glob(".podgate/runs/**/output/started"))) == 2
                    or any(run.done() for run in runs)
                )
            )
            if not any(run.done() for run in runs):
                yield
        finally:
            (root / "stop").touch()
            print("The trainings:", *(run.result()["status"] for run in runs))


def submissions(root: Path, api: httpx.Client) -> None:
    def one(number: int) -> int:
        return submit(api, name=f"submission {number}", state=LATER).status_code

    with two_trainings(root), ThreadPoolExecutor(AT_ONCE) as pool:
        answers = collections.Counter(pool.map(one, range(SUBMISSIONS)))
    stored = api.post("/flow_runs/count", json={"flow_runs": {"name": {"like_": "submission"}}}).json()
    print(f"{SUBMISSIONS} submissions beside two running flows: answers {dict(answers)}, {stored} stored")


def cpu_seconds(root: Path) -> dict[str, float]:
    """With those of the processes that they have started, and waited for."""
    state = json.loads((root / ".podgate/server/state.json").read_text())
    return {name: sum(psutil.Process(state[name]["pid"]).cpu_times()[:4]) for name in ("server", "worker")}


def cost_of(root: Path, work: Callable[[], object]) -> dict[str, float]:
    before = cpu_seconds(root)
    work()
    return {name: after - before[name] for name, after in cpu_seconds(root).items()}


def idle(root: Path, api: httpx.Client) -> None:
    def state(flow_run: str) -> str:
        return api.get(f"/flow_runs/{flow_run}").json()["state_type"]

    def audit() -> None:
        flow_run = submit(api).json()["id"]
        time.sleep(40)
        wait_for(lambda: state(flow_run) in ("COMPLETED", "FAILED"))

    def pick_up() -> float:
        began, flow_run = time.perf_counter(), submit(api).json()["id"]
        wait_for(lambda: state(flow_run) != "SCHEDULED")
        took = time.perf_counter() - began
        wait_for(lambda: state(flow_run) in ("COMPLETED", "FAILED"))
        return took

    hourly = sum(cost_of(root, audit).values())
    spent = cost_of(root, lambda: time.sleep(IDLE_SECONDS))
    share = sum(spent.values()) / IDLE_SECONDS
    print(
        f"Idle for {IDLE_SECONDS} s: server {spent['server']:.2f} and worker {spent['worker']:.2f} CPU seconds"
    )
    print(f"That is {share:.2%} of a core, and {share + hourly / AUDIT_SECONDS:.2%} with the hourly audit")
    print(f"The worker takes a due run after {statistics.median(pick_up() for _ in range(3)):.2f} s")


def main(root: Path, wanted: list[str]) -> None:
    (root / "podgate.yaml").write_text(json.dumps({"pods": PODS, "policy": {"min_free_gb": 0.01}}))
    up = podgate(root, "up")
    auth = tuple(Path(up["password_file"]).read_text().strip().split(":"))
    with httpx.Client(base_url=up["api"], auth=auth, trust_env=False, timeout=120) as api:
        for name in wanted or ["submit", "idle"]:
            {"idle": idle, "submit": submissions}[name](root, api)


if __name__ == "__main__":
    with workspace() as scratch:
        main(scratch, sys.argv[1:])
