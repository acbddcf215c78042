"""The tasks of an evaluation: choose a pod, put the sealed rows to each model there, and compare."""

import dataclasses
from typing import Any

from podgate.agent import command, files, jobs, run_folder
from podgate.agent.claims import Claim
from podgate.agent.environment import interpreter
from podgate.agent.findings import faults
from podgate.agent.watchdog import Watch
from podgate.errors import Blocked
from podgate.evaluation.comparison import compare
from podgate.evaluation.sitting import Sitting, sitting_for
from podgate.fleet.health import PodHealth
from podgate.fleet.jobs import Job
from podgate.fleet.managed import trainer_venv
from podgate.fleet.pods import Pod
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.evaluations import Evaluation
from podgate.recipes.recipe import Recipe, Resources
from podgate.report.document import Section
from podgate.tasks.active import ActiveRun
from podgate.tasks.keeping import bring
from podgate.tasks.pods import examine_pods
from podgate.tasks.step import step
from podgate.training import endings, launching, placement
from podgate.training.ancestry import weights_of
from podgate.training.metrics import needless
from podgate.training.probe import bundle_path, extras_for, send_bundle, send_data, trainer_bundle
from podgate.training.scripts import inspect_script
from podgate.training.surveying import model_name


@step("read the sealed set")
def find_sitting(run: ActiveRun, named: str, overrides: list[str]) -> Sitting:
    run.report("reading the sealed set")
    return sitting_for(run.lab, named, overrides)


@step("evaluate")
def evaluate(run: ActiveRun, sitting: Sitting, named_pod: str | None) -> Evaluation:
    lab = run.lab
    for stored in lab.ledger.evaluations.of(run_id=run.id):
        return stored
    health = _choose_pod(run, sitting, named_pod)
    pod, link, gpus = health.pod, lab.link(health.pod), placement.gpus_to_use([_on_one(sitting)], health)
    folder = pod.own("evaluations", run.id)
    # What was asked on an earlier pass stands, also if the champion has changed since.
    request = link.remote(files.read_json)(f"{folder}/{run_folder.EXAM}") or _request(run, sitting, pod, gpus)
    link.put_json(f"{folder}/{run_folder.EXAM}", request)

    def watch(status: jobs.Status) -> None:
        progress = endings.progress_of(status)
        role = f": the {list(request['subjects'])[int(progress.done)]}" if progress.total else ""
        run.report(progress.doing + role)

    is_quantized = any(subject["quantized"] for subject in request["subjects"].values())
    extras = extras_for([sitting.recipe]) | ({"bitsandbytes"} if is_quantized else set())
    job = _job(run, sitting, pod, folder, gpus, trainer_venv(link, extras, run.report_unless_cancelled)[0])
    status = run.job(pod, job, (endings.PROGRESS, endings.SUMMARY), watch)
    measured = link.remote(files.read_json, 600)(f"{folder}/{run_folder.MEASURED}")
    if measured is None and (failure := endings.failure_of(status, run.id, pod.name, resumable=False)):
        message = failure.message.replace("Training", "The evaluation", 1)
        endings.raise_for([dataclasses.replace(failure, message=message)])
    for row in (row for subject in measured["subjects"].values() for row in subject["rows"]):
        question = sitting.exam.questions[row["line"]]
        row.update(group=question.group, family=question.family)
    conditions = {"pod": pod.name, "device": request["device"], "dtype": measured["dtype"]}
    return lab.ledger.evaluations.add(
        Evaluation(
            run_id=run.id,
            track=sitting.recipe.name,
            exam=sitting.exam.identity,
            eval_sha256=sitting.exam.sha256,
            candidate=sitting.candidate and sitting.candidate.id,
            incumbent=request["subjects"].get("incumbent", {}).get("name"),
            base_model=sitting.base_model,
            conditions={**conditions, "bundle": trainer_bundle().sha256, "scorer": measured.get("scorer")},
            subjects=measured["subjects"],
        )
    )


def report_evaluation(run: ActiveRun, sitting: Sitting, evaluation: Evaluation) -> None:
    """An evaluation is done whatever its verdict, so what would block a promotion only warns here."""
    found = compare(run.lab.ledger, evaluation, sitting.exam, sitting.rules)
    run.result.update(found.data)
    run.sections += found.sections
    run.findings += [*found.warnings, *(dataclasses.replace(f, severity="warning") for f in found.objections)]
    if sitting.candidate is None:
        enough = list(needless(sitting.rules, evaluation.subjects["base"]))
        run.findings += enough
        run.result["training_needed"] = None if sitting.rules.target is None else not enough
    elif (
        found.data["verdict"] == "wins"
        and run.lab.ledger.champions.current(evaluation.track) != evaluation.candidate
    ):
        run.sections.append(
            Section(lines=[f"`podgate promote {sitting.candidate.id}` proposes it as champion."])
        )


