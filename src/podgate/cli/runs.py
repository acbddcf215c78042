"""`runs`, `show`, `note`, `attach` and `cancel`."""

import contextlib
import time
from argparse import Namespace

import humanize

from podgate.agent.findings import Finding
from podgate.cli.context import fleet_of, lab_of, ledger_of
from podgate.cli.outcomes import outcome_of, plan_sections
from podgate.cli.output import Outcome
from podgate.errors import PodgateError, UsageError
from podgate.report.document import Section

UNWATCHED_SECONDS = 30


def list_runs(arguments: Namespace) -> Outcome:
    runs = ledger_of(fleet_of(arguments)).runs.latest(arguments.limit)
    rows = [
        [run.id, run.status, run.subject, humanize.naturaltime(time.time() - run.created_at)] for run in runs
    ]
    listed = [
        {"run": r.id, **r.model_dump(include={"kind", "status", "subject", "created_at"})} for r in runs
    ]
    table = (
        Section(columns=["Run", "Status", "Of", "Began"], rows=rows)
        if runs
        else Section(lines=["No runs yet."])
    )
    return Outcome({"runs": listed}, [table])


def show(arguments: Namespace) -> Outcome:
    """Showing succeeds whatever became of the run."""
    ledger = ledger_of(fleet_of(arguments))
    run = ledger.runs.get(arguments.run)
    outcome = outcome_of(ledger, run)
    gate = ledger.gates.of_run(arguments.run)
    if gate and gate.decision:
        note = f" ({gate.decision.note})" if gate.decision.note else ""
        decided = Section(lines=[f"{gate.decision.by} chose {gate.decision.choice}{note}."])
        outcome.sections = [*plan_sections(gate), decided, *outcome.sections]
    outcome.data["notes"] = [note.model_dump() for note in ledger.runs.notes(run.id)]
    if notes := [f"{note['text']} ({note['by']})" for note in outcome.data["notes"]]:
        outcome.sections.append(Section(heading="Notes", lines=notes))
    if run.status == "running" and time.time() - run.seen_at > UNWATCHED_SECONDS:
        since = humanize.naturaldelta(time.time() - run.seen_at)
        message = f"No process has watched the run for {since}, so it may have ended"
        outcome.findings.append(
            Finding("run.unwatched", "unknown", message, f"`podgate attach {run.id}` finds out.")
        )
    outcome.exit_status = 0
    return outcome


def note(arguments: Namespace) -> Outcome:
    from podgate.cli.gated import login_name

    runs = ledger_of(fleet_of(arguments)).runs
    run = runs.get(arguments.run)
    if not arguments.text.strip():
        raise UsageError("call.invalid", "The note is empty", "Write what a later reader should know.")
    runs.add_note(run.id, arguments.text.strip(), arguments.by or login_name())
    notes = [note.model_dump() for note in runs.notes(run.id)]
    return Outcome({"run": run.id, "notes": notes}, closing=[f"Noted on {run.id}."])


def attach(arguments: Namespace) -> Outcome:
    from podgate.cli.connect import connect
    from podgate.cli.gated import through_gate

    fleet = fleet_of(arguments)
    ledger = ledger_of(fleet)
    run = ledger.runs.get(arguments.run)
    if run.status not in ("waiting", "running"):
        return outcome_of(ledger, run)
    driver = connect(fleet)
    return through_gate(driver, driver.follow(run), arguments)


def cancel(arguments: Namespace) -> Outcome:
    from podgate.cli.connect import connect
    from podgate.training.cancelling import cancel_run

    with lab_of(arguments) as lab:
        run = lab.ledger.runs.get(arguments.run)
        if run.status not in ("waiting", "running"):
            raise PodgateError(
                "run.ended", f"{run.id} has already ended: {run.status}", "There is nothing to stop."
            )
        if any(
            name in lab.fleet.pods and lab.fleet.pod(name).is_elsewhere
            for name, _ in lab.ledger.runs.jobs(run.id)
        ):
            connect(lab.fleet).cancel_elsewhere(run)
        if lab.ledger.runs.get(run.id).status != "cancelled":
            cancel_run(lab, run.id)  # First, so that a dead Prefect server cannot keep a GPU busy.
    with contextlib.suppress(PodgateError):
        connect(lab.fleet).mark_cancelled(run)
    outcome = outcome_of(lab.ledger, lab.ledger.runs.get(run.id))
    outcome.exit_status = int(outcome.data["status"] != "cancelled")
    return outcome
