"""The workspace that a command works in."""

from argparse import Namespace
from typing import TYPE_CHECKING

from podgate.fleet.inventory import Fleet, load_fleet
from podgate.ledger.ledger import Ledger, ledger_url
from podgate.workspace.folder import find_config, state_folder

if TYPE_CHECKING:
    from podgate.fleet.lab import Lab


def fleet_of(arguments: Namespace) -> Fleet:
    return load_fleet(find_config(arguments.config))


def ledger_of(fleet: Fleet) -> Ledger:
    return Ledger(ledger_url(state_folder(fleet.root)))


def lab_of(arguments: Namespace) -> "Lab":
    from podgate.fleet.lab import Lab  # Brings in Fabric, which the commands that only read the ledger skip.

    fleet = fleet_of(arguments)
    return Lab(fleet, ledger_of(fleet))
