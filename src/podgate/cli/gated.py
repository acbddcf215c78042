"""Run a flow from a command, and take it through its gates: by a flag, at a prompt, or not at all."""

from typing import TYPE_CHECKING

from podgate.cli import context
from podgate.cli.output import err, notice, out
from podgate.cli.progress import progress_bar
from podgate.ledger import verdicts
from podgate.ledger.gates import Gate
from podgate.ledger.ledger import Ledger
from podgate.ledger.plan import REJECT
from podgate.ledger.runs import Run
from podgate.report import terminal
from podgate.report.document import Section
from podgate.report.outcome import Outcome

if TYPE_CHECKING:
    from podgate.runtime.driver import Driver


def start(flow: str, /, **parameters: object) -> tuple["Driver", Run]:
    driver = context.driver()
    with progress_bar(driver):
        return driver, driver.start(flow, **parameters)


def through_gates(driver: "Driver", run: Run, detach: bool, by: str | None = None, flag: str = "") -> Outcome:
    """`flag` is what approves the first plan without asking, as it is noted on the record."""
    if run.status != "waiting" or not (flag or context.is_interactive()):
        return outcome_of(driver.ledger, run, driver.link(run))
    gate, by = driver.ledger.gates.get(run.id), by or context.login_name()
    terminal.show(err if context.options.json else out, plan_sections(gate), gate.plan.findings)
    if choice := gate.choices[0] if flag else _prompt(gate, by):
        return decide(driver, gate, choice, by, flag, detach)
    outcome = outcome_of(driver.ledger, run, driver.link(run))
    outcome.sections = []
    return outcome


def decide(driver: "Driver", gate: Gate, choice: str, by: str, note: str, detach: bool) -> Outcome:
    detach = detach and choice != REJECT
    run = driver.answer(gate, choice, by, note, claim=not detach)
    notice(f"{gate.id}: {by} chose {choice}.")
    return follow(driver, run, detach, by)


def follow(driver: "Driver", run: Run, detach: bool = False, by: str | None = None) -> Outcome:
    if detach:
        closing = [f"{run.id} is left to the worker. Follow it with `podgate attach {run.id}`."]
        return Outcome({"run": run.id, "status": "running", "url": driver.link(run)}, closing=closing)
    with progress_bar(driver):
        run = driver.follow(run)
    return through_gates(driver, run, detach, by)


def outcome_of(ledger: Ledger, run: Run, link: str | None = None) -> Outcome:
    result = {key: value for key, value in run.result.items() if key not in ("report", "bad_call")}
    outcome = Outcome(
        {"run": run.id, "kind": run.kind, "status": run.status, **result}, run.sections, run.findings
    )
    gate = ledger.gates.of_run(run.id)
    outcome.closing = [
        f"{run.id}: {verdicts.phrase(run, gate)}" + (f", {run.progress}" if run.progress else "")
    ]
    if run.progress:
        outcome.data["progress"] = run.progress.model_dump()
    if gate and gate.decision:
        outcome.data["decision"] = {"gate": gate.id, "digest": gate.digest, **gate.decision.model_dump()}
    if link:
        outcome.data["url"] = link
    if gate and run.status == "waiting":
        outcome.data.update(
            gate=gate_json(gate), plan=gate.plan.model_dump(mode="json", include={"inputs", "sections"})
        )
        outcome.sections, outcome.verdict = plan_sections(gate), "waiting"
        outcome.closing += [f"  podgate {verb} {gate.id} --by NAME" for verb in ("approve", "reject")]
        outcome.closing += [f"  or Resume, in the ⋮ menu at {link}"] if link else []
    elif run.status == "running":
        outcome.verdict = (
            "lost" if any(finding.code == "run.unwatched" for finding in run.findings) else "done"
        )
    elif run.status != "done":
        outcome.verdict = "invalid" if run.status == "blocked" and run.result.get("bad_call") else "failed"
    return outcome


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
