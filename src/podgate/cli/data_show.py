"""Show the rows of a dataset, a file or a recipe."""

import contextlib
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from podgate.agent.findings import Finding, faults
from podgate.cli import context, data_check
from podgate.cli.output import out
from podgate.data import checking, hub_sets
from podgate.data.checking import Report
from podgate.data.settings import DataChecks
from podgate.errors import PodgateError, UsageError
from podgate.fleet.lab import Lab
from podgate.recipes.pipeline import load_pipeline
from podgate.recipes.recipe import FROM_STAGE, Data, Recipe
from podgate.recipes.source import read_recipe_file
from podgate.recipes.stages import Stage
from podgate.report.document import printable
from podgate.report.outcome import Outcome
from podgate.training import datasets, inputs, showing
from podgate.training.ancestry import ancestors
from podgate.training.checking import registered
from podgate.training.showing import Look
from podgate.training.surveying import model_name
from podgate.training.templates import asked_by
from podgate.workspace.config import NAME
from podgate.workspace.text import read_text

RECIPE_KEYS = {"base_model", "stages", "job_id", "foundry_track"}
LEGEND = "The model is trained on what is in ⟦brackets⟧."


@dataclass(frozen=True)
class Asked:
    rows: int
    model: str | None
    pod: str | None
    max_length: int | None
    columns: list[str]
    stage: str | None
    overrides: list[str]


def show(source: str, asked: Asked) -> Outcome:
    is_dataset = _is_dataset(source)
    if not is_dataset and _is_recipe(Path(source)):
        return _of_recipe(Path(os.path.abspath(source)), asked)
    if asked.stage or asked.overrides:
        raise UsageError("call.invalid", f"{source} is no recipe", "Leave out --set and --stage.")
    if not asked.model and (asked.max_length or asked.pod):
        message = "--max-length and --pod are for a model's tokenizer"
        raise UsageError("call.invalid", message, "Name the model with --model.")
    if not is_dataset:
        return _of_rows(Data.named(source, None, Path.cwd(), asked.columns), asked)
    version = datasets.verified(context.fleet(), context.ledger(), source)
    rows = _of_rows(Data.named(str(version), None, Path.cwd(), asked.columns), asked)
    return rows + datasets.shown(version)


def _is_dataset(source: str) -> bool:
    """A dataset comes before a file of its name. A word that is neither is taken for a dataset."""
    if not re.fullmatch(rf"{NAME}(@\w*)?", source) or not context.in_a_workspace():
        return False
    if any(entry.name == source.partition("@")[0] for entry in context.ledger().datasets.all()):
        return True
    is_file_name = hub_sets.is_data_file(source) or source.endswith((".yaml", ".yml"))
    return not (is_file_name or os.path.exists(source))


