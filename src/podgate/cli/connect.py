"""Get a command a Prefect server: the one that PREFECT_API_URL names, or the workspace's own."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import httpx

from podgate.cli.context import ledger_of
from podgate.cli.output import notice
from podgate.errors import PodgateError
from podgate.fleet.pods import Fleet
from podgate.server.embedded import QUIET, EmbeddedServer

if TYPE_CHECKING:
    from podgate.cli.driver import Driver

# Read before `connect` points this process at the embedded server.
EXTERNAL = os.environ.get("PREFECT_API_URL")


def connect(fleet: Fleet, redeploy: bool = False) -> "Driver":
    """Prefect reads its settings as it is imported, so nothing may import it before this."""
    ledger = ledger_of(fleet)
    embedded = EmbeddedServer(fleet.root)
    with embedded.lock:
        starting = not EXTERNAL and not embedded.running
        if starting:
            notice("Starting a Prefect server and worker in the background. `podgate down` stops them.")
        if EXTERNAL:
            _check_answers(EXTERNAL)
        else:
            embedded.start_server()
            settings = embedded.environment()
            os.environ.clear()
            os.environ.update(settings)
        os.environ.update(QUIET, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL")

        from podgate.cli.driver import Driver

        driver = Driver(fleet, ledger)
        driver.deploy(always=redeploy or starting)
        if not EXTERNAL:
            embedded.start_worker()
    if starting and not redeploy:
        for line in how_to_sign_in(fleet.root, driver.ui):
            notice(line)
    return driver


def how_to_sign_in(root: Path, url: str) -> list[str]:
    lines = [f"Prefect UI: {url}"]
    if not EXTERNAL:
        lines.append(f"Sign in with the whole line in {EmbeddedServer(root).password_file}")
    return lines


def _check_answers(url: str) -> None:
    """Prefect's client would retry a dead server for minutes."""
    try:
        httpx.get(f"{url.rstrip('/')}/health", timeout=10, verify=False)  # Nothing is sent or believed.
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        fix = "Start that server, or unset PREFECT_API_URL to use the embedded one."
        raise PodgateError(
            "server.unreachable", f"No Prefect server answers at {url}: {error}", fix
        ) from None
