"""What waits, runs and bills, by the ledger. It imports little, so that it answers at once."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from podgate.agent.findings import Finding
from podgate.errors import UsageError
from podgate.fleet.pods import Pod, load_fleet
from podgate.ledger.gates import Gate
from podgate.ledger.ledger import FILE, Ledger, ledger_url
from podgate.ledger.rentals import Rental
from podgate.ledger.runs import UNWATCHED_SECONDS, Run
from podgate.report.document import Section, ago, money
from podgate.report.outcome import Outcome
from podgate.workspace.folder import state_folder


class _Bill(NamedTuple):
    pod: str
    what: str
    state: str
    per_hour: float
    cost: float | None = None

    def row(self) -> list[str]:
        so_far = "" if self.cost is None else money(self.cost)
        return [self.pod, self.what, self.state, f"{money(self.per_hour)} an hour", so_far]


def read_status(config: Path) -> Outcome:
    listed, findings = list[Pod](), list[Finding]()
    try:
        listed = list(load_fleet(config).pods.values())
    except UsageError as error:  # A slip in podgate.yaml must not hide a pod that bills.
        if not config.is_file():
            raise
        findings = error.findings
    gates, runs, rentals = list[Gate](), list[Run](), list[Rental]()
    folder = state_folder(config.parent)
    if (folder / FILE).exists() or os.environ.get("PODGATE_LEDGER_URL"):  # To make one takes a second.
        ledger = Ledger(ledger_url(folder))
        gates, runs, rentals = ledger.gates.waiting(), ledger.runs.open(), ledger.rentals.all()
    outcome = _waiting(gates) + _running(runs) + _billing(rentals, listed, are_known=not findings)
    if gates:
        gate, run = ("GATE", "RUN") if gates[1:] else (gates[0].id, gates[0].run_id)
        outcome.closing += [
            "To read a plan, and to approve it:",
            f"  podgate show {run}",
            f"  podgate approve {gate} --by NAME",
        ]
    return Outcome(findings=findings, verdict="invalid" if findings else "done") + outcome


def _waiting(gates: Sequence[Gate]) -> Outcome:
    listed = [
        {"id": gate.id, "run": gate.run_id, "title": gate.plan.title, "created_at": gate.created_at}
        for gate in gates
    ]
    if not gates:
        return Outcome({"gates": listed}, closing=["No gate is waiting."])
    rows = [[gate.id, gate.run_id, gate.plan.title, ago(gate.created_at)] for gate in gates]
    return Outcome(
        {"gates": listed}, [Section("Waiting", columns=["Gate", "Run", "Plan", "Opened"], rows=rows)]
    )


def _running(open_runs: Sequence[Run]) -> Outcome:
    runs, lines, findings = [run for run in open_runs if run.status == "running"], [], []
    for run in runs:
        lines.append(f" {run.id}  " + ", ".join(filter(None, [run.subject, f"began {ago(run.created_at)}"])))
        jobs = run.progress.each_job() if run.progress else {}
        lines += [f"   {name}: {job}" if name else f"   {job}" for name, job in jobs.items()]
        if run.silent_seconds > UNWATCHED_SECONDS:
            message = f"A process last watched {run.id} {ago(run.seen_at)}, so it may have ended"
            findings.append(
                Finding("run.unwatched", "warning", message, f"`podgate attach {run.id}` finds out.")
            )
    listed = [
        {"run": run.id, **run.model_dump(include={"kind", "subject", "progress", "created_at", "seen_at"})}
        for run in runs
    ]
    if not runs:
        return Outcome({"runs": listed}, closing=["Nothing is running."])
    return Outcome({"runs": listed}, [Section("Running", lines)], findings)


def _billing(rentals: Sequence[Rental], listed: Sequence[Pod], are_known: bool) -> Outcome:
    """podgate cannot see whether a listed pod is on, so one with a price is taken to bill."""
    rented = [
        _Bill(
            one.pod,
            f"{one.offer.gpus} x {one.offer.gpu} at {one.offer.provider}",
            one.state,
            one.rate,
            one.cost(),
        )
        for one in rentals
        if one.state != "gone"
    ]
    priced = [
        _Bill(pod.name, pod.place, "listed", pod.price_per_hour) for pod in listed if pod.price_per_hour
    ]
    bills, unpriced = (
        rented + priced,
        [pod.name for pod in listed if pod.address and pod.price_per_hour is None],
    )
    outcome = Outcome(
        {
            "per_hour_now": sum(bill.per_hour for bill in rented),  # As `costs` has it.
            "listed_per_hour": sum(bill.per_hour for bill in priced),
            "billing": [bill._asdict() for bill in bills],
        }
    )
    if bills:
        total = sum(bill.per_hour for bill in bills)
        heading = f"Billing: {money(total)} an hour, {money(24 * total)} a day"
        columns = ["Pod", "What", "State", "Price", "So far"]
        outcome.sections = [Section(heading, columns=columns, rows=[bill.row() for bill in bills])]
    else:
        outcome.closing = ["Nothing bills." if are_known and not unpriced else "No rented pod bills."]
    if unpriced:
        outcome.closing.append(f"Not counted, for lack of a price_per_hour: {_some(unpriced)}.")
    return outcome


def _some(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
