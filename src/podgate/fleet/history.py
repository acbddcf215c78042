"""What changed on each pod since it was last audited."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from podgate.agent.findings import Finding, faults
from podgate.fleet.context import RunContext
from podgate.fleet.health import PodHealth
from podgate.fleet.lab import Lab
from podgate.fleet.tables import versions
from podgate.ledger.pods import Audited
from podgate.report.document import Section
from podgate.report.outcome import Outcome


@dataclass(frozen=True)
class Turn:
    """A pod's turn for the worse."""

    pod: str
    state: Literal["unhealthy", "idle"]
    findings: list[Finding]
    after: str | None  # The audit before, by which two that see the same turn tell of it once.


def turns(lab: Lab, pods: Sequence[PodHealth]) -> Iterator[Turn]:
    audited = lab.ledger.pods.audited()
    for health in pods:
        before = audited.get(health.pod.name, Audited())
        if before.healthy and not health.healthy:
            yield Turn(health.pod.name, "unhealthy", faults(health.findings), before.run)
        idle = [finding for finding in health.findings if finding.code == "pod.idle"]
        if idle and "pod.idle" not in before.findings:
            yield Turn(health.pod.name, "idle", idle, before.run)


def record_audit(run: RunContext, pods: Sequence[PodHealth]) -> Outcome:
    """Store each pod's state, and say what has changed. A pod with no change is left out."""
    audited, changes, states = run.ledger.pods.audited(), {}, {}
    for health in pods:
        name, before = health.pod.name, audited.get(health.pod.name)
        states[name] = _state(run, health, before or Audited())
        if changed := _differences(before, states[name]) if before else ["first audit"]:
            changes[name] = changed
    run.ledger.pods.note_audits(states)
    run.ledger.pods.note_owners(
        {h.pod.name: h.facts["owners"] for h in pods if h.facts and "owners" in h.facts}
    )
    lines = [f"{pod}: {'; '.join(changed)}" for pod, changed in changes.items()]
    return Outcome({"changes": changes}, [Section("Since the last audit", lines or ["Nothing has changed."])])


def _state(run: RunContext, health: PodHealth, before: Audited) -> Audited:
    """What could not be seen this time keeps its last value: out of sight is not mended."""
    checkout = health.facts.get("checkout") if health.facts else None
    codes = {finding.code for finding in health.findings}
    unseen = {code.partition(".")[0] for code in codes if code.endswith(".unknown")}
    for code in before.findings:
        hidden = health.facts is None or code.partition(".")[0] in unseen
        if hidden and not code.startswith("pod.") and not code.endswith(".unknown"):
            codes.add(code)
    return Audited(
        run=run.id,
        healthy=health.healthy,
        findings=sorted(codes),
        versions=versions(health, run.fleet.policy) or before.versions,
        commit=checkout["commit"][:10] if checkout else before.commit,
    )


def _differences(before: Audited, now: Audited) -> list[str]:
    lines = [f"new: {code}" for code in now.findings if code not in before.findings]
    lines += [f"gone: {code}" for code in before.findings if code not in now.findings]
    old, new = ({**state.versions, "commit": state.commit} for state in (before, now))
    for name in dict.fromkeys([*old, *new]):
        if old.get(name) != new.get(name):
            lines.append(f"{name}: {old.get(name) or 'none'} to {new.get(name) or 'none'}")
    return lines
