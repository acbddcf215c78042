"""Gather everything that the rules judge, in one call. Probes only observe."""

from __future__ import annotations

import threading
import time
from typing import Any, Callable, TypedDict, cast

from podgate.agent import disk, gpus, venvs
from podgate.agent.environment import job_environment
from podgate.agent.serve import describe
from podgate.agent.site import Site


class Facts(TypedDict, total=False):
    """A probe's key is present if it answered. If not, `unknown` says why under that key."""

    unknown: dict[str, str]
    venv: venvs.Venv
    stale: list[venvs.StaleFolder]
    disk: disk.Disk
    gpus: gpus.Gpus


def gather(site: Site) -> Facts:
    env = job_environment(site)
    seconds = site["policy"]["probe_seconds"]
    probes: dict[str, Callable[[], Any]] = {
        "venv": lambda: venvs.inspect(site["venv"], env, seconds),
        "stale": lambda: venvs.stale_folders(site["policy"]["stale"]),
        "disk": lambda: disk.measure(site["workspace"]),
    }
    if site["gpus"] != 0:
        probes["gpus"] = lambda: gpus.query(env, seconds)
    return _side_by_side(probes, seconds)


def _side_by_side(probes: dict[str, Callable[[], Any]], seconds: float) -> Facts:
    """Run each probe in a thread of its own, so that a slow one costs only its own answer."""
    answers: dict[str, Any] = {}
    failures: dict[str, str] = {}

    def ask(name: str) -> None:
        try:
            answers[name] = probes[name]()
        except Exception as error:
            failures[name] = describe(error)

    threads = [threading.Thread(target=ask, args=(name,), daemon=True) for name in probes]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + seconds + 1  # A probe's own deadline comes first and says more.
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    found = dict(answers)
    unknown = {
        name: failures.get(name, f"no answer in {seconds:g} s") for name in probes if name not in found
    }
    return cast(Facts, {**found, "unknown": unknown})
