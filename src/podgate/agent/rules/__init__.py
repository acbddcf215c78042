"""The one set of rules by which a pod is judged. A rule is a function from facts to findings."""

from __future__ import annotations

import dataclasses
from typing import Iterator

from podgate.agent.facts import Facts
from podgate.agent.findings import Finding, demote, faults
from podgate.agent.grouping import grouped
from podgate.agent.rules import code, machine, venv
from podgate.agent.site import Site

VENV_CODES = ("venv.missing", "venv.not_active", "venv.stale", "venv.unknown")
SKIP_VENV_CHECK = "PREFLIGHT_SKIP_VENV_CHECK"
# For each probe: the code that it is reported under when it gives no answer, and what it is about.
UNKNOWN = {
    "disk": ("disk.unknown", "free space"),
    "volume": ("disk.unknown", "the volume's marker"),
    "cache_off_volume": ("disk.unknown", "HF_HOME"),
    "write_failure": ("write.unknown", "that the workspace takes a write"),
    "gpus": ("gpu.unknown", "the GPUs"),
    "venv": ("venv.unknown", "the canonical venv"),
    "caller": ("venv.unknown", "the caller's venv"),
    "stale": ("venv.unknown", "the stale folders"),
    "missing_env": ("env.unknown", "the required variables"),
    "activity": ("process.unknown", "the running processes"),
    "login": ("launcher.unknown", "the shell profiles"),
    "loose_mentions": ("launcher.unknown", "the launchers"),
    "checkout": ("git.unknown", "the checkout"),
    "upstream": ("git.unknown", "its upstream"),
    "tracked": ("git.unknown", "the tracked scripts"),
    "wanted": ("lib.unknown", "the locked versions"),
    "lock_is_stale": ("lock.unknown", "that uv.lock is current"),
    "imports": ("import.unknown", "the imports"),
}


def judge(site: Site, facts: Facts) -> list[Finding]:
    found = demote(_raw(site, facts), site["policy"]["allow"])
    return [dataclasses.replace(finding, pod=site["name"]) for finding in found]


def venv_canonical(site: Site, facts: Facts) -> bool:
    """Whether the venv rules ran and passed. Allowing a finding does not make them pass."""
    return "venv" in facts and not any(f.code in VENV_CODES for f in faults(_raw(site, facts)))


def blocking(site: Site, facts: Facts | None, findings: list[Finding], needs_gpu: bool) -> list[Finding]:
    """What stops a launch: the errors, and the unknowns that a launch depends on."""
    harmless = {"git.unknown", "lock.unknown", "launcher.unknown", "process.unknown"}
    if facts and facts.get("write_failure", "untried") is None:
        harmless.add("disk.unknown")
    if site["policy"]["drift"] != "error":
        harmless.add("lib.unknown")
    if not needs_gpu:
        harmless.add("gpu.unknown")
    return [f for f in faults(findings) if f.severity == "error" or f.code not in harmless]


def _raw(site: Site, facts: Facts) -> list[Finding]:
    rules = (_unanswered, machine.workspace, *venv.RULES, *code.RULES, *machine.RULES)
    return [finding for rule in rules for finding in rule(site, facts)]


def _unanswered(site: Site, facts: Facts) -> Iterator[Finding]:
    """One finding for each code, however many probes one hanging program has cost."""
    for name, probes in grouped(facts["unknown"], lambda probe: UNKNOWN[probe][0]).items():
        subjects = ", ".join(UNKNOWN[probe][1] for probe in probes)
        fix = "Look at it on the pod. If the pod is only slow, raise policy.probe_seconds."
        yield Finding(name, "unknown", f"Could not check {subjects}: {facts['unknown'][probes[0]]}", fix)
