"""The commands for gates and runs."""

import time
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from podgate.agent.findings import Finding
from podgate.cli import context
from podgate.cli.app import PERSON, RUNS, TEXT, Allow, By, Detach, Note, app
from podgate.errors import PodgateError, UsageError, tolerated
from podgate.report.document import Section, ago
from podgate.report.outcome import Outcome

if TYPE_CHECKING:
    from podgate.fleet.lab import Lab

GateId = Annotated[str, Parameter(help="the gate's id, or its run's")]
Decider = Annotated[str, PERSON, Parameter(help="who decides")]


@app.command(group=RUNS)
def gates() -> Outcome:
    """List the gates that wait."""
    from podgate.cli.gated import gate_json

    waiting = context.ledger().gates.waiting()
    rows = [[gate.id, gate.run_id, gate.plan.title, ago(gate.created_at)] for gate in waiting]
    table = Section(columns=["Gate", "Run", "Plan", "Opened"], rows=rows)
    closing = "`podgate show RUN` shows a plan." if waiting else "No gate is waiting."
    return Outcome({"gates": list(map(gate_json, waiting))}, [table] if waiting else [], closing=[closing])


@app.command(group=RUNS)
def approve(
    gate: GateId, /, *, by: Decider, note: Note = "", choice: str | None = None, detach: Detach = False
) -> Outcome:
    """Approve a gate's plan, and follow the run.

    Args:
        choice: one of the gate's choices (default: the first)
    """
    from podgate.cli.gated import decide

    asked = context.ledger().gates.get(gate)
    if choice is not None and choice not in asked.choices:
        message = f"{asked.id} has no choice `{choice}`"
        raise UsageError("call.invalid", message, f"Choose from: {', '.join(asked.choices)}.")
    if asked.status != "waiting":
        raise asked.refusal()
    return decide(context.driver(), asked, choice or asked.choices[0], by, note, detach)


@app.command(group=RUNS)
def reject(gate: GateId, /, *, by: Decider, note: Note = "") -> Outcome:
    """Reject a gate's plan."""
    outcome = approve(gate, by=by, note=note, choice="reject")
    if outcome.data["status"] == "rejected":
        outcome.verdict = "done"  # The command did what it was asked.
    return outcome


@app.command(group=RUNS)
def runs(*, limit: Annotated[int, Parameter(help="how many")] = 20) -> Outcome:
    """List the latest runs."""
    from podgate.ledger import verdicts

    latest = context.ledger().runs.latest(limit)
    rows = [[run.id, verdicts.word(run), run.subject, ago(run.created_at)] for run in latest]
    listed = [
        {"run": r.id, **r.model_dump(include={"kind", "status", "subject", "created_at"})} for r in latest
    ]
    table = Section(
        lines=[] if rows else ["No runs yet."], columns=["Run", "Status", "Of", "Began"], rows=rows
    )
    return Outcome({"runs": listed}, [table])


@app.command(group=RUNS)
def show(run: str, /) -> Outcome:
    """Show a run: its plan, decision and result."""
    from podgate.cli.gated import outcome_of, plan_sections
    from podgate.ledger.runs import UNWATCHED_SECONDS

    ledger, decided = context.ledger(), Outcome()
    run = ledger.runs.get(run).id
    record, notes = ledger.runs.get(run), ledger.runs.notes(run)
    for gate in ledger.gates.all_of(run):
        if decision := gate.decision:
            why = f" ({decision.note})" if decision.note else ""
            decided.sections += [
                *plan_sections(gate),
                Section(lines=[f"{decision.by} chose {decision.choice}{why}."]),
            ]
    result = outcome_of(ledger, record)
    result.sections = [section for section in result.sections if section not in decided.sections]
    outcome = decided + result + Outcome({"notes": [one.model_dump() for one in notes]})
    if notes:
        outcome.sections.append(Section("Notes", [f"{one.text} ({one.by})" for one in notes]))
    if record.status == "running" and record.silent_seconds > UNWATCHED_SECONDS:
        message = f"A process last watched the run {ago(record.seen_at)}, so it may have ended"
        outcome.findings.append(
            Finding("run.unwatched", "unknown", message, f"`podgate attach {run}` finds out.")
        )
    outcome.verdict = "done"  # Showing succeeds, whatever became of the run.
    return outcome