def _on_one(sitting: Sitting) -> Recipe:
    """Evaluation takes one GPU at most, whatever the training took."""
    gpus = sitting.recipe.resources.gpus
    limits = sitting.recipe.limits.model_copy(update={"cost": None})
    return sitting.recipe.model_copy(update={"resources": Resources(gpus=gpus and 1), "limits": limits})


def _choose_pod(run: ActiveRun, sitting: Sitting, named: str | None) -> PodHealth:
    """The pod that trained the model, since it has the files. If that does not fit, any other."""
    fleet, recipes = run.lab.fleet, [_on_one(sitting)]
    begun = [pod for pod, folder in run.lab.ledger.runs.jobs(run.id) if "/evaluations/" in folder]
    home = sitting.candidate and sitting.candidate.manifest["pod"]
    if begun or (not named and home in fleet.pods):
        (health,) = examine_pods(run, [fleet.pod(begun[0] if begun else str(home))], "write")
        if begun or not placement.obstacles(recipes, health):
            return health
    examined = examine_pods(run, fleet.select(named.split(",") if named else None), "write")
    return placement.rank(run.lab, recipes, examined)[0].health


def _request(run: ActiveRun, sitting: Sitting, pod: Pod, gpus: int) -> dict[str, Any]:
    lab, candidate = run.lab, sitting.candidate
    today = {
        "name": model_name(sitting.base_model, sitting.recipe_file, pod),
        "revision": None,
        "digest": None,
    }
    models = {"base": sitting.base or today}
    if champion := lab.ledger.champions.current(sitting.recipe.name):
        models["incumbent"] = lab.ledger.checkpoints.get(champion)
    if candidate:
        models["candidate"] = candidate
        if champion == candidate.id:
            del models["incumbent"]
    return {
        "format": 1,
        "track": sitting.recipe.name,
        "device": "cuda" if gpus else "cpu",
        "data": send_data(lab.link(pod), sitting.exam.path, sitting.exam.sha256),
        "sha256": sitting.exam.sha256,
        "function": sitting.rules.function,
        "script": _scorer(run, sitting, pod),
        "max_new_tokens": sitting.recipe.train.max_new_tokens,
        "subjects": {
            role: {**_subject(run, model, pod), "chat": sitting.chat_of(model)}
            for role, model in models.items()
        },
    }


def _subject(run: ActiveRun, given: Checkpoint | dict[str, Any], pod: Pod) -> dict[str, Any]:
    if isinstance(given, dict):
        return {
            "name": given["name"],
            "base_model": given,
            "model": None,
            "adapter": None,
            "quantized": False,
        }
    model, adapter = weights_of(run.lab.ledger, given)
    return {
        "name": given.id,
        "base_model": adapter and adapter.manifest["base_model"],
        "model": model and bring(run, model, pod),
        "adapter": adapter and bring(run, adapter, pod),
        "quantized": bool(adapter and adapter.manifest["recipe"]["quantization"] == "4bit"),
    }


def _scorer(run: ActiveRun, sitting: Sitting, pod: Pod) -> dict[str, Any] | None:
    if not sitting.rules.script:
        return None
    script, findings = inspect_script(run.lab, pod, sitting.rules.script, sitting.recipe_file, [])
    if unsound := faults(findings):
        raise Blocked.by(unsound)
    if sitting.candidate:
        frozen = sitting.candidate.manifest["scorer"]
        if changed := {name for name, _ in command.code_of(script).items() ^ command.code_of(frozen).items()}:
            message = f"{', '.join(sorted(changed))} changed after {sitting.candidate.id} was trained"
            fix = f"Check out commit {frozen['commit']} for its scoring function."
            raise Blocked("command.modified", message, fix, pod.name)
    return script


def _job(run: ActiveRun, sitting: Sitting, pod: Pod, folder: str, gpus: int, venv: str) -> Job:
    limits = sitting.recipe.limits
    send_bundle(run.lab, run.lab.link(pod))
    argv = [interpreter(venv), "-I", "-u", bundle_path(pod, trainer_bundle().sha256), "evaluate", folder]
    claim = Claim(gpus=gpus, owner=run.id, since=run.lab.ledger.runs.get(run.id).created_at)
    watch = Watch(
        folder=folder,
        track=sitting.recipe.name,
        limit=None,
        seconds=0,
        stall_seconds=60 * limits.stall_minutes,
        min_free_bytes=0,
        mirror=None,
        command=None,
    )
    return Job(launching.job_folder(folder, 1), argv, claim, watch, venv)
