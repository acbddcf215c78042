"""Put the sealed rows to each model on a pod, and have them marked."""

import dataclasses

from podgate.agent import command, files, messages, run_folder
from podgate.agent.findings import faults
from podgate.errors import Blocked
from podgate.evaluation.comparison import compare
from podgate.evaluation.exam import Exam
from podgate.evaluation.sitting import Sitting
from podgate.fleet.context import RunContext
from podgate.fleet.health import PodHealth
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.evaluations import Evaluation, Subject
from podgate.report.outcome import Outcome
from podgate.training import placement
from podgate.training.ancestry import weights_of
from podgate.training.asking import answer_of, job_for
from podgate.training.keeping import bring
from podgate.training.metrics import needless
from podgate.training.probe import send_data, trainer_bundle
from podgate.training.scripts import inspect_script
from podgate.training.surveying import model_name


def begun_on(run: RunContext) -> list[Pod]:
    """The pod on which an earlier pass of the flow started it."""
    return [run.fleet.pod(pod) for pod, folder in run.ledger.runs.jobs(run.id) if "/evaluations/" in folder]


def trained_on(lab: Lab, sitting: Sitting) -> list[Pod]:
    return [
        pod
        for pod in lab.fleet.pods.values()
        if sitting.candidate and sitting.candidate.manifest["pod"] == pod.name
    ]


def measure(run: RunContext, health: PodHealth, sitting: Sitting, name: str | None = None) -> Evaluation:
    """`name` is the run that it is stored under, if not this one."""
    pod, link, gpus = health.pod, run.link(health.pod), placement.gpus_to_use([sitting.on_one_gpu], health)
    folder = pod.own("evaluations", name or run.id)
    # What was asked on an earlier pass stands, also if the champion has changed since.
    request: messages.EvaluationRequest | None = link.remote(files.read_json)(f"{folder}/{run_folder.EXAM}")
    request = request or _request(run, sitting, pod, gpus)
    link.put_json(f"{folder}/{run_folder.EXAM}", request)
    roles, subjects = list(request["subjects"]), request["subjects"].values()
    job = job_for(run, pod, ("evaluate", folder), sitting.recipe, gpus, subjects)
    measured = answer_of(run, pod, job, f"{folder}/{run_folder.MEASURED}", "The evaluation", roles)
    conditions = {"pod": pod.name, "device": request["device"], "dtype": measured["dtype"]}
    return Evaluation(
        run_id=name or run.id,
        track=sitting.recipe.name,
        exam=sitting.exam.identity,
        eval_sha256=sitting.exam.sha256,
        candidate=sitting.candidate and sitting.candidate.id,
        incumbent=request["subjects"]["incumbent"]["name"] if "incumbent" in roles else None,
        base_model=sitting.base_model,
        conditions={**conditions, "bundle": trainer_bundle().sha256, "scorer": measured.get("scorer")},
        subjects={role: marks_of(one, sitting.exam) for role, one in measured["subjects"].items()},
    )


def marks_of(measured: messages.MeasuredSubject, exam: Exam) -> Subject:
    """The pod is not told of groups and families."""
    asked = [exam.questions[row["line"]] for row in measured["rows"]]
    rows = [
        {**row, "group": one.group, "family": one.family}
        for row, one in zip(measured["rows"], asked, strict=True)
    ]
    return Subject.model_validate({**measured, "rows": rows})


def report(lab: Lab, sitting: Sitting, evaluation: Evaluation) -> Outcome:
    """An evaluation is done whatever its verdict, so what would block a promotion only warns here."""
    found = compare(lab.ledger, evaluation, sitting.exam, sitting.rules)
    found.findings = [dataclasses.replace(finding, severity="warning") for finding in found.findings]
    if sitting.candidate is None:
        enough = list(needless(sitting.rules, evaluation.subjects["base"]))
        return found + Outcome(
            {"training_needed": None if sitting.rules.target is None else not enough}, findings=enough
        )
    if (
        found.data["verdict"] == "wins"
        and lab.ledger.champions.current(evaluation.track) != evaluation.candidate
    ):
        return found + Outcome.saying(f"`podgate promote {sitting.candidate.id}` proposes it as champion.")
    return found


def _request(run: RunContext, sitting: Sitting, pod: Pod, gpus: int) -> messages.EvaluationRequest:
    today = messages.Pin(
        name=model_name(sitting.base_model, sitting.recipe_file, pod), revision=None, digest=None
    )
    models, champion = {"base": sitting.base or today}, run.ledger.champions.current(sitting.recipe.name)
    if champion and not (sitting.candidate and sitting.candidate.id == champion):
        models["incumbent"] = run.ledger.checkpoints.get(champion)
    if sitting.candidate:
        models["candidate"] = sitting.candidate
    subjects: dict[str, messages.Subject] = {
        role: {**subject_of(run, model, pod), "chat": sitting.chat_of(model)}
        for role, model in models.items()
    }
    return {**exam_request(run, sitting, pod, gpus), "subjects": subjects}


def exam_request(run: RunContext, sitting: Sitting, pod: Pod, gpus: int) -> messages.EvaluationRequest:
    """With nobody to sit it yet."""
    return {
        "format": 1,
        "track": sitting.recipe.name,
        "device": "cuda" if gpus else "cpu",
        "data": send_data(run.link(pod), sitting.exam.path, sitting.exam.sha256),
        "sha256": sitting.exam.sha256,
        "function": sitting.rules.function,
        "script": _scorer(run, sitting, pod),
        "max_new_tokens": sitting.recipe.train.max_new_tokens,
        "subjects": {},
    }


def subject_of(run: RunContext, given: Checkpoint | messages.Pin, pod: Pod) -> messages.Subject:
    """A model as the trainer loads it. Its files are brought to the pod."""
    if not isinstance(given, Checkpoint):
        return messages.Subject(
            name=given["name"], base_model=given, model=None, adapter=None, quantized=False
        )
    model, adapter = weights_of(run.ledger, given)
    return {
        "name": given.id,
        "base_model": adapter.manifest["base_model"] if adapter else None,
        "model": bring(run, model, pod) if model else None,
        "adapter": bring(run, adapter, pod) if adapter else None,
        "quantized": bool(adapter and adapter.manifest["recipe"]["quantization"] == "4bit"),
        "chat": given.manifest.get("chat"),
    }


def _scorer(lab: Lab, sitting: Sitting, pod: Pod) -> command.Script | None:
    if not sitting.rules.script:
        return None
    script, findings = inspect_script(lab, pod, sitting.rules.script, sitting.recipe_file, [])
    if unsound := faults(findings):
        raise Blocked.by(unsound)
    if sitting.candidate:
        frozen = sitting.candidate.manifest["scorer"]
        assert frozen
        if changed := {name for name, _ in command.code_of(script).items() ^ command.code_of(frozen).items()}:
            message = f"{', '.join(sorted(changed))} changed after {sitting.candidate.id} was trained"
            fix = f"Check out commit {frozen['commit']} for its scoring function."
            raise Blocked("command.modified", message, fix, pod.name)
    return script
