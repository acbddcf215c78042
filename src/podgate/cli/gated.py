"""Take a run through its gate: by a flag, at a prompt, or not at all."""

import getpass
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from podgate.cli.outcomes import outcome_of, plan_sections
from podgate.cli.output import Outcome, err, notice, out
from podgate.errors import UsageError
from podgate.fleet.pods import Fleet
from podgate.ledger.gates import Gate
from podgate.ledger.plan import REJECT
from podgate.ledger.runs import Run
from podgate.report import terminal

if TYPE_CHECKING:
    from podgate.cli.driver import Driver


def interactive(arguments: Namespace) -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and not arguments.json


def run_flow(fleet: Fleet, arguments: Namespace, flow: str, **parameters: object) -> Outcome:
    from podgate.cli.connect import connect

    driver = connect(fleet)
    return through_gate(driver, driver.start(flow, **parameters), arguments)


def through_gate(driver: "Driver", run: Run, arguments: Namespace, scripted: str | None = None) -> Outcome:
    """`scripted` is what approves the plan without asking, as it is noted on the record."""
    if run.status != "waiting" or not (scripted or interactive(arguments)):
        return outcome_of(driver.ledger, run, driver.link(run))
    gate = driver.ledger.gates.get(run.id)
    terminal.show(err if arguments.json else out, plan_sections(gate), gate.plan.findings)
    by = getattr(arguments, "by", None) or login_name()
    choice = gate.choices[0] if scripted else _prompt(gate, by)
    if choice is None:
        outcome = outcome_of(driver.ledger, run, driver.link(run))
        outcome.sections = []
        return outcome
    return decide(driver, gate, choice, by, scripted or "", arguments.detach)


def decide(driver: "Driver", gate: Gate, choice: str, by: str, note: str, detach: bool) -> Outcome:
    follow = not detach or choice == REJECT
    run = driver.answer(gate, choice, by, note, claim=follow)
    notice(f"{gate.id}: {by} chose {choice}.")
    return followed(driver, run, follow)


def followed(driver: "Driver", run: Run, follow: bool) -> Outcome:
    if not follow:
        closing = [f"{run.id} is left to the worker. Follow it with `podgate attach {run.id}`."]
        return Outcome({"run": run.id, "status": "running", "url": driver.link(run)}, closing=closing)
    return outcome_of(driver.ledger, driver.follow(run), driver.link(run))


def _prompt(gate: Gate, by: str) -> str | None:
    """None leaves the gate waiting, and so does a bare Enter."""
    answers: dict[str, str | None] = {choice: choice for choice in gate.choices}
    answers.update({"later": None, "": None, "n": REJECT, "no": REJECT})
    if len(gate.plan.choices) == 1:
        answers.update({"y": gate.choices[0], "yes": gate.choices[0]})
    while True:
        try:
            typed = input(f"As {by}, type {', '.join(gate.choices)} or later: ").strip().lower()
        except (EOFError, KeyboardInterrupt):
            print()
            return None
        if typed in answers:
            return answers[typed]


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise UsageError("call.invalid", "This user has no login name", "Give a name with --by.") from None