def _is_recipe(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        with contextlib.suppress(UsageError):
            is_object = read_text(path, "file").lstrip().startswith("{")  # An array of rows is slow as YAML.
            return is_object and bool(RECIPE_KEYS & read_recipe_file(path).keys())
    return path.suffix.lower() in (".yaml", ".yml")


def _of_rows(data: Data, asked: Asked) -> Outcome:
    here, rules = Path.cwd() / "here", DataChecks()
    if not (asked.model or data_check.needs_a_workspace(data, rules, here)):
        with tempfile.TemporaryDirectory(prefix="podgate-") as store:
            report = checking.check(inputs.origins_of(data, rules, here), rules, store=Path(store))
            return _printed(showing.in_characters(_readable(report), asked.rows))
    with context.lab() as lab:
        report = _readable(inputs.check_data(lab, data, rules, here, freeze=True))
        if not asked.model:
            return _printed(showing.in_characters(report, asked.rows))
        model = os.path.abspath(asked.model) if os.path.isdir(asked.model) else asked.model
        return _printed(_look(lab, report, asked, {"base_model": model}))


def _of_recipe(path: Path, asked: Asked) -> Outcome:
    if asked.columns:
        raise UsageError(
            "call.invalid", "A recipe names its own columns", "Use --set data.columns.KEY=COLUMN."
        )
    flags = [f"base_model={asked.model}"] * bool(asked.model)
    flags += [f"train.max_length={asked.max_length}"] * bool(asked.max_length)
    pipeline = load_pipeline(path, [*asked.overrides, *flags])
    inputs.require_files(pipeline)
    recipe = _stage(pipeline.cells[0].stages, asked.stage, path).recipe
    assert recipe.data
    with context.lab() as lab:
        report = _readable(inputs.check_data(lab, recipe.data, recipe.gates, path, freeze=True))
        if recipe.command or not recipe.base_model or recipe.base_model.startswith(FROM_STAGE):
            return _printed(showing.in_characters(report, asked.rows, recipe))
        start = registered(lab, recipe.base_model)
        # A model that podgate trained has the tokens of the one that its chain began with.
        pins = (one.manifest["base_model"] for one in reversed(list(ancestors(lab.ledger, start))))
        pin = next(filter(None, pins), None)
        request = {
            "base_model": pin["name"] if pin else model_name(recipe.base_model, path, lab.fleet.here()),
            "revision": pin and pin["revision"],
            "recipe": recipe.model_dump(),
            "chat": asked_by(recipe, path, start).model_dump(),
        }
        return _printed(_look(lab, report, asked, request, recipe))


def _stage(stages: list[Stage], name: str | None, path: Path) -> Stage:
    with_data = {stage.name: stage for stage in stages if stage.recipe.data}
    if not with_data:
        raise UsageError("call.invalid", f"{path} has no `data`", "Name a data file, or another recipe.")
    if name and name not in with_data:
        fix = f"Choose from: {', '.join(with_data)}." if any(with_data) else "Leave --stage out."
        raise UsageError("call.invalid", f"{path} has no stage `{name}` with data", fix)
    return with_data[name] if name else next(iter(with_data.values()))


def _readable(report: Report) -> Report:
    if not report.splits["train"].scan.rows:
        raise PodgateError.by(faults(report.findings))
    return report


def _look(
    lab: Lab, report: Report, asked: Asked, request: Mapping[str, object], recipe: Recipe | None = None
) -> Look:
    """Where the tokenizer cannot be had, the rows are still shown."""
    pod = lab.fleet.pod(asked.pod) if asked.pod else showing.pod_for(lab, str(request["base_model"]))
    message = "This machine has no training libraries and there is no pod, so the rows are shown without the tokenizer"
    fix = 'Run `podgate pods add NAME "ssh USER@HOST"`. Or add `--pod here`, which installs them on this machine.'
    findings = [Finding("data.untokenized", "warning", message, fix)]
    if pod:
        max_length = recipe.train.max_length if recipe else asked.max_length or 1024
        try:
            return showing.in_tokens(lab, pod, report, {**request, "samples": asked.rows}, max_length)
        except PodgateError as error:
            findings = error.findings
    look = showing.in_characters(report, asked.rows, recipe)
    look.findings = findings
    return look


def _printed(look: Look) -> Outcome:
    """The samples are printed here, since a report has no colours within a line."""
    shown = [] if context.options.json else list(look.shown())
    if shown:
        out.print(Text(f"{LEGEND}\n", "dim"))
    for heading, parts in shown:
        stretches = ((f"⟦{text}⟧", "green") if trained else (text, "") for text, trained in parts)
        out.print(Text(printable(heading), "bold"), soft_wrap=True)
        out.print(Text.assemble(*((printable(text), style) for text, style in stretches)), soft_wrap=True)
        out.print()
    outcome = look.outcome()
    if look.unit == "characters" and not look.findings:
        outcome.closing += ["For tokens and the chat template, name a recipe, or add --model NAME."]
    if codes := dict.fromkeys(finding.code for finding in faults(look.report.findings)):
        outcome.closing += [
            f"The data would block a run, with {', '.join(codes)}. `podgate data check` says why."
        ]
    return outcome
