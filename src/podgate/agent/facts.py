"""Gather everything that the rules judge, in one call. Probes only observe."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from typing import Callable, Literal, Mapping, TypedDict, cast

from podgate.agent import disk, git, gpus, imports, project, scripts, usage, venvs
from podgate.agent.environment import job_environment
from podgate.agent.protocol import AgentError
from podgate.agent.serve import describe
from podgate.agent.site import Site, has_only_managed_venv
from podgate.agent.uv import Uv

# Each depth has all that the one before it has. `train` stops at "write": its own probe does the importing.
Depth = Literal["quick", "full", "write", "launch"]


class Facts(TypedDict, total=False):
    """A probe's key is present if it answered. If not, `unknown` says why under that key."""

    unknown: dict[str, str]
    disk: disk.Disk
    gpus: gpus.Gpus
    volume: str | None
    venv: venvs.Venv
    caller: list[venvs.Stray]
    login: list[venvs.Stray]
    stale: list[venvs.StaleFolder]
    missing_env: list[str]
    cache_off_volume: str | None
    activity: usage.Activity
    loose_mentions: list[scripts.Mention]
    tracked: scripts.Tracked
    checkout: git.Checkout | None
    upstream: git.Upstream | None
    wanted: dict[str, list[str]] | None
    lock_is_stale: bool
    write_failure: str | None
    imports: imports.Imports
    owners: dict[str, str | None]


def gather(site: Site, depth: Depth = "full", as_caller: bool = False, owners: bool = False) -> Facts:
    """`as_caller` judges this process's own interpreter and variables, and not those of a podgate job."""
    env = dict(os.environ) if as_caller else job_environment(site)
    seconds = site["policy"]["probe_seconds"]
    probes: dict[str, Callable[[], object]] = {"disk": lambda: disk.measure(site["workspace"])}
    if site["gpus"] != 0:
        probes["gpus"] = lambda: gpus.survey(env, seconds)
    if depth != "quick":
        probes.update({**_pod_probes(site, env, seconds), **_project_probes(site, env, seconds)})
    if as_caller:
        probes["caller"] = lambda: venvs.caller(site["venv"])
    elif depth != "quick" and not site["local"] and not has_only_managed_venv(site):
        probes["login"] = lambda: scripts.login_venvs(site)
    if depth in ("write", "launch"):
        probes["write_failure"] = lambda: disk.try_write(site)
    if depth == "launch":
        probes["imports"] = lambda: imports.for_launch(site, env)
    found = _side_by_side(probes, seconds)
    if owners and "gpus" not in found["unknown"]:  # For the board. No rule judges them.
        from podgate.agent import claims

        with contextlib.suppress(OSError, AgentError):
            found["owners"] = claims.owners(site, "gpus" in found and bool(found["gpus"]["devices"]))
    return found


def _pod_probes(site: Site, env: Mapping[str, str], seconds: float) -> dict[str, Callable[[], object]]:
    controller = venvs.venv_of(sys.executable) if site["local"] else None
    return {
        "volume": lambda: disk.volume(site),
        "venv": lambda: venvs.canonical(site, env, seconds),
        "stale": lambda: venvs.stale_folders(site),
        "missing_env": lambda: [name for name in site["policy"]["require_env"] if not env.get(name)],
        "cache_off_volume": lambda: None if site["local"] else disk.cache_off_volume(site, env),
        "loose_mentions": lambda: scripts.loose_mentions(site),
        **({"activity": lambda: usage.activity(site, controller)} if sys.platform == "linux" else {}),
    }


def _project_probes(site: Site, env: Mapping[str, str], seconds: float) -> dict[str, Callable[[], object]]:
    folder = site["project"]
    if folder is None:
        return {"tracked": lambda: scripts.tracked(site, None)}

    def with_git(ask: Callable[[git.Git], object]) -> object:
        return ask(git.Git(folder, env, seconds)) if git.is_checkout(folder) else None

    def lock_is_stale() -> bool:
        has_lock = os.path.exists(os.path.join(folder, "uv.lock"))
        return has_lock and Uv(site, env, seconds).lock_is_stale(folder)

    return {
        "checkout": lambda: with_git(git.Git.checkout),
        "upstream": lambda: with_git(git.Git.upstream),
        "tracked": lambda: scripts.tracked(site, git.git_in(folder, env, seconds)),
        "wanted": lambda: project.wanted_versions(site, folder, env, seconds),
        "lock_is_stale": lock_is_stale,
    }


def _side_by_side(probes: dict[str, Callable[[], object]], seconds: float) -> Facts:
    """Run each probe in a thread of its own, so that a slow one costs only its own answer."""
    answers: dict[str, object] = {}
    failures: dict[str, str] = {}

    def ask(name: str) -> None:
        try:
            answers[name] = probes[name]()
        except Exception as error:
            failures[name] = describe(error)

    threads = {name: threading.Thread(target=ask, args=(name,), daemon=True) for name in probes}
    for thread in threads.values():
        thread.start()
    began = time.monotonic()
    for name, thread in threads.items():
        # A second late, since a probe's own deadline says more.
        limit = (imports.SECONDS if name == "imports" else seconds) + 1
        thread.join(max(0, began + limit - time.monotonic()))
    found, late = dict(answers), f"no answer in {seconds:g} s"
    unknown = {name: failures.get(name, late) for name in probes if name not in found}
    return cast(Facts, {**found, "unknown": unknown})
