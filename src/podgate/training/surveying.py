"""Find out what a pod would really run a recipe with: interpreter, libraries, model and scripts."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from podgate.agent import files
from podgate.agent.environment import interpreter
from podgate.agent.findings import Finding, demote, faults
from podgate.agent.managed import Managed
from podgate.agent.messages import Pin, ProbeReport
from podgate.errors import Blocked, UsageError
from podgate.fleet.context import RunContext
from podgate.fleet.health import PodHealth
from podgate.fleet.lab import Lab
from podgate.fleet.managed import trainer_venv
from podgate.fleet.pods import Pod
from podgate.ledger.checkpoints import Checkpoint
from podgate.recipes.recipe import FROM_STAGE, Recipe
from podgate.report.document import count
from podgate.report.outcome import contained
from podgate.training import placement
from podgate.training.ancestry import pin_of, weights_of
from podgate.training.checking import Checked, CheckedStage
from podgate.training.judges import registered_judge
from podgate.training.keeping import bring
from podgate.training.manifest import Setup, Venv, shape_of
from podgate.training.probe import extras_for, probe
from podgate.training.scripts import inspect_script
from podgate.training.tokens import for_the_user, problems_of
from podgate.workspace.folder import resolve


@dataclass
class Survey:
    health: PodHealth
    setup: Setup
    venv: str  # The trainer's.
    managed: Managed | None
    models: dict[str, Pin | None] = field(default_factory=dict)  # By `base_model`.
    answers: dict[str, ProbeReport] = field(default_factory=dict)  # By shape.
    findings: list[Finding] = field(default_factory=list)


@contained
def survey(lab: RunContext, health: PodHealth, checked: Checked, again: bool) -> Survey:
    """Asked `again`, after the approval, the rows' hashes stand for them."""
    lab.report(f"checking the venv and the model on {health.pod.name}")
    setup = bare_setup(health)
    borrows = (
        any(recipe.command for recipe in checked.recipes) and not setup.venvs["command"]["python"]["version"]
    )
    builds = borrows or not all(recipe.command for recipe in checked.recipes)
    found = Survey(
        health, setup, *(trainer_venv(lab, health.pod, extras_for(checked.recipes)) if builds else ("", None))
    )
    if borrows and found.managed:  # A pod with no venv of the lab's runs scripts in podgate's.
        setup.venvs["command"] = {
            **_venv(found.venv, None, found.managed["packages"]),
            "managed": found.managed,
        }
    for stage in checked.stages.values():
        if stage.recipe.script:
            _inspect_script(lab, found, stage, checked.pipeline.path)
        scorer = stage.recipe.promotion and stage.recipe.promotion.script
        if scorer and scorer not in found.setup.scripts:
            found.setup.scripts[scorer], unsound = inspect_script(
                lab, health.pod, scorer, checked.pipeline.path, []
            )
            found.findings += unsound
        if not stage.recipe.command and shape_of(stage.recipe) not in found.answers:
            _probe(lab, found, stage, checked.pipeline.path, {} if again else stage.frozen)
    found.findings = list(dict.fromkeys(found.findings))
    if problems := faults(found.findings):
        is_recipes_fault = all(f.code == "model.unknown" or f.code.startswith("config.") for f in problems)
        raise (UsageError if is_recipes_fault else Blocked).by(problems)
    return found


def bare_setup(health: PodHealth) -> Setup:
    assert health.facts
    pod, venv = health.pod, health.facts.get("venv")
    libraries = {name: library["version"] for name, library in venv["libraries"].items()} if venv else {}
    gpus = [gpu["name"] for gpu in health.gpus]
    return Setup(
        pod=pod.name,
        workspace=pod.workspace,
        gpus=gpus,
        price_per_hour=pod.price_per_hour,
        venvs={"command": _venv(pod.venv, venv["python"] if venv else None, libraries)},
    )


def _venv(prefix: str, version: str | None, libraries: Mapping[str, str] | None) -> Venv:
    python = {"executable": interpreter(prefix), "prefix": prefix, "version": version}
    return cast(Venv, {"python": python, "libraries": libraries})


def note_probe(setup: Setup, answer: ProbeReport, recipe: Recipe, managed: Managed | None) -> list[Finding]:
    """Put the trainer's venv into the setup. Returns what is wrong with it."""
    problems = problems_of(answer, setup.pod)
    if answer["cuda"] and answer["cuda"]["devices"] < setup.gpus_for(recipe):
        sees = f"has torch {answer['libraries']['torch']}, which sees {answer['cuda']['devices'] or 'none'}"
        problems.append(placement.no_cuda(setup.pod, sees, setup.gpus_for(recipe)))
    if answer["cuda"] and not faults(problems):
        setup.venvs["trainer"] = {"python": answer["python"], "libraries": answer["libraries"]}
        if managed:
            setup.venvs["trainer"]["managed"] = managed
        setup.bf16, setup.optimizers = answer["cuda"]["bf16"], answer["optimizers"]
    return problems


