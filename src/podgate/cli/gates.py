"""`gates`, `approve` and `reject`."""

import time
from argparse import Namespace

import humanize

from podgate.cli.context import fleet_of, ledger_of
from podgate.cli.outcomes import gate_json
from podgate.cli.output import Outcome
from podgate.errors import UsageError
from podgate.ledger.plan import REJECT
from podgate.report.document import Section


def list_gates(arguments: Namespace) -> Outcome:
    gates = ledger_of(fleet_of(arguments)).gates.waiting()
    rows = [[g.id, g.run_id, g.plan.title, humanize.naturaldelta(time.time() - g.created_at)] for g in gates]
    table = Section(columns=["Gate", "Run", "Plan", "Waiting for"], rows=rows)
    closing = "`podgate show RUN` shows a plan." if gates else "No gate is waiting."
    return Outcome({"gates": list(map(gate_json, gates))}, [table] if gates else [], closing=[closing])


def approve(arguments: Namespace) -> Outcome:
    return _answer(arguments, arguments.choice)


def reject(arguments: Namespace) -> Outcome:
    outcome = _answer(arguments, REJECT)
    if outcome.data["status"] == "rejected":
        outcome.exit_status = 0  # The command did what it was asked.
    return outcome


def _answer(arguments: Namespace, choice: str | None) -> Outcome:
    from podgate.cli.connect import connect
    from podgate.cli.gated import decide

    fleet = fleet_of(arguments)
    gate = ledger_of(fleet).gates.get(arguments.gate)
    if choice is not None and choice not in gate.choices:
        raise UsageError(
            "call.invalid", f"{gate.id} has no choice `{choice}`", f"Choose from: {', '.join(gate.choices)}."
        )
    if gate.status != "waiting":
        raise gate.refusal()
    return decide(
        connect(fleet), gate, choice or gate.choices[0], arguments.by, arguments.note, arguments.detach
    )
