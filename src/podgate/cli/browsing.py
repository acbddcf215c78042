"""The commands that need only an archive, and the backup that one of them reads."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from podgate.cli import context
from podgate.cli.app import ARCHIVES, app
from podgate.errors import UsageError
from podgate.report.outcome import Outcome

if TYPE_CHECKING:
    from podgate.fleet.context import Errand

archive_app = app.command(
    App(name="archive", help="Say what archives hold, from their own receipts.", group=ARCHIVES)
)

Source = Annotated[
    str,
    Parameter(
        help="a name in podgate.yaml, or s3://BUCKET/FOLDER, hf://OWNER/REPO/PREFIX, HOST:/FOLDER or ./FOLDER"
    ),
]
Limit = Annotated[int, Parameter(help="show at most this many files", validator=validators.Number(gte=1))]


@Parameter(name="*")
@dataclass
class Service:
    endpoint: Annotated[
        str | None, Parameter(help="with an address: another service than AWS or huggingface.co")
    ] = None
    region: Annotated[str | None, Parameter(help="with an address: the bucket's region")] = None
    profile: Annotated[str | None, Parameter(help="with an address: the profile in AWS's settings")] = None


@archive_app.command
def ls(
    archive: Source, pattern: str | None = None, /, *, limit: Limit = 200, service: Service | None = None
) -> Outcome:
    """List the runs that wrote to an archive, or with a pattern, their files.

    Args:
        pattern: a glob, or any part of a path
    """
    from podgate.archive.browsing import browse

    with _errand("archive", archive, service) as (errand, name):
        return browse(errand, [name], pattern, limit)


@archive_app.command
def find(name: str, /, *, limit: Limit = 200) -> Outcome:
    """Look for a file in all the workspace's archives.

    Args:
        name: a glob, or any part of a path
    """
    from podgate.archive.browsing import browse

    if not name.strip("/ "):
        raise UsageError("call.invalid", "The name is empty", "Check the variable that it came from.")
    with _errand("archive", "", None) as (errand, _):
        return browse(errand, errand.fleet.archives, name, limit)


@app.command(group=ARCHIVES)
def backup(
    *, to: Annotated[str | None, Parameter(help="an archive (default: `backup:` in podgate.yaml)")] = None
) -> Outcome:
    """Copy the ledger, the configuration and the datasets to an archive."""
    if not (to := to or context.fleet().backup):
        raise UsageError(
            "backup.none", "No archive is named", "Give --to, or write `backup: ARCHIVE` in podgate.yaml."
        )
    context.fleet().archive(to)
    return context.run_flow("backup", to=to)


@app.command(group=ARCHIVES)
def recover(
    archive: Source, folder: Path = Path(), /, *, backup: str | None = None, service: Service | None = None
) -> Outcome:
    """Bring a lost workspace back from its backup.

    Args:
        folder: where it is to be
        backup: which one, as LAB/STAMP (default: the newest)
    """
    from podgate.archive import backing_up

    with _errand("backup", archive, service) as (errand, name):
        return backing_up.recover(errand, name, backup, folder.expanduser().resolve())


@contextlib.contextmanager
def _errand(kind: str, archive: str, service: Service | None) -> Iterator[tuple["Errand", str]]:
    from podgate.archive import addresses
    from podgate.cli.progress import display
    from podgate.fleet.context import Errand

    with contextlib.ExitStack() as stack:
        if addresses.is_address(archive) or (archive and not context.in_a_workspace()):
            lab, archive = (
                stack.enter_context(addresses.lab_for(archive, asdict(service or Service()))),
                addresses.NAME,
            )
        elif service:
            raise UsageError(
                "call.invalid",
                f"{archive} has its settings in podgate.yaml",
                "Give its address, or no flags.",
            )
        else:
            lab = context.lab()
        yield stack.enter_context(Errand(lab, kind, stack.enter_context(display()))), archive