def _probe(lab: RunContext, found: Survey, stage: CheckedStage, path: Path, rows: dict[str, Path]) -> None:
    assert stage.base_model
    pod, recipe = found.health.pod, stage.recipe
    base: str | None = model_name(stage.base_model, path, pod)
    pin: Pin | None = None
    if stage.base_model.startswith(FROM_STAGE):
        base, pin = None, Pin(name=stage.base_model, revision=None, digest=None)
        message = "A script makes the base model, so the rows cannot be tokenized, nor a step rehearsed, before it has run"
        found.findings.append(
            Finding("model.unchecked", "warning", message, "Name a like model as base_model.")
        )
    elif stage.start:
        base, pin = _registered_base(lab, stage.start, pod)
    reward, is_sound = recipe.reward, not faults(found.findings)
    judge, judge_pin = _judge(lab, reward.model, path, pod) if reward and reward.model else (None, None)
    request = {
        "base_model": base,
        "revision": pin and pin["revision"],
        "max_length": recipe.train.max_length,
        "recipe": recipe.model_dump(),
        "chat": stage.chat.model_dump(),
        "processes": recipe.resources.nodes * recipe.resources.processes_a_pod,
        "reward_model": judge,
        # A file that has failed its checks is not imported.
        "reward_script": found.setup.scripts[recipe.script] if recipe.script and is_sound else None,
    }
    found.answers[shape_of(recipe)] = answer = probe(lab, lab.link(pod), found.venv, request, rows)
    found.findings += [
        dataclasses.replace(f, message=f"{path}{f', stage {stage.name}' if stage.name else ''}: {f.message}")
        if f.code.startswith("config.")
        else f
        for f in for_the_user(lab, note_probe(found.setup, answer, recipe, found.managed), stage.data)
    ]
    found.findings += demote(_too_few_left(answer, recipe), lab.fleet.policy.allow)
    if reward and reward.model:
        found.models[reward.model] = judge_pin or answer["reward_model"]
    found.models[stage.base_model] = pin or answer["model"]
    if pod.trainer_venv and any(
        files.within(pod.trainer_venv, f) for f in found.health.site["policy"]["stale"]
    ):
        message = f"trainer_venv, {pod.trainer_venv}, is in a stale folder"
        found.findings.append(Finding("venv.stale", "error", message, "Name another.", pod.name))


def _too_few_left(answer: ProbeReport, recipe: Recipe) -> Iterator[Finding]:
    rows, least = answer.get("rows", {}).get("train"), recipe.gates.min_train
    if rows and rows["dropped"] and 0 < rows["kept"] < least:
        message = f"Without those that are too long, the train data has {count(rows['kept'], 'row')}, and needs {least:,}"
        yield Finding("data.too_few", "error", message, "Raise train.max_length, or lower gates.min_train.")


def _registered_base(run: RunContext, start: Checkpoint, pod: Pod) -> tuple[str, Pin]:
    """What to probe, and its pin."""
    model, adapter = weights_of(run.ledger, start)
    if model:
        return bring(run, model, pod), pin_of(model)
    pin = adapter.manifest["base_model"] if adapter else None
    if pin is None:
        message = f"{start.id} is neither a whole model nor an adapter with a known base"
        raise UsageError("model.unknown", message, "Name another base_model.")
    return pin["name"], pin


def _judge(run: RunContext, name: str, path: Path, pod: Pod) -> tuple[str | None, Pin | None]:
    """The reward model to probe, if it exists yet, and its pin, if that is not the probe's to give."""
    if name.startswith(FROM_STAGE):
        return None, Pin(name=name, revision=None, digest=None)
    if registered := registered_judge(run.ledger, name):
        return bring(run, registered, pod), pin_of(registered)
    return model_name(name, path, pod), None


def model_name(name: str, recipe_file: Path, pod: Pod) -> str:
    """On a local pod a folder may be relative to the recipe, like any other path in it."""
    folder = resolve(name, recipe_file)
    return str(folder) if pod.address is None and (name.startswith((".", "~")) or folder.is_dir()) else name


def _inspect_script(lab: Lab, found: Survey, stage: CheckedStage, recipe_file: Path) -> None:
    assert stage.recipe.script
    pod, given = found.health.pod, stage.recipe.command
    words = [*given.texts(), *stage.cell.values.values()] if given else []
    found.setup.scripts[stage.recipe.script], problems = inspect_script(
        lab,
        pod,
        stage.recipe.script,
        recipe_file,
        words,
        found.setup.venvs["command"]["python"]["prefix"] if given else None,
    )
    found.findings += problems
    if given and stage.base_model and not stage.base_model.startswith(FROM_STAGE):
        name = model_name(stage.base_model, recipe_file, pod)
        found.models.setdefault(stage.base_model, {"name": name, "revision": None, "digest": None})
