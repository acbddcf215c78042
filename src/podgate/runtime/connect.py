"""Get a command a Prefect server: the one that Prefect's settings name, or the workspace's own.

Prefect reads its settings once, as it is imported, so nothing may import it before `connect` has run.
"""

import functools
import gc
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import httpx

from podgate.errors import PodgateError, log
from podgate.fleet.lab import Lab
from podgate.runtime.embedded import QUIET, EmbeddedServer

if TYPE_CHECKING:
    from podgate.runtime.driver import Driver

# Read before `connect` points this process at the embedded server.
FROM_SHELL = os.environ.get("PREFECT_API_URL")
ASK_PREFECT = "from prefect.settings import get_current_settings; print(get_current_settings().api.url or '')"


def connect(lab: Lab, redeploy: bool = False) -> "Driver":
    embedded, external = EmbeddedServer(lab.fleet.root), external_server(lab)
    with embedded.lock:
        starting = not external and not embedded.running
        if starting:
            log.info("Starting a Prefect server and worker in the background. `podgate down` stops them.")
        if external:
            _check_answers(external)
        else:
            if not FROM_SHELL and (named := _named_in_files()):
                log.info(
                    "Prefect's settings name %s. It is passed over until the runs here have ended.", named
                )
            embedded.start_server(lab.fleet.config)
            settings = embedded.environment()
            os.environ.clear()
            os.environ.update(settings)
        os.environ.update(QUIET, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL")
        # Or a server that is away would fill the terminal with each event and log line that it has missed.
        os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
        logging.raiseExceptions = False

        gc.disable()  # Prefect's import makes many objects and no garbage.
        try:
            from podgate.runtime.driver import Driver
        finally:
            gc.freeze()
            gc.enable()

        driver = Driver(lab)
        driver.deploy(always=redeploy or starting)
        if not external:
            embedded.start_worker(lab.fleet.config)
    if starting and not redeploy:
        for line in how_to_sign_in(lab, driver.ui):
            log.info("%s", line)
    return driver


def external_server(lab: Lab) -> str | None:
    """A profile does not take the workspace away from gates and runs that only its own server knows."""
    if FROM_SHELL or not (named := _named_in_files()):
        return FROM_SHELL
    links = [str(run.result.get("url")) for run in lab.ledger.runs.open()]
    own = [
        link
        for link in links
        if link.startswith("http://127.0.0.1:") and not link.startswith(named.removesuffix("api"))
    ]
    return None if own and EmbeddedServer(lab.fleet.root).password_file.exists() else named


def how_to_sign_in(lab: Lab, url: str) -> list[str]:
    """Only the embedded server's UI has a button for the board."""
    if external_server(lab):
        from podgate.runtime.artifacts import refresh_board

        return [f"Prefect UI: {url}", f"The board: {refresh_board(lab)}"]
    password = EmbeddedServer(lab.fleet.root).password_file
    return [f"Prefect UI: {url}", f"Sign in with the whole line in {password}"]


@functools.cache
def _named_in_files() -> str:
    """By the active profile, .env, prefect.toml or pyproject.toml. Prefect is asked only if one of them may."""
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml")
    words = {
        profiles: b"api_url",
        Path(".env"): b"prefect_",
        Path("prefect.toml"): b"url",
        Path("pyproject.toml"): b"tool.prefect",
    }
    if not any(file.is_file() and word in file.read_bytes().lower() for file, word in words.items()):
        return ""
    asked = subprocess.run(
        [sys.executable, "-c", ASK_PREFECT], env={**os.environ, **QUIET}, capture_output=True, text=True
    )
    if asked.returncode:
        message = f"Prefect cannot read its settings: {asked.stderr.strip().splitlines()[-1]}"
        raise PodgateError("server.unreachable", message, "See `prefect config view`.")
    return asked.stdout.strip()


def _check_answers(url: str) -> None:
    """Prefect's client would retry a dead server for minutes."""
    try:
        httpx.get(f"{url.rstrip('/')}/health", timeout=10, verify=False)  # Nothing is sent or believed.
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        unset = (
            "unset PREFECT_API_URL"
            if FROM_SHELL
            else "take it out of Prefect's settings (`prefect config view`)"
        )
        fix = f"Start that server, or {unset} to use the embedded one."
        raise PodgateError(
            "server.unreachable", f"No Prefect server answers at {url}: {error}", fix
        ) from None
