"""Check data from a command. Files on this machine need neither podgate.yaml nor Prefect."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from podgate.cli import context
from podgate.data import captures, checking, hub_sets, reviewing, tables
from podgate.data.settings import DataChecks
from podgate.recipes.recipe import Data
from podgate.report.document import facts
from podgate.report.outcome import Outcome
from podgate.training import inputs

if TYPE_CHECKING:
    from podgate.recipes.pipeline import Pipeline


def holds_captures(source: Path, has_tools: bool) -> bool:
    """A folder with no rows at all is taken for one too, and is then told what a capture is."""
    if not source.is_dir():
        return captures.is_capture_file(source)
    found = [file for file in source.rglob("*") if hub_sets.is_data_file(file.name)]
    return (
        has_tools
        or not found
        or any(captures.is_capture_file(file) for file in found if file.suffix == ".json")
    )


def check_captures(source: Path, tools: Path | None) -> Outcome:
    counts, findings = reviewing.check_captures(source, tools)
    told = {key.capitalize(): tables.counted(counts[key]) for key in ("review", "split", "decision")}
    heading = f"{counts['valid']:,} of {counts['total']:,} captures are valid"
    return Outcome(
        {"captures": counts}, [facts(heading, {**told, "Inventory": counts["tool_schema_hash"]})], findings
    )


def require_data(pipeline: "Pipeline") -> None:
    """A flow checks this too. Here a wrong path is caught before a server is started for it."""
    from podgate.data.versions import find_version

    fleet = context.fleet()
    if any(pod.is_elsewhere for pod in fleet.pods.values()):
        return  # Another machine's worker may take the run, and read its own files.
    inputs.require_files(pipeline)
    named = (stage.recipe.data for cell in pipeline.cells for stage in cell.stages)
    for dataset in {data.dataset for data in named if data and data.dataset}:
        find_version(fleet.root, context.ledger(), dataset)


def needs_a_workspace(data: Data, rules: DataChecks, here: Path) -> bool:
    named = [one for one in (data.train, data.eval, *rules.benchmarks) if isinstance(one, str)]
    has_archives = any(one.startswith("s3://") for one in named) and context.in_a_workspace()
    return bool(data.dataset or has_archives or any(inputs.is_on_a_pod(one, here) for one in named))


def check_rows(
    data: Data,
    rules: DataChecks,
    model: str | None,
    pod: str | None,
    max_length: int,
    allow: list[str] | None,
) -> Outcome:
    here = Path.cwd() / "here"
    if not (model or needs_a_workspace(data, rules, here)):
        rules = rules.model_copy(update={"benchmarks": inputs.benchmark_files(rules, here)})
        return inputs.report_of(
            checking.check(inputs.origins_of(data, rules, here), rules, context.allowed(allow))
        )
    from podgate.training.tokens import check_tokens

    with context.lab(allow) as lab:
        report = inputs.check_data(lab, data, rules, here, freeze=bool(model))
        if not model:
            return inputs.report_of(report)
        model = os.path.abspath(model) if os.path.isdir(model) else model
        return inputs.report_of(report) + check_tokens(
            lab, lab.fleet.pod_or_first(pod), report, model, max_length
        )
