"""A run as a command's outcome."""

from podgate.cli.output import WAITING, Outcome
from podgate.ledger.gates import Gate
from podgate.ledger.ledger import Ledger
from podgate.ledger.runs import Run
from podgate.report.document import Section


def plan_sections(gate: Gate) -> list[Section]:
    return [Section(heading=f"{gate.plan.title} (plan {gate.digest[:12]})"), *gate.plan.sections]


def gate_json(gate: Gate) -> dict[str, object]:
    return {
        "id": gate.id,
        "digest": gate.digest,
        "choices": gate.choices,
        "title": gate.plan.title,
        "run": gate.run_id,
    }


def outcome_of(ledger: Ledger, run: Run, link: str | None = None) -> Outcome:
    result = dict(run.result)
    sections = [Section(**section) for section in result.pop("report", [])]
    bad_call = result.pop("bad_call", False) and run.status == "blocked"
    outcome = Outcome(
        {"run": run.id, "kind": run.kind, "status": run.status, **result}, sections, run.findings
    )
    outcome.closing = [f"{run.id}: {run.status}" + (f", {run.progress}" if run.progress else "")]
    if run.progress:
        outcome.data["progress"] = run.progress.model_dump()
    gate = ledger.gates.of_run(run.id)
    if gate and gate.decision:
        outcome.data["decision"] = {"gate": gate.id, "digest": gate.digest, **gate.decision.model_dump()}
    if link:
        outcome.data["url"] = link
    if gate and run.status == "waiting":
        outcome.data.update(
            gate=gate_json(gate), plan=gate.plan.model_dump(mode="json", include={"inputs", "sections"})
        )
        outcome.sections = plan_sections(gate)
        outcome.closing += [f"  podgate {verb} {gate.id} --by NAME" for verb in ("approve", "reject")]
        outcome.closing += [f"  or Resume, in the ⋮ menu at {link}"] if link else []
        outcome.exit_status = WAITING
    elif bad_call:
        outcome.exit_status = 2
    elif run.status == "running":
        outcome.exit_status = int(any(finding.code == "run.unwatched" for finding in run.findings))
    else:
        outcome.exit_status = int(run.status != "done")
    return outcome
