"""What a command works with: its workspace, and a Prefect server if it runs a flow."""

import getpass
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from podgate.errors import UsageError, log
from podgate.report.outcome import Outcome

if TYPE_CHECKING:
    from podgate.fleet.lab import Lab
    from podgate.fleet.pods import Fleet
    from podgate.ledger.ledger import Ledger
    from podgate.runtime.driver import Driver


@dataclass
class Options:
    """The flags that every command takes."""

    config: Path | None = None
    json: bool = False


options = Options()


def config_file() -> Path:
    from podgate.workspace.folder import find_config

    return find_config(options.config)


def in_a_workspace() -> bool:
    try:
        return bool(config_file())
    except UsageError:
        return False


def fleet() -> "Fleet":
    from podgate.fleet.pods import load_fleet
    from podgate.fleet.sources import with_all_pods

    listed = load_fleet(config_file())
    return with_all_pods(listed, ledger()) if listed.providers else listed


def ledger() -> "Ledger":
    from podgate.ledger.ledger import Ledger, ledger_url
    from podgate.workspace.folder import state_folder

    return Ledger(ledger_url(state_folder(config_file().parent)))


def lab(allow: Sequence[str] | None = None) -> "Lab":
    from podgate.fleet.lab import Lab

    return Lab(fleet().allowing(allowed(allow)), ledger())


def driver(redeploy: bool = False) -> "Driver":
    """From here on, what podgate logs is for the flow run's log, and the terminal has the progress."""
    from podgate.cli.output import TO_TERMINAL
    from podgate.fleet.lab import Lab
    from podgate.runtime.connect import connect

    connected = connect(Lab(fleet(), ledger()), redeploy)
    log.removeHandler(TO_TERMINAL)
    return connected


def allowed(allow: Sequence[str] | None) -> list[str]:
    """The finding codes that this command demotes, beside the policy's."""
    from podgate import codes
    from podgate.agent import rules

    for code in codes.checked(allow or ()):
        if not codes.CODES[code].allowable:
            log.warning("%s cannot be allowed, so --allow has no effect on it.", code)
    return [*(allow or ()), *(rules.VENV_CODES if os.environ.get(rules.SKIP_VENV_CHECK) == "1" else ())]


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and not options.json


def confirms(question: str) -> bool:
    try:
        return input(f"{question} Type yes or no: ").strip().lower() in ("y", "yes")
    except (EOFError, KeyboardInterrupt):
        print()
        return False


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise UsageError("call.invalid", "This user has no login name", "Give a name with --by.") from None


def run_flow(flow: str, /, detach: bool = False, **parameters: object) -> Outcome:
    from podgate.cli import gated

    return gated.through_gates(*gated.start(flow, **parameters), detach)
