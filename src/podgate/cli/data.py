"""The commands for training data."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from podgate.cli import context
from podgate.cli.app import DATA, NAMES, Allow, By, Overrides, ToArchive, app
from podgate.errors import UsageError
from podgate.report.outcome import Outcome

data_app = app.command(App(name="data", help="Show, check, review and export training data.", group=DATA))

# It is read as text, which keeps hf:// whole, and completed as a path.
Place = str | Path
Tools = Annotated[Path | None, Parameter(help="the frozen tool inventory")]
Columns = Annotated[
    list[str] | None, Parameter(help="read a column as one of podgate's keys, as in prompt=question")
]
Benchmarks = Annotated[list[Place] | None, Parameter(help="a file of questions that must not be in training")]
Dataset = Annotated[str, Parameter(help="NAME or NAME@VERSION")]
Share = Annotated[float, Parameter(validator=validators.Number(gte=0, lte=0.5))]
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
    dedupe: bool = False,
    limit: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    eval_share: Share = 0.2,
    dev_share: Share = 0.05,
    seed: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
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
        dedupe: keep one of each row that comes several times
        limit: keep at most this many rows, drawn by the seed
        eval_share: the share of rows to seal
        dev_share: the share of rows that give a loss during training
        seed: another one gives another split, and draws other rows
        job_manifest: also write a job manifest in jobs/
        base_model: for that manifest
        similarity: prompts this alike are one group
    """
    from podgate.cli.gated import outcome_of
    from podgate.data.selecting import Selection
    from podgate.data.settings import DataChecks
    from podgate.data.sources import Sources
    from podgate.recipes.recipe import columns_of
    from podgate.report.outcome import contained
    from podgate.training import datasets, inputs
    from podgate.workspace.config import NAME

    if not re.fullmatch(NAME, name):
        raise UsageError(
            "call.invalid", f"`{name}` is no name", "Use letters, digits, dots, hyphens and underscores."
        )
    places, held_out = list(map(_whole, sources)), list(map(_whole, benchmark or []))
    inventory, template = (path and Path(_whole(path)) for path in (tools, system_template))
    columns, selection = columns_of(column or []), Selection(eval_share, dev_share, seed, dedupe, limit)
    with context.lab(allow) as lab:
        gathered = Sources(
            inputs.local_files(lab, places), method, inventory, template, attested, redact, columns
        )
        rules = DataChecks(
            similarity=similarity, benchmarks=list(map(str, inputs.local_files(lab, held_out)))
        )
        made = contained(datasets.export)(lab, name, gathered, rules, selection, base_model * job_manifest)
        outcome = outcome_of(lab.ledger, datasets.on_the_record(lab, name, made))
    if dataset := made.data.get("dataset"):
        outcome.closing = [f"In a recipe: data: {{dataset: {dataset}}}"]
    return outcome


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
def show(
    dataset: Place,
    /,
    *,
    rows: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 3,
    model: str | None = None,
    max_length: Annotated[int | None, Parameter(validator=validators.Number(gte=2))] = None,
    pod: str | None = None,
    stage: str | None = None,
    overrides: Overrides = None,
    column: Columns = None,
) -> Outcome:
    """Show train rows as the model will see them, and their lengths.

    Args:
        dataset: a data file, a recipe, or an exported NAME[@VERSION], whose hashes are checked too
        rows: how many to print
        model: read the rows with this model's tokenizer and chat template
        max_length: in tokens (default: the recipe's, or 1024)
        pod: where the tokenizer runs (default: here if it can, else the first pod)
        stage: of a recipe (default: the first)
    """
    from podgate.cli import data_show

    asked = data_show.Asked(rows, model, pod, max_length, column or [], stage, overrides or [])
    return data_show.show(str(dataset), asked)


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
    from podgate.training.inputs import missing

    if str(path).startswith("s3://"):
        return str(path)
    if not os.path.exists(path):
        raise missing(str(path), Path.cwd() / "here")
    return os.path.abspath(path)
