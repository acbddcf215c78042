"""Whether the Prefect server answers, and the disk has room."""

import os
import shutil
import tempfile
from pathlib import Path

import httpx
import humanize

from podgate.agent import files
from podgate.agent.findings import Finding
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Fleet
from podgate.report.document import count
from podgate.runtime import connect
from podgate.runtime.embedded import EmbeddedServer, State
from podgate.workspace.config import Policy

SECONDS = 5
# With less than this, the ledger and the server's database are at risk.
LEAST_BYTES = 100e6


def server(root: Path, lab: Lab | None) -> tuple[str, list[Finding]]:
    if url := connect.external_server(lab) if lab else connect.FROM_SHELL:
        return _external(url)
    embedded = EmbeddedServer(root)
    if not embedded.running:
        return "not running; a command starts it", _unwatched(lab) if lab else []
    fix = f"Run `podgate down`, and then `podgate up`. The logs are in {embedded.folder}."
    try:
        httpx.get(f"{embedded.url}/api/health", timeout=SECONDS, trust_env=False).raise_for_status()
    except httpx.HTTPError as error:
        message = f"The workspace's Prefect server runs, and does not answer: {error}"
        return embedded.url, [Finding("server.unreachable", "error", message, fix)]
    worker = State.model_validate(files.read_json(str(embedded.folder / "state.json"))).worker
    if worker and worker.alive:
        return f"{embedded.url}, with its worker", []
    message = "The worker is not running, so nothing takes a run from the UI or watches one by itself"
    return embedded.url, [Finding("server.no_worker", "warning", message, "`podgate up` starts it.")]


def disk(root: Path, fleet: Fleet | None) -> tuple[str, list[Finding]]:
    free, wanted = shutil.disk_usage(root).free, (fleet.policy if fleet else Policy()).min_free_gb * 1e9
    seen, findings = f"{humanize.naturalsize(free)} free", []
    if free < max(wanted, LEAST_BYTES):
        message = f"The disk of {root} has {seen}, less than {humanize.naturalsize(max(wanted, LEAST_BYTES))}"
        fix = "Free some space. `podgate clean` plans the removal of what podgate can spare."
        findings.append(Finding("disk.low", "error" if free < LEAST_BYTES else "warning", message, fix))
    try:
        with tempfile.TemporaryFile(dir=root, buffering=0) as trial:
            trial.write(b"podgate")
    except OSError as error:
        message = f"{root} takes no write: {error.strerror}"
        findings.append(Finding("write.failed", "error", message, "Check its owner and its permissions."))
    return seen, findings


def _external(url: str) -> tuple[str, list[Finding]]:
    """No password is sent. The first command that needs the server tries that."""
    shown = url.partition("://")[0] + "://" + url.rpartition("@")[2] if "@" in url else url
    try:
        status = httpx.get(f"{url.rstrip('/')}/health", timeout=SECONDS, verify=False).status_code
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        where = (
            "PREFECT_API_URL" if os.environ.get("PREFECT_API_URL") else "the address in Prefect's settings"
        )
        message, fix = (
            f"No Prefect server answers at {shown}: {error}",
            f"Start that server, or unset {where}.",
        )
        return shown, [Finding("server.unreachable", "error", message, fix)]
    if status == 404 or status >= 500:
        fix = "Check PREFECT_API_URL, which usually ends in /api, and the server's log."
        return shown, [Finding("server.refused", "error", f"The server at {shown} answered {status}", fix)]
    return f"{shown} answers", []


def _unwatched(lab: Lab) -> list[Finding]:
    running = [run for run in lab.ledger.runs.open() if run.status == "running"]
    rented = [rental for rental in lab.ledger.rentals.all() if rental.state != "gone"]
    if left := [
        count(len(some), noun) for some, noun in ((running, "open run"), (rented, "rented pod")) if some
    ]:
        message = f"The server is not running, so nothing looks after {' and '.join(left)}"
        return [Finding("run.unwatched", "warning", message, "`podgate up` starts it.")]
    return []
