"""A whole sync of one pod."""

from __future__ import annotations

import os
from typing import TypedDict

from podgate.agent import locks, packages, usage
from podgate.agent.environment import job_environment
from podgate.agent.findings import Refusal
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site
from podgate.agent.sync import code, secrets, venv
from podgate.agent.work import Meter


class PodPlan(TypedDict):
    code: code.Move | None
    venv: venv.Build | None
    secrets: dict[str, secrets.Edit]


class Planned(TypedDict):
    plan: PodPlan | None
    refusal: dict[str, str] | None
    has_workspace: bool


def plan(site: Site, repo: str | None, ref: str | None, exact: bool, values: dict[str, str]) -> Planned:
    env, project = {**job_environment(site), **values}, site["project"]
    move, build, has_workspace = None, None, os.path.isdir(site["workspace"])
    try:
        if project:
            move = code.plan(project, repo, ref, env, site["policy"]["probe_seconds"])
            with code.preview(project, move, env) as folder:
                build = venv.plan(site, folder, exact, env) if packages.locked(folder) is not None else None
        edits = secrets.plan(site, values, env)
        return Planned(
            plan=PodPlan(code=move, venv=build, secrets=edits), refusal=None, has_workspace=has_workspace
        )
    except Refusal as refusal:
        return Planned(plan=None, refusal=refusal.finding.as_json(), has_workspace=has_workspace)


def disturbs_the_venv(planned: PodPlan) -> bool:
    """New code counts: a running job imports lazily, and a shell reads its script as it goes."""
    return any(part and part["action"] != "none" for part in (planned["code"], planned["venv"]))


def apply(site: Site, approved: PodPlan, exact: bool, values: dict[str, str], run: str) -> str | None:
    """Safe to run again. Returns where a replaced venv was left, if one was."""
    locks.take(f"sync:{site['project']}", wait=True)  # Held until this job ends.
    env, project = {**job_environment(site), **values}, site["project"]
    left = None
    if project and approved["code"] and disturbs_the_venv(approved):
        for user in usage.users([site["venv"]]):
            raise AgentError(f"{user['program']} (pid {user['pid']}) has begun to use {site['venv']}")
        Meter("updating the checkout")
        code.apply(project, approved["code"], env)
        if approved["venv"]:
            Meter("running uv sync")
            left = venv.apply(site, project, approved["venv"], exact, f".before-{run}", env)
    secrets.apply(site, approved["secrets"], values, env)
    return left
