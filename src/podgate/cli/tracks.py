"""`tracks`, `eval`, `promote` and `rollback`."""

import os
from argparse import Namespace

from podgate.cli.context import allowed, fleet_of, ledger_of
from podgate.cli.gated import login_name, run_flow
from podgate.cli.output import Outcome


def tracks(arguments: Namespace) -> Outcome:
    from podgate.evaluation.board import read_board

    fleet = fleet_of(arguments)
    board = read_board(fleet, ledger_of(fleet))
    return Outcome(board.data, board.sections)


def evaluate(arguments: Namespace) -> Outcome:
    is_file = os.path.isfile(arguments.model) or arguments.model.endswith((".yaml", ".yml", ".json"))
    fleet, model = fleet_of(arguments), os.path.abspath(arguments.model) if is_file else arguments.model
    if not is_file:
        ledger_of(fleet).checkpoints.get(
            model
        )  # A typing mistake is caught before a server is started for it.
    parameters = {
        "model": model,
        "pod": arguments.pod,
        "overrides": arguments.set,
        "allow": allowed(arguments),
    }
    return run_flow(fleet, arguments, "eval", **parameters)


def promote(arguments: Namespace) -> Outcome:
    fleet = fleet_of(arguments)
    ledger_of(fleet).checkpoints.get(arguments.model)
    return run_flow(fleet, arguments, "promote", model=arguments.model)


def rollback(arguments: Namespace) -> Outcome:
    parameters = {"track": arguments.track, "by": arguments.by or login_name(), "note": arguments.note}
    return run_flow(fleet_of(arguments), arguments, "rollback", **parameters)
