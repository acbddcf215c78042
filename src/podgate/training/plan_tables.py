"""A training plan, as the gate shows it."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import humanize

from podgate.agent import run_folder
from podgate.agent.findings import Finding
from podgate.ledger.ledger import Ledger
from podgate.ledger.plan import differences
from podgate.report.document import Section, count, facts, money
from podgate.training.checking import Checked
from podgate.training.estimates import Estimate
from podgate.training.manifest import Inputs, StagePlan, shape_of
from podgate.training.surveying import Survey
from podgate.training.tokens import sample_section, too_long_in_words

MOST_LINES = 12


def plan_sections(
    ledger: Ledger, checked: Checked, inputs: Inputs, surveys: Sequence[Survey], expected: Estimate | None
) -> list[Section]:
    first = next(iter(inputs.cells().values()))
    described = [
        facts(f"Stage {stage.stage}" if stage.stage else "", _stage(stage, surveys[0]))
        for stage in (inputs.stages[key] for key in first)
    ]
    shown = next((stage for stage in checked.stages.values() if not stage.recipe.command), None)
    return [
        *described,
        *_cells(inputs),
        facts("" if "" in inputs.stages else "All stages", _whole(checked, inputs, surveys)),
        *_rehearsal(inputs, expected),
        *_data(checked, surveys[0]),
        _since_last(ledger, inputs),
        *(sample_section(surveys[0].answers[shape_of(shown.recipe)]["sample"], shown.data) if shown else ()),
    ]


def substitutions(inputs: Inputs) -> Iterator[Finding]:
    """Where a pod cannot do as the recipe says."""
    for setup in inputs.pods.values():
        for recipe in (stage.recipe for stage in inputs.stages.values() if not stage.recipe.command):
            real = setup.environment(recipe)
            for key, asked in (("optimizer", recipe.train.optimizer), ("dtype", recipe.dtype)):
                if asked and asked != real.get(key):
                    message = f"{asked} cannot run here, so the run uses {real.get(key)}"
                    yield Finding(f"recipe.{key}", "warning", message, "", setup.pod)


def _stage(stage: StagePlan, survey: Survey) -> dict[str, object]:
    setup = survey.setup
    recipe, model, real = stage.recipe, stage.base_model, setup.environment(stage.recipe)
    if stage.sealed and not stage.cell:
        return {"Skipped": f"it is sealed as {stage.sealed}"}
    device = f"{count(real['gpus'], 'GPU')} ({', '.join(sorted(set(setup.gpus)))})" if real["gpus"] else "CPU"
    prune = {"Prune": "its output and checkpoints, once archived and followed" if recipe.prune else None}
    if recipe.command:
        script = real["script"]
        return {
            "Command": shlex.join([script["path"], *recipe.command.args]),
            "Commit": (script["commit"] or "none")[:10],
            "Variables": shlex.join(f"{name}={value}" for name, value in recipe.command.env.items()) or None,
            "Output": recipe.command.output,
            "Runs on": f"{device}, in {real['python']['prefix']}, seed {recipe.seed}",
            **prune,
        }
    assert model
    train, adapter, answer = recipe.train, recipe.adapter, survey.answers[shape_of(recipe)]
    weights = "all weights"
    if adapter:
        weights = f"{'rs' * adapter.rslora}{'DoRA' if adapter.dora else 'LoRA'} rank {adapter.rank}, alpha {adapter.alpha:g}"
        weights += " on a 4-bit base" * (recipe.quantization == "4bit")
        weights += ", then merged" * (recipe.merge or recipe.kind.scores)
    if peers := [peer.pod for peer in setup.peers_for(recipe)]:
        device += f" on each of {', '.join([setup.pod, *peers])}"
    if (processes := real["processes"] * real["nodes"]) > 1:
        device += f", {processes} processes by {recipe.resources.strategy}"
    reward = recipe.reward and (recipe.reward.function or recipe.reward.model or "the tool-call scorer")
    every = run_folder.every(train.save_steps, stage.steps)
    return {
        "Model": " at ".join(
            filter(None, [model["name"], (model["revision"] or model["digest"] or "")[:10]])
        ),
        "Template": None if recipe.method == "pretrain" else stage.chat and str(stage.chat),
        "Starts from": stage.resume_from or stage.start,
        "Method": f"{recipe.method.upper()}, {weights}, seed {recipe.seed}",
        "Trains": answer.get("adapted"),
        "Download": humanize.naturalsize(answer["download_bytes"]) if answer.get("download_bytes") else None,
        "Reward": f"{reward}, on samples of up to {train.max_new_tokens} tokens"
        if reward
        else "as logged in the data: an off-policy update" * (recipe.method == "ppo") or None,
        "Settings": ", ".join(f"{key}={value}" for key, value in train.settings.items()) or None,
        "Steps": f"{stage.steps:,} ({stage.steps / stage.steps_a_pass:.1f} epochs), "
        f"{count(train.batch_size, 'piece' if stage.pieces else 'row')} each, learning rate {train.learning_rate:g}",
        "Runs on": f"{device}, {real['dtype']}, in {real['python']['prefix']}"
        + ", which podgate built" * ("managed" in real),
        "Libraries": ", ".join(
            f"{name} {real['libraries'][name]}" for name in ("torch", "transformers", "trl")
        ),
        "Checkpoints": f"every {count(every, 'step') if every else '15 minutes'}; "
        f"all but the newest {train.save_total_limit} are pruned",
        **prune,
    }


def _cells(inputs: Inputs) -> list[Section]:
    rows = []
    for cell, keys in inputs.cells().items():
        stages = [inputs.stages[key] for key in keys]
        skipped = ", ".join(stage.stage or "all" for stage in stages if stage.sealed)
        rows.append([cell, stages[0].condition, str(stages[0].recipe.seed), skipped])
    heading = f"{count(len(rows), 'cell')}; the first is shown above"
    return (
        [Section(heading=heading, columns=["Cell", "Condition", "Seed", "Sealed"], rows=rows)]
        if rows[0][0]
        else []
    )


def _whole(checked: Checked, inputs: Inputs, surveys: Sequence[Survey]) -> dict[str, object]:
    recipe, pods = (
        checked.recipes[0],
        [survey.health.pod for survey in surveys if survey.setup.pod in inputs.pods],
    )
    limits = {
        "hours" + " a cell" * (len(inputs.cells()) > 1): recipe.limits.hours,
        "USD": recipe.limits.cost,
    }
    allowed = f", with {', '.join(inputs.allowed)} allowed" if inputs.allowed else ""
    checks = ["pod", *(["data"] if any(r.data for r in checked.recipes) else [])]
    checks += ["libraries", "model", "tokens"] * bool(surveys[0].answers)
    checks += ["script"] * bool(surveys[0].setup.scripts)
    return {
        "Pod" if len(pods) == 1 else "Pods, as they come free": ", ".join(
            f"{pod.name} ({pod.place}"
            + (f", {money(pod.price_per_hour)} an hour)" if pod.price_per_hour else ")")
            for pod in pods
        ),
        "Checked": ", ".join(checks) + allowed,
        "Switched off": ", ".join(checked.pipeline.off) or None,
        "Limits": ", ".join(f"{value:g} {name}" for name, value in limits.items() if value) or "none",
        "Then exports": recipe.export and " ".join(filter(None, [recipe.export.format, recipe.export.quant])),
        "Archive": recipe.archive,
        "Writes": f"a new folder in {pods[0].own('runs')}",
        "Mirror": recipe.output_dir,
    }


def _rehearsal(inputs: Inputs, expected: Estimate | None) -> list[Section]:
    if expected is None:
        due = any(not (stage.recipe.command or stage.sealed) for stage in inputs.stages.values())
        return [Section(lines=["Not rehearsed: memory, time, cost and disk are unknown."])] if due else []
    time = humanize.precisedelta(max(1, round(expected.seconds)), format="%0.0f")
    told = {
        "Trainable": f"{expected.trainable_parameters:,} of {expected.parameters:,} parameters",
        "Peak memory": f"{humanize.naturalsize(expected.peak_memory_bytes)}, measured",
        "To fit": "; ".join(expected.fitted) or None,
        "Time": f"about {time} of steps" + ("" if expected.complete else ", without the scripts"),
        "Cost": "unknown: the pod has no price_per_hour"
        if expected.cost is None
        else f"about {money(expected.cost)}",
        "Disk": f"about {humanize.naturalsize(expected.disk_bytes)}",
        "Shared prefixes": "; ".join(expected.sharing) or None,
    }
    return [facts("Rehearsal", told)]


def _data(checked: Checked, survey: Survey) -> list[Section]:
    rows = {}
    for stage in checked.stages.values():
        answer = None if stage.recipe.command else survey.answers[shape_of(stage.recipe)]
        tokens, counts = (answer["tokens"] or {}, answer.get("rows", {})) if answer else ({}, {})
        for name, split in stage.data.splits.items() if stage.data else ():
            trained = "sealed" if name == "eval" else f"{tokens[name]['trained']:,}" if name in tokens else ""
            source, used = (stage.data and stage.data.dataset) or split.label, f"{split.scan.rows:,}"
            if name in counts and (changed := too_long_in_words(counts[name])):
                used = f"{counts[name]['kept']:,} of " * bool(counts[name]["dropped"]) + f"{used} ({changed})"
            rows[name, split.sha256, used] = [name, source, used, trained]
    return (
        [Section(columns=["Data", "From", "Rows", "Answer tokens"], rows=list(rows.values()))] if rows else []
    )


def _since_last(ledger: Ledger, inputs: Inputs) -> Section:
    last = ledger.attempts.last_run_of(inputs.track)
    operation = ledger.gates.operation(last) if last else None
    if operation is None:
        return Section(lines=[f"This is the first run of {inputs.track}."])
    changes = differences(_outline(Inputs.model_validate(operation.plan.inputs)), _outline(inputs))
    lines = [f"{name}: {_brief(old)} → {_brief(new)}" for name, (old, new) in changes.items()]
    more = [f"and {len(lines) - MOST_LINES} more"] if len(lines) > MOST_LINES else []
    return Section(heading=f"Since {last}", lines=lines[:MOST_LINES] + more or ["Nothing differs."])


def _outline(inputs: Inputs) -> dict[str, object]:
    setup, outline = next(iter(inputs.pods.values())), {}
    for key, stage in inputs.stages.items():
        real = setup.environment(stage.recipe)
        outline[key] = {
            **stage.recipe.model_dump(),
            **stage.model_dump(include={"data", "base_model", "dataset", "chat"}),
            **{name: real.get(name) for name in ("libraries", "device", "dtype", "script")},
        }
    return {**outline, "pods": list(inputs.pods)}


def _brief(value: Any) -> str:
    text = "present" if isinstance(value, dict) else "none" if value is None else str(value)
    return text if len(text) < 40 else f"{text[:10]}…{text[-10:]}"
