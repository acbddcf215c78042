"""Copy a workspace's records to an archive, and bring a workspace back from there."""

import contextlib
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from podgate.agent.archive import backups
from podgate.agent.findings import Finding, examples
from podgate.archive import tables
from podgate.archive.access import label, reach, scratch_folder
from podgate.errors import Blocked, UsageError
from podgate.fleet.context import RunContext
from podgate.ledger import copying
from podgate.ledger.ledger import Ledger, ledger_url
from podgate.report.document import count
from podgate.report.outcome import Outcome
from podgate.workspace.folder import CONFIG, state_folder

LEDGER = ".podgate/ledger.db"
# What the ledger's rows stand on. Keys and the server's folder, with its blocks, are not among them.
RECORDS = (".podgate/data/*", ".podgate/datasets/**/*", ".podgate/bundles/*", "*.y*ml", "recipes/**/*.y*ml")


def back_up(run: RunContext, to: str) -> Outcome:
    archive, root, here = run.fleet.archive(to), run.fleet.root, run.fleet.here()
    if not run.fleet.config.exists():
        fix = "Run `podgate backup`, or a worker, on the machine that has it."
        raise Blocked("backup.failed", f"The workspace {root} is not on this machine", fix)
    paths = {
        str(file.relative_to(root)): os.path.realpath(file)
        for glob in RECORDS
        for file in sorted(root.glob(glob))
        if file.is_file() and not file.name.startswith(".")
    }
    paths[CONFIG] = os.path.realpath(run.fleet.config)
    # A lab is known by its first run, so a new one in the same folder never pushes out the old one's backups.
    lab, folder = run.ledger.runs.first().id.rpartition("-")[2], f"{scratch_folder(run, here)}/backup"
    with _snapshot(run) as paths[LEDGER], reach(run, here, {to: archive}, folder, writing=True) as access:
        job = access.job(f"{folder}-{secrets.token_hex(3)}", backups.save)
        saved = job(access.specs[to], lab, str(root), paths, [LEDGER])
    line = f"{count(saved['files'], 'file')} backed up in {label(archive, here.name)} as {saved['backup']}"
    outcome = Outcome({**saved}) + Outcome.saying(
        f"{line}, and read back. {tables.size(saved['sent_bytes'])} were new."
    )
    if saved["withheld"]:
        message = examples(
            "These hold what looks like a credential, and are NOT in the backup", saved["withheld"]
        )
        outcome.findings.append(
            Finding("backup.withheld", "warning", message, "Take it out, or keep them elsewhere.")
        )
    if archive.folder and archive.pod in (None, here.name):
        message = f"The archive {to} is on this machine, and may be lost with it"
        outcome.findings.append(
            Finding("archive.same_disk", "warning", message, "Prefer a bucket, or another pod.")
        )
    return outcome


@contextlib.contextmanager
def _snapshot(run: RunContext) -> Iterator[str]:
    run.report("copying the ledger")
    with tempfile.TemporaryDirectory(dir=state_folder(run.fleet.root)) as folder:
        copy = _ledger_at(path := os.path.join(os.path.realpath(folder), "ledger.db"))
        copying.copy(run.ledger.database, copy.database, copying.without_credentials)
        copy.runs.update(run.id, "done")
        yield path


def recover(run: RunContext, source: str, name: str | None, root: Path) -> Outcome:
    """All is fetched and checked before anything gets its place, and the ledger gets its own last."""
    if (root / LEDGER).exists() and _ledger_at(str(root / LEDGER)).runs.latest(1):
        raise UsageError(
            "file.exists", f"{root} has a ledger already", "Name a new folder. Nothing is replaced."
        )
    here, archive = run.fleet.here(), run.fleet.archive(source)
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root, prefix=".podgate-") as staging:
        folder = f"{scratch_folder(run, here)}/recover"
        with reach(run, here, {source: archive}, folder) as access:
            name = name or _only(access.job(f"{folder}-look", backups.latest)(access.specs[source]))
            backup = access.job(folder, backups.load)(access.specs[source], name, staging)
        recovered, kept = _ledger_at(f"{staging}/{LEDGER}"), []
        state = state_folder(root)
        for known_as in backup["files"].keys() - {LEDGER}:
            if not (root / known_as).exists():
                (root / known_as).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(Path(staging, known_as), root / known_as)
            elif (root / known_as).read_bytes() != Path(staging, known_as).read_bytes():
                kept.append(known_as)
        copying.copy(recovered.database, (ledger := Ledger(ledger_url(state))).database)
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(backup["created"]))
    told = f"{count(len(backup['files']), 'file')}, {count(len(ledger.checkpoints.all()), 'model')}"
    lines = [
        f"{root} is back as it was on {when}: {told}.",
        "Set your tokens and keys again, and run `podgate up`.",
    ]
    data = {"dir": str(root), "backup": name, "created": backup["created"], "files": len(backup["files"])}
    return Outcome(data, findings=list(_warnings(ledger, backup, root, kept))) + Outcome.saying(*lines)


def _only(latest: dict[str, str]) -> str:
    if len(latest) == 1:
        return next(iter(latest))
    if not latest:
        raise UsageError("backup.failed", "That archive has no backup", "Check its address, with its prefix.")
    message = examples(
        "It has backups of several labs", [f"{name} of {of}" for name, of in latest.items()], 50
    )
    raise UsageError("call.invalid", message, "Choose one with --backup.")


def _warnings(ledger: Ledger, backup: backups.Backup, root: Path, kept: list[str]) -> Iterator[Finding]:
    def warning(message: str, fix: str) -> Finding:
        return Finding("backup.differs", "warning", message, fix)

    if kept:
        yield warning(examples("These were here, differ from the backup's, and are kept", sorted(kept)), "")
    if backup["workspace"] != str(root):
        yield warning(
            f"It was in {backup['workspace']}, and the ledger's paths on this machine still lead there", ""
        )
    if rented := [rental.pod for rental in ledger.rentals.held()]:
        message = examples("These were rented, and may still bill. Their SSH key is in no backup", rented)
        yield warning(message, "Put .podgate/keys back, or end them at the provider.")
    if still := [one.id for one in ledger.runs.open()]:
        yield warning(
            examples("These runs were open, and this Prefect server will not know them", still),
            "`podgate cancel RUN` closes one.",
        )


def _ledger_at(path: str) -> Ledger:
    return Ledger(sa.URL.create("sqlite", database=path).render_as_string())
