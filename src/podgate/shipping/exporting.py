"""Convert a model on a pod, have the result proven there, and register it."""

import hashlib
import re
import shlex
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from podgate.agent import exports, files, run_folder, seals
from podgate.agent.findings import Finding, examples
from podgate.errors import Blocked, PodgateError, tolerated
from podgate.evaluation import evidence, measuring
from podgate.evaluation.sitting import Sitting, sitting_of
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Pod
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.ledger.manifest import Export as Exported
from podgate.ledger.runs import run_id
from podgate.recipes.promotion import Promotion, reaches
from podgate.recipes.recipe import Export
from podgate.report.document import Section, count, facts
from podgate.report.outcome import Outcome, contained
from podgate.shipping import pulling
from podgate.shipping.hosts import host_for, weights_for
from podgate.shipping.tools import llama_tools
from podgate.training import keeping
from podgate.training.ancestry import ancestors
from podgate.training.approved import Training
from podgate.training.asking import answer_of, job_for
from podgate.training.manifest import recipe_of
from podgate.training.metrics import means
from podgate.training.probe import send_data


@dataclass(frozen=True)
class Order:
    name: str  # Of the export, and of the run that it is registered under.
    model: Checkpoint
    wanted: Export
    pod: str  # If empty, where the model is.


def export(run: RunContext, order: Order) -> Outcome:
    """A failed proof leaves no files. One that could not be made leaves them, and is no pass."""
    warnings = []
    if not run.ledger.checkpoints.find(order.name):
        begun = [pod for pod, folder in run.ledger.runs.jobs(run.id) if f"/exports/{order.name}/" in folder]
        health, gpus = host_for(run, order.model, begun[0] if begun else order.pod)
        warnings = _make(run, order, health.pod, gpus)
    return report(run.ledger.checkpoints.get(order.name)) + Outcome(findings=warnings)


def deliver(run: RunContext, name: str, folder: Path | None) -> Outcome:
    """Move an export to a folder on this machine, and say how it is used."""
    made = run.ledger.checkpoints.get(name)
    if folder is None:
        lines = [f"It is on {place}. `podgate pull {name} DIR` brings it here." for place in made.held("pod")]
        return Outcome.saying(*lines, *how_to_run(made, Path("DIR")))
    pulling.pull(run, made, folder)
    here = Place(kind="pod", name=run.fleet.here().name, path=str(folder))
    for place in (place for place in made.held("pod") if place != here):
        run.ledger.checkpoints.set_place(name, place.model_copy(update={"gone": "moved"}))
        with tolerated(f"remove {place}"):
            run.link(run.fleet.pod(place.name)).remote(run_folder.remove_copy, 600)(place.path)
    run.ledger.checkpoints.set_place(name, here)
    data = {"dir": str(folder), "files": [str(folder / file) for file in made.files]}
    return Outcome(data) + Outcome.saying(f"It is in {folder}.", *how_to_run(made, folder))


@contained
def export_result(run: RunContext, cell: str, training: Training) -> Outcome:
    """A recipe's last stage. It is a run of its own in the ledger, and is archived as the model is."""
    key = training.cells[cell][-1]
    result, wanted, to = training.result(key), training.stages[key].recipe.export, training.destination(key)
    if not (result and wanted):
        return Outcome()
    own, attempt = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{run.id} {result.id}")), training.latest(key)
    name, pod = run_id("convert", own), attempt.pod if attempt else next(iter(training.setups))
    run.ledger.runs.update(run.ledger.runs.begin("convert", result.id, own).id, "failed")  # Until it is made.
    outcome = export(run, Order(name, weights_for(run.ledger, result.id), wanted, pod))
    made = run.ledger.checkpoints.get(name)
    if to and not made.held("archive"):
        path = keeping.bring(run, made, run.fleet.pod(pod))
        place = keeping.keep(run, run.fleet.pod(pod), path, made.files, to, f"{made.track}/{name}", name)
        run.ledger.checkpoints.set_place(name, place)
    run.ledger.runs.update(name, "done" if outcome.verdict == "done" else "failed", outcome.findings)
    outcome.data = {"exports": {result.id: outcome.data}}
    return outcome + Outcome.saying(f"`podgate pull {name} DIR` brings it here.")


def how_to_run(made: Checkpoint, folder: Path) -> Iterator[str]:
    name = name_of(made)
    if exports.MODELFILE in made.files:
        yield f"ollama create {name} -f {shlex.quote(str(folder / exports.MODELFILE))}"
        yield f"ollama run {name}"
    elif made.kind == "files":
        yield from (
            f"llama-server -m {shlex.quote(str(folder / file))}"
            for file in made.files
            if file.endswith(".gguf")
        )


def name_of(model: Checkpoint) -> str:
    """As Ollama takes one."""
    return re.sub(r"[^a-z0-9._-]", "-", model.track.lower())


