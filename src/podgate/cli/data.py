"""The commands for training data."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from podgate.cli import context
from podgate.cli.app import DATA, NAMES, Allow, By, ToArchive, app
from podgate.errors import UsageError
from podgate.report.outcome import Outcome

data_app = app.command(App(name="data", help="Check, review, export and list training data.", group=DATA))

# It is read as text, which keeps hf:// whole, and completed as a path.
Place = str | Path
Tools = Annotated[Path | None, Parameter(help="the frozen tool inventory")]
Columns = Annotated[
    list[str] | None, Parameter(help="read a column as one of podgate's keys, as in prompt=question")
]
Benchmarks = Annotated[list[Place] | None, Parameter(help="a file of questions that must not be in training")]
Dataset = Annotated[str, Parameter(help="NAME or NAME@VERSION")]
Ids = Annotated[list[str] | None, NAMES]


@data_app.command
def check(
    file: Place,
    /,
    *,
    eval: Place | None = None,
    subset: str | None = None,
    split: str | None = None,
    near: Literal["warning", "error"] | None = None,
    min_train: int | None = None,
    min_eval: int | None = None,
    model: str | None = None,
    pod: str | None = None,
    max_length: int = 1024,
    column: Columns = None,
    benchmark: Benchmarks = None,
    similarity: float = 0.6,
    tools: Tools = None,
    allow: Allow = None,
) -> Outcome:
    """Put a file, a dataset or captures through the checks that training would.

    Args:
        file: a file, a folder, a glob, a Hub data set, s3://BUCKET/PATH, POD:PATH or NAME@VERSION
        eval: held-out rows to check for leaks, or a share such as 0.1
        subset: a Hub data set's config
        split: a Hub data set's split (default: train)
        near: how much a paraphrase in eval matters
        min_train: the fewest train rows
        min_eval: the fewest eval rows
        model: also check the rows with this model's tokenizer, on a pod
        pod: where (default: the first)
        max_length: in tokens
        similarity: prompts this alike are near
    """
    from podgate.cli import data_check
    from podgate.data.settings import DataChecks
    from podgate.recipes.recipe import Data
    from podgate.workspace.documents import validate

    if data_check.holds_captures(Path(file), bool(tools)):
        outcome = data_check.check_captures(Path(file), tools).judged()
    else:
        given = {"near": near, "similarity": similarity, "min_train": min_train, "min_eval": min_eval}
        files = {"benchmarks": list(map(str, benchmark or [])), "tool_schema_path": tools and str(tools)}
        rules = validate(DataChecks, {**given, **files}, Path("the flags"))
        data = Data.named(
            str(file),
            None if eval is None else str(eval),
            Path.cwd(),
            column or [],
            config=subset,
            split=split,
        )
        outcome = data_check.check_rows(data, rules, model, pod, max_length, allow).judged()
    outcome.closing = ["The data passes." if outcome.verdict == "done" else "The data does not pass."]
    return outcome


@data_app.command
def export(
    sources: list[Place],
    /,
    *,
    method: Annotated[Literal["sft", "dpo", "ppo"], Parameter(name="--as", help="what the rows are for")],
    name: str,
    system_template: Path | None = None,
    attested: bool = False,
    redact: bool = False,
    eval_share: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=0.5))] = 0.2,
    job_manifest: bool = False,
    base_model: str = "Qwen/Qwen2.5-1.5B-Instruct",
    column: Columns = None,
    benchmark: Benchmarks = None,
    similarity: Annotated[float, Parameter(validator=validators.Number(gte=0.3, lte=1))] = 0.6,
    tools: Tools = None,
    allow: Allow = None,
) -> Outcome:
    """Make a split, checked and versioned dataset.

    Args:
        sources: folders of captures, rollouts, or data files, here or as s3://BUCKET/PATH
        name: the dataset; a new version inherits the last one's split
        system_template: the system prompt for captures
        attested: count a verified branch of a rollout only if a verifier signed it
        redact: remove credentials and personal data
        eval_share: the share of rows to seal
        job_manifest: also write a job manifest in jobs/
        base_model: for that manifest
        similarity: prompts this alike are one group
    """
    from podgate.workspace.config import NAME

    if not re.fullmatch(NAME, name):
        raise UsageError(
            "call.invalid", f"`{name}` is no name", "Use letters, digits, dots, hyphens and underscores."
        )
    return context.run_flow(
        "export",
        sources=list(map(_whole, sources)),
        method=method,
        name=name,
        tools=tools and _whole(tools),
        system_template=system_template and _whole(system_template),
        attested=attested,
        redact=redact,
        eval_share=eval_share,
        similarity=similarity,
        benchmarks=list(map(_whole, benchmark or [])),
        job_base_model=base_model if job_manifest else None,
        allow=context.allowed(allow),
        columns=column,
    )


@data_app.command
def review(
    folders: list[Path],
    /,
    *,
    accept: Ids = None,
    reject: Ids = None,
    accept_all: bool = False,
    reject_all: bool = False,
    by: By = None,
    tools: Tools = None,
) -> Outcome:
    """Accept or reject pending captures.

    Args:
        accept: the ids to accept, as A,B
        reject: the ids to reject
        accept_all: all other pending ones
        reject_all: all other pending ones
    """
    from podgate.cli.review import review_captures

    if accept_all and reject_all:
        raise UsageError("call.invalid", "--accept-all and --reject-all disagree", "Give one of them.")
    rest = "accepted" if accept_all else "rejected" if reject_all else None
    return review_captures(folders, tools, accept or [], reject or [], rest, by)


@data_app.command(name="list")
def list_datasets() -> Outcome:
    """List the exported versions."""
    from podgate.training import datasets

    return datasets.listed(context.fleet(), context.ledger())


@data_app.command
def show(dataset: Dataset, /) -> Outcome:
    """Show a version, and check its hashes."""
    from podgate.training import datasets

    return datasets.shown(datasets.verified(context.fleet(), context.ledger(), dataset))


@data_app.command
def upload(dataset: Dataset, /, *, to: ToArchive) -> Outcome:
    """Copy a version to an archive, and prove the copy."""
    from podgate.training import datasets

    fleet = context.fleet()
    fleet.archive(to)
    version = datasets.verified(fleet, context.ledger(), dataset)
    place = f"datasets/{version.name}/{version.id}"
    return context.run_flow("upload", source=f"{fleet.here().name}:{version.folder}", to=to, as_path=place)


def _whole(path: Path | str) -> str:
    from podgate.workspace.text import unreadable

    if str(path).startswith("s3://"):
        return str(path)
    if not os.path.exists(path):
        raise unreadable(Path(path), "file or folder", FileNotFoundError())
    return os.path.abspath(path)
