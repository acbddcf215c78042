"""From a recipe, its data and a pod's answers to the plan that a person approves."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podgate.agent import files
from podgate.agent.findings import Finding
from podgate.data.checking import Report
from podgate.errors import Blocked, UsageError
from podgate.fleet.health import PodHealth
from podgate.fleet.lab import Lab
from podgate.fleet.link import Link
from podgate.ledger.plan import Plan
from podgate.recipes.recipe import Recipe, load_recipe
from podgate.report.document import Section, count, facts
from podgate.runs import placement
from podgate.runs.inputs import check_data
from podgate.runs.manifest import DataFile, Inputs, git_state
from podgate.runs.probe import probe, trainer_bundle
from podgate.runs.tokens import problems_of, sample_section
from podgate.workspace.folder import resolve


@dataclass(frozen=True)
class CheckedRecipe:
    path: Path
    sha256: str
    recipe: Recipe
    data: Report


def check_recipe(lab: Lab, path: Path, overrides: list[str]) -> CheckedRecipe:
    recipe = load_recipe(path, overrides)
    if recipe.status == "template":
        message = f"{recipe.name} is a template: {recipe.blocked_reason or 'no reason is given'}"
        raise Blocked("recipe.template", message, "Deal with that, then set `status: active`.")
    if (recipe.resources.gpus or 0) > 1:
        message = f"{path}: resources.gpus is {recipe.resources.gpus}, and a run can use one GPU at most"
        raise UsageError("config.invalid", message, "Set it to 1.")
    report = check_data(lab, recipe.data, recipe.gates, path, freeze=True)
    for split in report.splits.values():
        if other := set(split.scan.kinds) - {"chat"}:
            message = (
                f"{split.source} has {' and '.join(sorted(other))} rows, and SFT takes chats with an answer"
            )
            report.findings.append(Finding("data.wrong_kind", "error", message, "Name other data."))
    if any(finding.severity != "warning" for finding in report.findings):
        raise Blocked.by(report.findings)
    return CheckedRecipe(path, files.sha256_of(str(path)), recipe, report)


def plan_training(link: Link, checked: CheckedRecipe, health: PodHealth) -> Plan:
    recipe, pod = checked.recipe, link.pod
    # The eval split is sealed, so it does not travel.
    frozen = {
        name: split.frozen for name, split in checked.data.splits.items() if name != "eval" and split.frozen
    }
    answer = probe(link, _model_name(checked, local=pod.address is None), recipe.train.max_length, frozen)
    gpus = placement.gpus_to_use(recipe, health)
    problems = problems_of(answer, pod.name)
    if gpus and answer["cuda"] and not answer["cuda"]["devices"]:
        problems.append(
            placement.no_cuda(pod.name, f"has torch {answer['libraries']['torch']}, which sees none")
        )
    if problems:
        unknown_model = all(problem.code == "model.unknown" for problem in problems)
        raise (UsageError if unknown_model else Blocked).by(problems)
    inputs = Inputs(
        recipe=recipe.model_dump(),
        recipe_sha256=checked.sha256,
        data={
            name: DataFile(sha256=split.sha256, rows=split.scan.rows)
            for name, split in checked.data.splits.items()
        },
        base_model=answer["model"],
        pod=pod.name,
        workspace=pod.workspace,
        python=answer["python"],
        libraries=answer["libraries"],
        bundle=trainer_bundle().sha256,
        gpus=gpus,
        device="cuda" if gpus else "cpu",
        dtype="bfloat16" if gpus and answer["cuda"]["bf16"] else "float32",
        allowed=link.site["policy"]["allow"],
    )
    sources = {name: str(split.source) for name, split in checked.data.splits.items()}
    return Plan(
        title=f"Train {recipe.name} on {pod.name}",
        choices=["approve"],
        inputs=inputs.model_dump(),
        context={
            "recipe_file": str(checked.path),
            "data_files": sources,
            "dataset": checked.data.dataset,
            "git": git_state(checked.path.parent),
        },
        uses={pod.name: [answer["model"]["name"]] if answer["model"]["digest"] else []},
        sections=[
            _summary(recipe, inputs, health),
            _data_table(checked, answer["tokens"]),
            *sample_section(answer["sample"]),
        ],
        findings=[
            *checked.data.findings,
            *(finding for finding in health.findings if finding.code != "pod.idle"),
        ],
    )


def _model_name(checked: CheckedRecipe, local: bool) -> str:
    """On a local pod a folder may be relative to the recipe, like any other path in it."""
    name = checked.recipe.base_model
    folder = resolve(name, checked.path)
    return str(folder) if local and (name.startswith((".", "~")) or folder.is_dir()) else name


def _summary(recipe: Recipe, inputs: Inputs, health: PodHealth) -> Section:
    train, adapter, model, pod = recipe.train, recipe.adapter, inputs.base_model, health.pod
    a_pass = math.ceil(inputs.data["train"].rows / train.batch_size)
    steps = train.max_steps or math.ceil(train.epochs * a_pass)
    gpu_names = {gpu["name"] for gpu in health.gpus}
    device = f"1 GPU ({', '.join(sorted(gpu_names))})" if inputs.gpus else "CPU"
    price = f", {pod.price_per_hour:g} an hour" if pod.price_per_hour else ""
    method = f"LoRA rank {adapter.rank}, alpha {adapter.alpha:g}" if adapter else "all weights"
    return facts(
        "",
        {
            "Model": f"{model['name']} at {(model['revision'] or model['digest'] or '')[:10]}",
            "Method": f"SFT, {method}, seed {recipe.seed}",
            "Steps": f"{steps:,} ({steps / a_pass:.1f} epochs), {count(train.batch_size, 'row')} each, "
            f"learning rate {train.learning_rate:g}",
            "Pod": f"{pod.name} ({pod.place}): {device}, {inputs.dtype}{price}",
            "Venv": pod.venv,
            "Libraries": ", ".join(
                f"{name} {inputs.libraries[name]}" for name in ("torch", "transformers", "trl")
            ),
            "Writes": f"a new folder in {pod.own('runs')}; nothing is replaced or deleted",
        },
    )


def _data_table(checked: CheckedRecipe, tokens: dict[str, Any]) -> Section:
    rows = [
        [
            name,
            split.source.name,
            f"{split.scan.rows:,}",
            f"{tokens[name]['trained']:,}" if name in tokens else "sealed",
        ]
        for name, split in checked.data.splits.items()
    ]
    return Section(
        heading=checked.data.dataset or "", columns=["Data", "File", "Rows", "Answer tokens"], rows=rows
    )
