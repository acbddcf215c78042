"""Give an interrupted training another attempt, under the approval that it has."""

from collections.abc import Sequence
from pathlib import Path

from podgate.agent import files, jobs, run_folder, seals
from podgate.agent.findings import Finding, examples, faults
from podgate.errors import Blocked, PodLost, UsageError
from podgate.fleet.health import examine
from podgate.fleet.lab import Lab
from podgate.fleet.managed import trainer_venv
from podgate.ledger.attempts import Attempt, Ending
from podgate.ledger.plan import differences
from podgate.ledger.runs import CLOSED, Run
from podgate.recipes.recipe import FROM_STAGE
from podgate.training import endings, placement
from podgate.training.ancestry import HASH_SECONDS
from podgate.training.approved import Training
from podgate.training.checking import check_recipe, for_stage
from podgate.training.keeping import archived_checkpoints
from podgate.training.launching import job_folder, pod_of
from podgate.training.manifest import Setup, setup_of
from podgate.training.probe import extras_for, probe
from podgate.training.surveying import bare_setup, note_probe

UNWATCHED = "run.unwatched"
AFRESH = "Start a new run."


def training_of(lab: Lab, run: Run) -> Training:
    """From here on the lab allows the findings that the run was approved with."""
    if not (training := Training.of_run(lab.ledger, run.id)):
        raise Blocked("resume.refused", f"{run.id} is not a training that was approved", AFRESH)
    if run.status in CLOSED:
        fix = (
            f"A new run with `--set resume_from={run.id}` goes on from its checkpoint, under a new approval."
        )
        raise Blocked(
            "resume.refused", f"{run.id} is {run.status}", fix if run.status == "cancelled" else AFRESH
        )
    lab.fleet = lab.fleet.allowing(training.inputs.allowed)
    return training


def require_same_recipe(
    lab: Lab, training: Training, path: Path, overrides: Sequence[str], cwd: Path
) -> None:
    earlier = training.context.overrides
    checked = check_recipe(lab, path, [*earlier, *overrides], cwd)
    now = {
        key: {
            **stage.recipe.model_dump(),
            "data": {n: s.sha256 for n, s in stage.data.splits.items()} if stage.data else {},
        }
        for key, stage in checked.stages.items()
    }
    then = {
        key: {**stage.recipe.model_dump(), "data": {name: file.sha256 for name, file in stage.data.items()}}
        for key, stage in training.stages.items()
    }
    if changed := differences(then, now):
        message = f"The recipe or its data differ from the manifest of {training.id}: {', '.join(changed)}"
        fix = f"`podgate train --resume {training.id}`, with no recipe, goes on with the frozen ones."
        raise Blocked("resume.differs", message, fix)


def resume(lab: Lab, training: Training, onto: str | None) -> list[Finding]:
    """Add an attempt for each stage that has stopped. The flow carries them out. Returns warnings."""
    latest = [tried[-1] for tried in lab.ledger.attempts.of_run(training.id).values()]
    stopped = [attempt for attempt in latest if _has_stopped(lab, training, attempt, onto)]
    following, refusals = [], []
    for attempt in stopped:
        try:
            following.append(_next_attempt(lab, training, attempt, onto or attempt.pod))
        except Blocked as refusal:
            refusals += for_stage(attempt.stage, refusal.findings)
    if refusals and not following:
        raise Blocked.by(refusals)
    for attempt in following:
        lab.ledger.attempts.add(attempt)
    lab.ledger.runs.update(training.id, "running", [])
    return [Finding(f.code, "warning", f.message, f.fix, f.pod) for f in refusals]


def _has_stopped(lab: Lab, training: Training, attempt: Attempt, onto: str | None) -> bool:
    """Only its own pod can say that a job is dead, and an attempt that is alive is left to go on."""
    if attempt.ending:
        return attempt.ending.status == "failed"
    pod, folder = attempt.pod, job_folder(training.folder(attempt), attempt.number)
    try:
        link = lab.link(pod_of(lab, setup_of(attempt)))
        status = link.remote(jobs.status)(folder, endings.READ)
    except (PodLost, UsageError) as lost:
        if onto in (None, pod):
            raise
        message = f"{pod} cannot be asked whether the run is still training there"
        if UNWATCHED not in lab.fleet.policy.allow:
            fix = f"Make sure that the pod is off, then add --allow {UNWATCHED}."
            raise Blocked.by([*lost.findings, Finding(UNWATCHED, "unknown", message, fix, pod)]) from None
        given_up = Finding(UNWATCHED, "error", f"{message}, and was given up", "", pod)
        lab.ledger.attempts.end(attempt, Ending(status="failed", findings=[given_up]))
        lab.ledger.runs.add_note(training.id, f"{given_up.message} (--allow {UNWATCHED}).", "podgate")
        lab.ledger.runs.drop_jobs(pod, training.id)
        return True
    if status["state"] == "absent" and onto not in (None, pod):
        status = link.remote(jobs.cancel)(folder)
    if status["state"] in ("absent", "running"):
        return False
    lab.ledger.attempts.spent(attempt, status["seconds"])
    ending = endings.ending_of(link, training, attempt, status)
    lab.ledger.attempts.end(attempt, ending)
    return ending.status == "failed"