@app.command(group=RUNS)
def logs(
    run: str, /, *, follow: Annotated[bool, Parameter(alias="-f")] = False, rehearsal: bool = False
) -> Outcome:
    """Print the end of a run's log from the pod.

    Args:
        follow: go on printing until the run ends
        rehearsal: print the log of its rehearsal instead
    """
    from podgate.cli.logs import read_logs

    with context.lab() as lab:
        return read_logs(lab, lab.ledger.runs.get(run).id, follow, rehearsal)


@app.command(group=RUNS)
def note(run: str, text: Annotated[str, TEXT], /, *, by: By = None) -> Outcome:
    """Append a caveat to a run."""
    records = context.ledger().runs
    run = records.get(run).id
    if not text.strip():
        raise UsageError("call.invalid", "The note is empty", "Write what a later reader should know.")
    records.add_note(run, text.strip(), by or context.login_name())
    return Outcome(
        {"run": run, "notes": [one.model_dump() for one in records.notes(run)]}, closing=[f"Noted on {run}."]
    )


@app.command(group=RUNS)
def attach(run: str, /) -> Outcome:
    """Follow a run, and pick it up if its flow died or its approval is not spent."""
    from podgate.cli.gated import follow, outcome_of
    from podgate.shipping import holding

    ledger = context.ledger()
    run = ledger.runs.get(run).id
    if ledger.runs.get(run).kind in holding.KINDS:  # It has no flow to follow or to pick up.
        holding.end_abandoned(ledger)
        return outcome_of(ledger, ledger.runs.get(run))
    record, is_unspent = ledger.runs.get(run), ledger.gates.has_approval(run)
    if not (record.is_open or is_unspent):
        return outcome_of(ledger, record)
    driver = context.driver()
    if not record.is_open:
        ledger.runs.update(run, "running", [])
        driver.reopen(record, claim=True)
    return follow(driver, record)


@app.command(group=RUNS)
def cancel(run: str, /, *, allow: Allow = None) -> Outcome:
    """Stop a run and its work on the pods."""
    from podgate.cli.gated import outcome_of
    from podgate.shipping import holding
    from podgate.training.cancelling import cancel_run

    with context.lab(allow) as lab:
        run = lab.ledger.runs.get(run).id
        record, pods = lab.ledger.runs.get(run), lab.fleet.pods
        if not (record.is_open or lab.ledger.gates.has_approval(run)):
            raise PodgateError(
                "run.ended", f"{run} has already ended: {record.status}", "There is nothing to stop."
            )
        if any(name in pods and pods[name].is_elsewhere for name, _ in lab.ledger.runs.jobs(run)):
            context.driver().cancel_elsewhere(record)
        if not record.is_open:  # It has only an approval to withdraw, for which no pod is needed.
            lab.ledger.runs.update(run, "cancelled")
        if lab.ledger.runs.get(run).status != "cancelled":
            cancel_run(lab, run)  # First, so that a dead Prefect server cannot keep a GPU busy.
        returned = _give_back(lab, run)
    if record.kind not in holding.KINDS:
        with tolerated("tell Prefect of it"):
            context.driver().settle(record)
    outcome = outcome_of(lab.ledger, lab.ledger.runs.get(run))
    outcome.verdict = "done" if outcome.data["status"] == "cancelled" else "failed"
    return outcome + returned


@app.command(group=RUNS)
def reconcile() -> Outcome:
    """Pick up unwatched runs, and hold the ledger against each provider. The server does so every three minutes."""
    from podgate.evaluation.costs import billing_now

    (driver := context.driver()).reconcile()
    return billing_now(driver.ledger) + Outcome(closing=["Reconciled."])


def _give_back(lab: "Lab", run: str) -> Outcome:
    """A flow that is alive does it by itself."""
    from podgate.ledger.runs import UNWATCHED_SECONDS
    from podgate.rentals import job, renting

    if not lab.ledger.rentals.of_run(run):
        return Outcome()
    while job.due_back(lab, run) and lab.ledger.runs.get(run).silent_seconds < UNWATCHED_SECONDS / 3:
        lab.report("waiting for the run's flow to archive and give back its pods")
        time.sleep(0.5)
    returned = [job.give_back(lab, rental, "its run was cancelled") for rental in job.due_back(lab, run)]
    return Outcome.total([*returned, renting.report(lab, run)])
