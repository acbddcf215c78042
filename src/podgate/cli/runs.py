"""`runs`, `show`, `logs`, `attach` and `cancel`."""

import contextlib
import time
from argparse import Namespace

import humanize

from podgate.agent import jobs
from podgate.cli.context import fleet_of, lab_of, ledger_of
from podgate.cli.outcomes import outcome_of, plan_sections
from podgate.cli.output import Outcome
from podgate.errors import PodgateError
from podgate.report.document import Section

LOG_BYTES = 200_000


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
    outcome = outcome_of(ledger, ledger.runs.get(arguments.run))
    gate = ledger.gates.of_run(arguments.run)
    if gate and gate.decision:
        note = f" ({gate.decision.note})" if gate.decision.note else ""
        decided = Section(lines=[f"{gate.decision.by} chose {gate.decision.choice}{note}."])
        outcome.sections = [*plan_sections(gate), decided, *outcome.sections]
    outcome.exit_status = 0
    return outcome


def logs(arguments: Namespace) -> Outcome:
    with lab_of(arguments) as lab:
        run = lab.ledger.runs.get(arguments.run)
        texts = {
            f"{pod}:{folder}/log": lab.link(lab.fleet.pod(pod)).remote(jobs.log)(folder, LOG_BYTES)
            for pod, folder in lab.ledger.runs.jobs(run.id)
        }
    sections = [Section(heading=place, lines=text.splitlines()) for place, text in texts.items()]
    return Outcome(
        {"run": run.id, "logs": texts}, sections or [Section(lines=[f"{run.id} has started no job."])]
    )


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
    from podgate.runs.cancelling import cancel_run

    with lab_of(arguments) as lab:
        run = lab.ledger.runs.get(arguments.run)
        if run.status not in ("waiting", "running"):
            raise PodgateError(
                "run.ended", f"{run.id} has already ended: {run.status}", "There is nothing to stop."
            )
        cancel_run(lab, run.id)  # First, so that a dead Prefect server cannot keep a GPU busy.
    with contextlib.suppress(PodgateError):
        connect(lab.fleet).mark_cancelled(run)
    outcome = outcome_of(lab.ledger, lab.ledger.runs.get(run.id))
    outcome.exit_status = int(outcome.data["status"] != "cancelled")
    return outcome
