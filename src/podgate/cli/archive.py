"""The commands for archives. Each checks its names before a server is started for it."""

from typing import Annotated

from cyclopts import Parameter

from podgate.cli import context
from podgate.cli.app import ARCHIVES, NAMES, Allow, Detach, Pods, Proof, ToArchive, app
from podgate.report.outcome import Outcome

SecretsTo = Annotated[str | None, Parameter(help="an archive that takes secrets, if `--to` does not")]
Source = Annotated[str, Parameter(help="POD:PATH")]


@app.command(group=ARCHIVES)
def retire(
    patterns: list[str],
    /,
    *,
    to: ToArchive,
    discard: list[str] | None = None,
    secrets_to: SecretsTo = None,
    proof: Proof = "read",
    pods: Pods = None,
    allow: Allow = None,
    detach: Detach = False,
) -> Outcome:
    """Archive files, prove the copy, and then delete them.

    Args:
        patterns: paths or globs, whole or from the workspace
        discard: delete what this glob names, with no copy
    """
    from podgate.archive.planning import Request

    request = Request(
        retire=True, patterns=patterns, to=to, discard=discard or [], secrets_to=secrets_to, proof=proof
    )
    context.fleet().select(pods)
    request.archives(context.fleet())
    asked = request.model_dump(exclude={"retire", "base"})
    return context.run_flow("retire", detach, pods=pods, allow=context.allowed(allow), **asked)


@app.command(group=ARCHIVES)
def restore(
    run: str,
    paths: list[str] | None = None,
    /,
    *,
    source: Annotated[str | None, Parameter(name="--from")] = None,
    pods: Annotated[list[str] | None, NAMES] = None,
    onto: str | None = None,
    into: str | None = None,
) -> Outcome:
    """Bring back what a run archived. Nothing is overwritten.

    Args:
        paths: only these paths or globs, whole or from the workspace
        source: take the receipt from this archive, and not the ledger
        pods: whose files, as A,B (default: all of the run's)
        onto: put them on another pod
        into: put them below this folder, in place of the workspace
    """
    from podgate.ledger.prefixes import whole_id

    if onto is not None:
        context.fleet().pod(onto)
    if source is not None:
        context.fleet().archive(source)
    typed, dot, stage = run.partition(".")
    # A run that the ledger does not know may still have a receipt in an archive.
    run = (whole_id(typed, context.ledger().runs.ids(), "run.unknown") or typed) + dot + stage
    return context.run_flow(
        "restore", retired=run, source=source, pods=pods, onto=onto, into=into, paths=paths
    )


@app.command(group=ARCHIVES)
def upload(
    source: Source,
    /,
    *,
    to: ToArchive,
    as_path: Annotated[
        str | None, Parameter(name="--as", help="its path there (default: POD/FULL/PATH)")
    ] = None,
    secrets_to: SecretsTo = None,
    proof: Proof = "read",
) -> Outcome:
    """Copy a folder to an archive, and prove the copy."""
    from podgate.archive.places import pod_and_path

    pod_and_path(context.fleet(), source)
    context.fleet().archive(to)
    return context.run_flow(
        "upload", source=source, to=to, as_path=as_path, secrets_to=secrets_to, proof=proof
    )


@app.command(group=ARCHIVES)
def verify(
    source: Source, /, *, against: str, ignore: list[str] | None = None, proof: Proof = "read"
) -> Outcome:
    """Compare a folder with an archive, by content.

    Args:
        against: ARCHIVE[/PATH] or hf://REPO[@REV][/PATH]
        ignore: leave out what this glob names
    """
    from podgate.archive.places import place_of, pod_and_path

    pod_and_path(context.fleet(), source)
    place_of(context.fleet(), against)
    return context.run_flow("verify", source=source, against=against, ignore=ignore, proof=proof)


@app.command(group=ARCHIVES)
def recheck(archive: str | None = None, /, *, proof: Proof = "listing", repair: bool = False) -> Outcome:
    """Check that the archives still hold what the receipts say.

    Args:
        archive: one of them (default: all)
        repair: send a lost file again, from any pod or archive that has it
    """
    return context.run_flow("recheck", archive=archive, proof=proof, repair=repair)