def _make(run: RunContext, order: Order, pod: Pod, gpus: int) -> list[Finding]:
    link, folder, model = run.link(pod), pod.own("exports", order.name), order.model
    sitting = _sitting(run, order)
    request: exports.Request | None = link.remote(files.read_json)(f"{folder}/{exports.REQUEST}")
    request = request or _request(run, order, pod, gpus, sitting)
    link.put_json(f"{folder}/{exports.REQUEST}", request)
    job = job_for(run, pod, ("export", folder), recipe_of(model.manifest), gpus, [request["subject"]])
    answer: exports.Report = answer_of(run, pod, job, f"{folder}/{exports.REPORT}", "The export")
    if (proof := answer["proof"])["verdict"] == "fail":
        message = examples(
            f"It does not answer as {model.id} does, and is not kept: {proof['why']}", _differences(proof)
        )
        raise PodgateError(
            "export.differs", message, "Try another format. `--as merged` changes the least.", pod.name
        )
    scores = {
        role: means(measuring.marks_of(measured, sitting.exam).rows)
        for role, measured in answer["scores"].items()
        if sitting
    }
    seal = link.remote(seals.read)(path := f"{folder}/{exports.OUTPUT}")
    if seal is None:
        raise PodgateError("model.missing", f"{path} is gone", "Export it again.", pod.name)
    told = Exported(to=order.wanted.format, quant=request["quant"], proof=proof, scores=scores)
    run.ledger.checkpoints.register(
        Checkpoint(
            id=order.name,
            run_id=order.name,
            stage="export",
            track=model.track,
            parent=model.id,
            dataset=model.dataset,
            manifest={**model.manifest, "export": told},
            places=[Place(kind="pod", name=pod.name, path=path)],
            kind=seal["kind"],
            fingerprint=seal["fingerprint"],
            files=seal["files"],
            tensors=seal["tensors"],
        )
    )
    return [
        Finding(one["code"], "warning", one["message"], one["fix"], pod.name) for one in answer["warnings"]
    ]


def _sitting(run: RunContext, order: Order) -> Sitting | None:
    """The sealed set, if there is one and the export is quantized."""
    is_sealed = any("eval" in one.manifest["data"] for one in ancestors(run.ledger, order.model))
    is_quantized = order.wanted.quant not in (None, *exports.UNQUANTIZED)
    return sitting_of(run, order.model) if is_sealed and is_quantized else None


def _request(run: RunContext, order: Order, pod: Pod, gpus: int, sitting: Sitting | None) -> exports.Request:
    model, to = order.model, order.wanted.format
    frozen = {
        file: split if one.id == model.id else f"{one.id} {split}"
        for one in ancestors(run.ledger, model)
        for split in ("dev", "train")
        if split in one.manifest["data"] and (file := evidence.frozen_file(run, one, split)).exists()
    }
    if not frozen:
        message = f"None of the rows that {model.id} was trained on are here, and the proof needs its prompts"
        raise Blocked(
            "export.unproven", message, "Restore .podgate/data from a backup, or give the recipe `data`."
        )
    return exports.Request(
        format=1,
        track=model.track,
        device="cuda" if gpus else "cpu",
        subject=measuring.subject_of(run, model, pod),
        to=to,
        quant=None if to == "merged" else order.wanted.quant or exports.UNQUANTIZED[0],
        name=name_of(model),
        max_length=recipe_of(model.manifest).train.max_length,
        rows=[(called, send_data(run.link(pod), file, file.stem)) for file, called in frozen.items()],
        exam=measuring.exam_request(run, sitting, pod, gpus) if sitting else None,
        tools=None if to == "merged" else llama_tools(run, pod, to),
        fingerprint=hashlib.sha256(order.name.encode()).hexdigest(),
    )


def report(made: Checkpoint) -> Outcome:
    told, rules = made.manifest["export"], recipe_of(made.manifest).promotion or Promotion()
    proof, scores = told["proof"], told["scores"]
    agreement = {"prompts": proof["prompts"], "same": proof["same"]}
    outcome = Outcome(
        {"export": made.id, "model": made.parent, "files": list(made.files), "agreement": agreement, **told}
    )
    shown = {
        "Of": made.parent,
        "As": " ".join(filter(None, [told["to"], told["quant"]])),
        "Files": ", ".join(made.files),
    }
    if proof["verdict"] == "pass":
        shown["Proof"] = f"in {proof['runtime']}: the same prompt tokens, and it stops where it should"
        shown["Answers"] = (
            f"{proof['same']} of {count(proof['prompts'], 'greedy answer')} are the trained model's"
        )
    else:
        message = f"The files are made, and NOT PROVEN to answer as trained: {proof['why']}"
        outcome.findings.append(
            Finding("export.unproven", "unknown", message, "Mend that, and export it again.")
        )
    outcome.sections.append(facts(made.id, shown))
    if differing := _differences(proof):
        outcome.sections.append(Section(lines=examples("Where they differ", differing, 5).split("\n")))
    if scores:
        metrics = [
            name
            for name in scores["export"]
            if name in scores["original"] and name in _telling(rules, scores)
        ]
        rows = [[name, *(f"{scores[role][name]:.3f}" for role in ("original", "export"))] for name in metrics]
        outcome.sections.append(Section("On the sealed set", [], ["Metric", "Original", "Export"], rows))
        for metric, floor in (rules.floors or {}).items():
            if metric in scores["export"] and not reaches(metric, scores["export"][metric], floor):
                message = f"The export's {metric} is {scores['export'][metric]:.3f}, and the track's floor is {floor:g}"
                outcome.findings.append(
                    Finding("export.floor", "warning", message, "Take a larger --quant, such as Q8_0.")
                )
    return outcome.judged()


def _telling(rules: Promotion, scores: dict[str, dict[str, float]]) -> set[str | None]:
    """Figures by class only where a rule names them."""
    overall = {name for name in scores["export"] if not name.startswith(("precision_", "recall_"))}
    return {*overall, rules.metric, *(rules.floors or {})}


def _differences(proof: exports.Proof) -> list[str]:
    return [
        f"{one['row']}: the {one['what']}, at token {one['at']}, has {one['got']!r} for {one['expected']!r}"
        + " (a near tie)" * one["near_tie"]
        for one in sorted(proof["differences"], key=lambda one: (one["what"] == "answer", one["near_tie"]))
    ]
