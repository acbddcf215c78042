"""A run's log as a person reads it: what the run does, where its plan and report are, and last, its verdict."""

import logging

from podgate.agent.findings import by_severity, faults
from podgate.errors import log
from podgate.ledger import verdicts
from podgate.ledger.gates import Gate
from podgate.ledger.ledger import Ledger
from podgate.ledger.runs import Run
from podgate.report.document import count, printable
from podgate.runtime.links import artifacts_of

MOST_FINDINGS = 20  # The report has them all.
DRY_RUN = "This was a dry run, so nothing was trained. To train, run it again with dry_run off."


def opening(run: Run, purpose: str, is_first_pass: bool) -> None:
    if is_first_pass:
        log.info("%s: %s %s\n%s", run.id, run.kind, run.subject, purpose)
        log.info("Its plan, if it needs one, and its report: %s", artifacts_of(run.flow_run_id))
    else:
        log.info("%s is taken up again.", run.id)


def waiting(gate: Gate, plan_link: str) -> None:
    how = f"To decide, choose Resume in the ⋮ menu, or run `podgate approve {gate.id} --by NAME`."
    log.info("Waiting for approval: %s.\nThe plan: %s\n%s", gate.plan.title, plan_link, how)


def decided(gate: Gate) -> None:
    """A rejection is the verdict, and is told as that."""
    if gate.decision and gate.status != "rejected":
        log.info("Approved (%s) %s", gate.decision.choice, verdicts.decided_by(gate.decision))


def ending(ledger: Ledger, run: Run, report_link: str | None) -> None:
    """Only a failure is an ERROR. A refusal and an unhealthy pod are what the checks are for."""
    level = logging.ERROR if verdicts.word(run) == "failed" else logging.WARNING
    for finding in by_severity(run.findings)[:MOST_FINDINGS]:
        where, fix = f" on {finding.pod}" * bool(finding.pod), f"\nfix: {finding.fix}" * bool(finding.fix)
        own = logging.WARNING if finding.severity == "warning" else level
        log.log(own, "%s%s: %s%s", finding.code, where, finding.message, fix)
    report = f"\nThe report: {report_link}" if report_link else ""
    is_calm = run.status in ("done", "rejected", "cancelled")
    log.log(logging.INFO if is_calm else level, "%s%s", verdict(ledger, run), report)


def verdict(ledger: Ledger, run: Run) -> str:
    """In a sentence or two, for the log's last line, the report's first, and the flow run's state."""
    said = verdicts.phrase(run, ledger.gates.of_run(run.id))
    said = "no longer watched" if said == "running" else said
    if run.status == "done":
        said += f", with {count(len(run.findings), 'warning')}" * bool(run.findings)
        said += f". {DRY_RUN}" if run.result.get("dry_run") else "."
    elif run.status not in ("rejected", "cancelled") and (causes := faults(run.findings)):
        listed = [
            f"{one.code}{f' on {one.pod}' * bool(one.pod)}: {one.message.partition(chr(10))[0]}"
            for one in causes[:3]
        ]
        said += f". {'; '.join(listed)}" + f"; and {len(causes) - 3} more" * (len(causes) > 3)
    return printable(said[0].upper() + said[1:])
