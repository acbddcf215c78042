"""The one set of rules by which a pod is judged. A rule is a function from facts to findings."""

from __future__ import annotations

import dataclasses
from typing import Iterator

from podgate.agent.facts import Facts
from podgate.agent.findings import Finding, demote
from podgate.agent.site import Site

# For each probe: the code that it is reported under when it gives no answer, and what it is about.
UNKNOWN = {
    "venv": ("venv.unknown", "the canonical venv"),
    "stale": ("venv.unknown", "the stale folders"),
    "disk": ("disk.unknown", "free space"),
    "gpus": ("gpu.unknown", "the GPUs"),
}


def judge(site: Site, facts: Facts) -> list[Finding]:
    found = [finding for rule in RULES for finding in rule(site, facts)]
    return [
        dataclasses.replace(finding, pod=site["name"]) for finding in demote(found, site["policy"]["allow"])
    ]


def venv_canonical(site: Site, facts: Facts) -> bool:
    """Whether the venv rules pass. Allowing a finding does not make them pass."""
    found = (finding for rule in RULES for finding in rule(site, facts))
    return not any(f.code.startswith("venv.") and f.severity != "warning" for f in found)


def unanswered(site: Site, facts: Facts) -> Iterator[Finding]:
    for probe, reason in facts["unknown"].items():
        code, subject = UNKNOWN[probe]
        fix = "Look at it on the pod. If the pod is only slow, raise policy.probe_seconds."
        yield Finding(code, "unknown", f"Could not check {subject}: {reason}", fix)


def canonical_venv(site: Site, facts: Facts) -> Iterator[Finding]:
    venv = facts.get("venv")
    if venv is None:
        return
    fix = f"Build {site['venv']} again, or name the right one with `venv:` in podgate.yaml."
    if venv["broken"]:
        yield Finding("venv.missing", "error", f"The canonical venv is unusable: {venv['broken']}", fix)
    elif venv["prefix"] != venv["path"]:
        message = f"The interpreter in {site['venv']} belongs to {venv['prefix']}"
        yield Finding("venv.not_active", "error", message, fix)


def stale_venvs(site: Site, facts: Facts) -> Iterator[Finding]:
    for folder in facts.get("stale", []):
        if folder["has_venv"]:
            message = f"The stale folder {folder['path']} still has a .venv that a launcher could pick up"
            yield Finding("venv.stale", "error", message, "Back up what you need from it, then remove it.")


def free_space(site: Site, facts: Facts) -> Iterator[Finding]:
    disk, least = facts.get("disk"), site["policy"]["min_free_gb"]
    if disk and disk["free_bytes"] < least * 1e9:
        message = f"{disk['path']} has {disk['free_bytes'] / 1e9:.1f} GB free; the policy asks for {least:g}"
        yield Finding("disk.low", "error", message, "Free some space, or lower policy.min_free_gb.")


def gpu_state(site: Site, facts: Facts) -> Iterator[Finding]:
    gpus = facts.get("gpus")
    if gpus is None:
        return
    restart = "Restart the pod. If that does not help, ask the provider for another."
    if gpus["fault"]:
        yield Finding("gpu.faulty", "error", f"nvidia-smi says: {gpus['fault']}", restart)
    elif len(gpus["devices"]) < (site["gpus"] or 0):
        message = f"{site['gpus']} GPUs are declared and {len(gpus['devices'])} found"
        yield Finding("gpu.missing", "error", message, "Restart the pod with its GPUs, or correct `gpus:`.")
    for gpu in gpus["devices"]:
        if gpu["fault"]:
            yield Finding("gpu.faulty", "error", f"GPU {gpu['index']} reports {gpu['fault']}", restart)
        elif gpu["unreadable"]:
            message = f"GPU {gpu['index']} could not be read: {', '.join(gpu['unreadable'])}"
            yield Finding("gpu.unknown", "unknown", message, "Run nvidia-smi on the pod to see why.")


RULES = (unanswered, canonical_venv, stale_venvs, free_space, gpu_state)
