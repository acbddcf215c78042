"""What happens in the lab, as Prefect events for automations, and as notices for people."""

import uuid
from collections.abc import Sequence

from prefect import runtime
from prefect.events import emit_event

from podgate.agent.findings import Finding, by_severity, faults
from podgate.fleet.context import RunContext
from podgate.fleet.history import Turn
from podgate.fleet.lab import Lab
from podgate.ledger.gates import Gate
from podgate.ledger.runs import OPEN, Run
from podgate.report.document import printable
from podgate.runtime import notices
from podgate.runtime.links import link_to

# Someone is watching these, or they tell of what they find by themselves.
NEVER_TOLD = ("audit", "check", "export", "resume")


def gate_waiting(run: RunContext, gate: Gate) -> None:
    _emit("gate", gate.id, "waiting", "", run=run.id, title=gate.plan.title, digest=gate.digest)
    details = [f"{gate.plan.title}: {gate.id} of {run.id}", *_lines(gate.plan.findings)]
    _tell(run, gate.id, f"{run.id} is waiting for approval", details)


def gate_decided(run: RunContext, gate: Gate) -> None:
    assert gate.decision
    decision = gate.decision.model_dump(include={"choice", "by", "note"})
    _emit(
        "gate", gate.id, "rejected" if gate.status == "rejected" else "approved", "", run=run.id, **decision
    )


def run_ended(lab: Lab, run: Run) -> None:
    """A refusal before the gate is seen by whoever asked. A run that fails again after a resume is told again."""
    if run.status in OPEN:
        return
    tries, causes = sum(map(len, lab.ledger.attempts.of_run(run.id).values())), faults(run.findings)
    _emit(
        "run",
        run.id,
        run.status,
        str(tries),
        kind=run.kind,
        subject=run.subject,
        codes=[f.code for f in causes],
    )
    matters = run.status in ("done", "failed") or (
        run.status == "blocked" and lab.ledger.gates.of_run(run.id)
    )
    routine = run.result.get("dry_run") or (run.kind == "recheck" and run.status == "done")
    if matters and not routine and run.kind not in NEVER_TOLD:
        subject = f"{run.id} {'finished' if run.status == 'done' else 'failed'}"
        _tell(lab, f"{run.id} {run.status} {tries}", subject, [f"{subject}: {run.subject}", *_lines(causes)])


def pod_turned(run: RunContext, turn: Turn) -> None:
    _emit(
        "pod", turn.pod, turn.state, turn.after or run.id, run=run.id, codes=[f.code for f in turn.findings]
    )
    state = "sits idle" if turn.state == "idle" else "is unhealthy"
    subject = f"The pod {turn.pod} {state}"
    _tell(run, f"{turn.pod} {state} after {turn.after}", subject, [subject, *_lines(turn.findings)])


def rental_news(lab: Lab, occasion: str, finding: Finding) -> None:
    _emit("rental", finding.pod or "all", finding.code.replace(".", "-"), occasion, message=finding.message)
    _tell(
        lab,
        f"{finding.code} {occasion}",
        finding.message.splitlines()[0][:120],
        [*_lines([finding]), finding.fix],
    )


def champion_moved(run: RunContext) -> None:
    for move in run.ledger.champions.of(run_id=run.id):
        what = "promoted" if move.action == "promote" else "rolled-back"
        _emit("track", move.track, what, run.id, run=run.id, champion=move.model, by=move.by)


def _emit(thing: str, name: str, what: str, occasion: str, **payload: object) -> None:
    """A flow that starts again tells of the same occasion under the same id, and Prefect counts that once."""
    event, resource = f"podgate.{thing}.{what}", {"prefect.resource.id": f"podgate.{thing}.{name}"}
    same = uuid.uuid5(uuid.NAMESPACE_URL, f"{event} {name} {occasion}")
    payload["url"] = link_to(runtime.flow_run.id)
    emit_event(event, {**resource, "prefect.resource.name": name}, payload=payload, id=same)


def _tell(lab: Lab, key: str, subject: str, details: Sequence[str]) -> None:
    notices.note(lab, key, printable(subject), printable("\n".join(details)), link_to(runtime.flow_run.id))


def _lines(findings: list[Finding]) -> list[str]:
    return [f"{finding.code}: {finding.message.splitlines()[0]}" for finding in by_severity(findings)[:5]]
