"""The checks on a recipe and its data that need no pod's venv."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from podgate.agent.findings import Finding, demote, faults
from podgate.data.checking import Report, Split
from podgate.data.methods import METHODS, PROMPTS
from podgate.errors import Blocked, UsageError
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint
from podgate.recipes.pipeline import Cell, Pipeline, load_pipeline
from podgate.recipes.placeholders import names_in
from podgate.recipes.promotion import Promotion
from podgate.recipes.recipe import Recipe
from podgate.training.inputs import check_data, require_files
from podgate.training.judges import registered_judge
from podgate.training.metrics import needless
from podgate.training.templates import Chat, asked_by
from podgate.workspace.folder import resolve


@dataclass(frozen=True)
class CheckedStage:
    cell: Cell
    name: str
    recipe: Recipe
    data: Report | None
    base_model: str | None
    start: Checkpoint | None  # Where `base_model` is a registered model.
    chat: Chat

    @property
    def frozen(self) -> dict[str, Path]:
        return self.data.trained if self.data else {}


@dataclass(frozen=True)
class Checked:
    pipeline: Pipeline
    stages: dict[str, CheckedStage]
    findings: list[Finding]

    @property
    def recipes(self) -> list[Recipe]:
        return [stage.recipe for stage in self.stages.values()]

    @property
    def nodes(self) -> int:
        return max(recipe.resources.nodes for recipe in self.recipes)


def check_recipe(lab: Lab, path: Path, overrides: Sequence[str], cwd: Path) -> Checked:
    lab.report("checking the recipe and its data")
    pipeline = load_pipeline(path, overrides, cwd)
    require_files(pipeline)
    reports: dict[str, Report] = {}
    stages, findings = {}, list(pipeline.findings)
    for cell in pipeline.cells:
        start = registered(lab, cell.stages[0].recipe.base_model)
        if start:
            start.refuse_reward_model()
        for stage in cell.stages:
            recipe, base, report = stage.recipe, stage.recipe.base_model, None
            _refuse_unusable(lab, recipe, path, has_input=bool(base) or stage is not cell.stages[0])
            if recipe.data:
                asked = recipe.model_dump_json(include={"data", "gates"})
                if asked not in reports:
                    reports[asked] = check_data(lab, recipe.data, recipe.gates, path, freeze=True)
                report = reports[asked]
                findings += [*report.findings, *_wrong_rows(recipe, report)]
                findings += demote(_not_as_declared(recipe, report), lab.fleet.policy.allow)
            key = "/".join(filter(None, [cell.name, stage.name]))
            stages[key] = CheckedStage(
                cell, stage.name, recipe, report, base, start, asked_by(recipe, path, start)
            )
        findings += _promotion_warnings(lab, [one for one in stages.values() if one.cell is cell], path)
    if all(stage.recipe.command for stage in stages.values()):
        for key in (key for stage in stages.values() for key in stage.recipe.train.settings):
            fix = "A command takes its settings from command.args."
            raise UsageError("config.unknown_key", f"{path}: unknown key `train.{key}`", fix)
    findings = list(dict.fromkeys(findings))
    if faults(findings):
        raise Blocked.by(findings)
    return Checked(pipeline, stages, findings)


def for_stage(key: str, findings: Sequence[Finding]) -> list[Finding]:
    return [dataclasses.replace(f, message=f"{key}: {f.message}") if key else f for f in findings]


def registered(lab: Lab, name: str | None) -> Checkpoint | None:
    if name and lab.ledger.runs.find(name):
        (found := lab.ledger.checkpoints.get(name)).refuse_export()
        return found
    return lab.ledger.checkpoints.find(name) if name else None


def _refuse_unusable(lab: Lab, recipe: Recipe, path: Path, has_input: bool) -> None:
    if recipe.archive:
        lab.fleet.archive(recipe.archive)
    if recipe.reward and recipe.reward.model:
        registered_judge(lab.ledger, recipe.reward.model)
    texts = recipe.command.texts() if recipe.command else ()
    if not has_input and not recipe.data and any("input" in names_in(text) for text in texts):
        message = f"{path}: the command uses {{input}}, and no stage comes before it"
        raise UsageError("config.invalid", message, "Give it `data` or `base_model`.")


def _wrong_rows(recipe: Recipe, report: Report) -> Iterator[Finding]:
    for name, split in report.splits.items() if not recipe.command else ():
        rows = PROMPTS if recipe.reward or name == "eval" else METHODS[recipe.method].rows
        if other := set(split.scan.kinds) - set(rows.kinds):
            found = " and ".join(sorted(other))
            taker = "an evaluation" if name == "eval" else recipe.method.upper()
            message = f"{split.source} has {found} rows, and {taker} takes {rows.in_words}"
            yield Finding("data.wrong_kind", "error", message, "Name other data.")


def _not_as_declared(recipe: Recipe, report: Report) -> Iterator[Finding]:
    assert recipe.data
    train, fix = report.splits["train"], "Export the dataset again, with its job manifest."
    if recipe.data.content_digest and recipe.data.content_digest.removeprefix("sha256:") not in (
        train.scan.digest,
        train.scan.literal_digest,
    ):
        message = (
            f"{train.source} has the digest {train.scan.digest}, and {recipe.data.content_digest} is declared"
        )
        yield Finding("data.changed", "error", message, fix)
    if recipe.data.record_count not in (None, train.scan.rows):
        message = (
            f"{train.source} has {train.scan.rows:,} rows, and {recipe.data.record_count:,} are declared"
        )
        yield Finding("data.changed", "error", message, fix)


def _promotion_warnings(lab: Lab, stages: Sequence[CheckedStage], path: Path) -> Iterator[Finding]:
    recipe, sealed = stages[-1].recipe, sealed_split(stages)
    if recipe.kind.scores and recipe.promotion:
        message = "THIS MODEL CAN NEVER BE PROMOTED: it is a reward model"
        yield Finding(
            "promotion.impossible", "warning", message, "Remove `promotion`, or add a stage after it."
        )
    if recipe.kind.scores or (recipe.command and not recipe.promotion):
        return
    rules, report = recipe.promotion or Promotion(), recipe.gates.baseline_report
    if lacking := ["no eval data"] * (not sealed) + rules.lacking():
        message = f"THIS MODEL CAN NEVER BE PROMOTED: the recipe has {', '.join(lacking)}"
        yield Finding(
            "promotion.impossible", "warning", message, "The rules are frozen now, so add them first."
        )
    same = {"eval_sha256": sealed.sha256, "base_model": stages[0].recipe.base_model or ""} if sealed else None
    measured = [one for one in lab.ledger.evaluations.of(1, **same) if one.is_current] if same else []
    for baseline in measured:
        yield from needless(rules, baseline.subjects["base"])
    if not measured and not (report and resolve(report, path).exists()):
        where = f" at {resolve(report, path)}" if report else ""
        named = path.relative_to(lab.fleet.root) if path.is_relative_to(lab.fleet.root) else path
        message = f"THERE IS NO BASELINE{where}, so nothing shows that this training is needed"
        fix = f"`podgate eval {named}` measures one" + (
            "." if sealed else ", once the recipe has `data.eval`."
        )
        yield Finding("baseline.missing", "warning", message, fix)


def sealed_split(stages: Sequence[CheckedStage]) -> Split | None:
    """A cell's eval data is that of its last stage that has any."""
    return next((s.data.splits["eval"] for s in reversed(stages) if s.data and "eval" in s.data.splits), None)