def _next_attempt(lab: Lab, training: Training, attempt: Attempt, pod: str) -> Attempt:
    key, setup = attempt.stage, setup_of(attempt)
    if pod == setup.pod and lab.ledger.rentals.of_run(training.id):
        return _on_a_new_rental(training, attempt)
    if pod != setup.pod:
        setup = _setup_elsewhere(lab, training, attempt, pod)
    link, following = lab.link(pod_of(lab, setup)), attempt.model_copy(update={"setup": setup.model_dump()})
    folder = training.folder(following)
    if any(
        "managed" in venv for venv in setup.venvs.values()
    ):  # The pod may have come back with an empty disk.
        trainer_venv(lab, link.pod, extras_for(stage.recipe for stage in training.stages.values()))
    if link.remote(files.read_json)(f"{folder}/{run_folder.MANIFEST}") not in (None, attempt.manifest):
        message = f"{folder}/{run_folder.MANIFEST} is not the manifest that was approved"
        raise Blocked("resume.differs", message, AFRESH, pod)
    if (limit := training.limit(key, setup)) and limit[0] <= 0:
        fix = (
            f"A new run with higher limits and `--set resume_from={training.id}` goes on from its checkpoint."
        )
        raise Blocked(limit[1]["code"], f"It cannot go on: {limit[1]['message']}", fix)
    newest, passed_over = link.remote(seals.newest_whole, HASH_SECONDS)(
        f"{folder}/{run_folder.CHECKPOINTS}", attempt.manifest["fingerprint"]
    )
    # Where other stages are sealed, they are the checkpoint, and this one starts over.
    if not (
        newest
        or archived_checkpoints(lab.ledger, training.id, key)
        or training.stages[key].resume_from
        or any(map(training.result, training.stages))
    ):
        where = "" if pod == attempt.pod else ", and none in an archive"
        message = examples(f"{training.id} has no whole checkpoint on {pod}{where}", passed_over)
        raise Blocked("resume.no_checkpoint", message, AFRESH, pod)
    return following.following()


def _on_a_new_rental(training: Training, attempt: Attempt) -> Attempt:
    """The flow rents again, with what is left of the approved cost."""
    failure = next(iter(faults(attempt.ending.findings if attempt.ending else [])), None)
    if failure and failure.code.startswith("limit."):
        fix = (
            f"A new run with higher limits and `--set resume_from={training.id}` goes on from its checkpoint."
        )
        raise Blocked(failure.code, f"It cannot go on. {failure.message}", fix)
    return attempt.following()


def _setup_elsewhere(lab: Lab, training: Training, attempt: Attempt, pod: str) -> Setup:
    """Another pod will do if it has the libraries, the device and the model of the manifest."""
    before, keys = setup_of(attempt), training.cells[training.stages[attempt.stage].cell]
    recipes = [training.stages[key].recipe for key in keys[keys.index(attempt.stage) :]]
    if pod in training.inputs.pods:
        setup = training.inputs.pods[pod]
    elif before.peers:
        raise Blocked("resume.differs", "A run on several pods goes on only on those pods", AFRESH, pod)
    elif any(recipe.script for recipe in recipes):
        raise Blocked("resume.differs", f"The run's scripts were not approved on {pod}", AFRESH, pod)
    else:
        health = examine(lab, lab.fleet.pod(pod), "write")
        if found := placement.obstacles(recipes, health):
            raise Blocked.by(found)
        setup, pin = bare_setup(health), attempt.manifest["base_model"]
        registered = lab.ledger.checkpoints.find(pin["name"]) or pin["name"].startswith(FROM_STAGE)
        request = {
            "base_model": None if registered else pin["name"],
            "revision": pin["revision"],
            "chat": attempt.manifest.get("chat"),
            "max_length": 2,
        }
        extras = extras_for(stage.recipe for stage in training.stages.values())
        venv, managed = trainer_venv(lab, health.pod, extras)
        answer = probe(lab, lab.link(health.pod), venv, request, {})
        if found := faults(note_probe(setup, answer, recipes[0], managed)):
            raise Blocked.by(found)
        if not registered and answer["model"] != pin:
            raise Blocked(
                "resume.differs", f"{pin['name']} has other files on {pod}", "Choose another pod.", pod
            )
    for recipe in recipes:
        if listed := setup.unlike(before, recipe):
            fix = (
                "Put those back as the manifest has them, choose another pod with --pod, or start a new run."
            )
            raise Blocked("resume.differs", f"The pod differs from the manifest: {listed}", fix, pod)
    return setup
