"""What changed on each pod since it was last audited."""

from collections.abc import Sequence
from typing import Any

from podgate.fleet.health import PodHealth
from podgate.fleet.lab import Lab
from podgate.fleet.tables import versions


def record_audit(lab: Lab, run_id: str, pods: Sequence[PodHealth]) -> dict[str, list[str]]:
    """Store each pod's state, and return its changes. A pod with none is left out."""
    changes, states = {}, {}
    for health in pods:
        before = lab.ledger.pods.audited(health.pod.name)
        now = states[health.pod.name] = _state(health, versions(health, lab.fleet.policy), before or {})
        changes[health.pod.name] = _differences(before, now) if before else ["first audit"]
    lab.ledger.pods.note_audits(run_id, states)
    lab.ledger.pods.note_owners(
        {h.pod.name: h.facts["owners"] for h in pods if h.facts and "owners" in h.facts}
    )
    return {pod: lines for pod, lines in changes.items() if lines}


def _state(health: PodHealth, found: dict[str, str], before: dict[str, Any]) -> dict[str, Any]:
    """What could not be seen this time keeps its last value: out of sight is not mended."""
    checkout = health.facts.get("checkout") if health.facts else None
    codes = {finding.code for finding in health.findings}
    unseen = {code.partition(".")[0] for code in codes if code.endswith(".unknown")}
    for code in before.get("findings", []):
        hidden = health.facts is None or code.partition(".")[0] in unseen
        if hidden and not code.startswith("pod.") and not code.endswith(".unknown"):
            codes.add(code)
    return {
        "healthy": health.healthy,
        "findings": sorted(codes),
        "versions": found or before.get("versions", {}),
        "commit": checkout["commit"][:10] if checkout else before.get("commit"),
    }


def _differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    lines = [f"new: {code}" for code in now["findings"] if code not in before["findings"]]
    lines += [f"gone: {code}" for code in before["findings"] if code not in now["findings"]]
    old, new = ({**state["versions"], "commit": state["commit"]} for state in (before, now))
    for name in dict.fromkeys([*old, *new]):
        if old.get(name) != new.get(name):
            lines.append(f"{name}: {old.get(name) or 'none'} to {new.get(name) or 'none'}")
    return lines
