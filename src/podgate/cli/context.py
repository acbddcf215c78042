"""The workspace that a command works in."""

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from podgate.agent import rules
from podgate.fleet.pods import Fleet, load_fleet
from podgate.ledger.ledger import Ledger, ledger_url
from podgate.workspace.folder import find_config, state_folder

if TYPE_CHECKING:
    from podgate.fleet.lab import Lab


def fleet_of(arguments: Namespace) -> Fleet:
    return load_fleet(find_config(arguments.config))


def allowed(arguments: Namespace) -> list[str]:
    """The finding codes that this command demotes, beside the policy's."""
    skipped = rules.VENV_CODES if os.environ.get(rules.SKIP_VENV_CHECK) == "1" else ()
    return [*getattr(arguments, "allow", ()), *skipped]


def ledger_of(fleet: Fleet) -> Ledger:
    return Ledger(ledger_url(state_folder(fleet.root)))


def lab_of(arguments: Namespace) -> "Lab":
    from podgate.fleet.lab import Lab  # Brings in Fabric, which the commands that only read the ledger skip.

    fleet = fleet_of(arguments).allowing(allowed(arguments))
    return Lab(fleet, ledger_of(fleet))
