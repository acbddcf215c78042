"""Keep a training's rented pods up while it has work for them, and give them back."""

import posixpath
import uuid
from pathlib import Path

from podgate.agent import command, jobs, run_folder, seals
from podgate.agent.findings import Finding, faults
from podgate.errors import Blocked, PodgateError
from podgate.evaluation import measuring
from podgate.evaluation.sitting import sitting_of
from podgate.fleet.context import RunContext
from podgate.fleet.health import PodHealth, examine
from podgate.fleet.jobs import look_at
from podgate.fleet.lab import Lab
from podgate.fleet.rented import look
from podgate.ledger.attempts import Attempt, Ending
from podgate.ledger.gates import Operation
from podgate.ledger.rentals import Rental
from podgate.ledger.runs import run_id
from podgate.providers.base import OfferGone
from podgate.recipes.pipeline import Cell, Pipeline
from podgate.rentals import machines, releasing, renting
from podgate.report.outcome import Outcome, contained
from podgate.training import cells
from podgate.training.ancestry import HASH_SECONDS, weights_of
from podgate.training.approved import Training
from podgate.training.attempts import archive_checkpoint
from podgate.training.checking import Checked, CheckedStage
from podgate.training.launching import job_folder
from podgate.training.surveying import survey
from podgate.training.templates import Chat

INTERRUPTED = ("pod.gone", "pod.stopped")
# A stopped spot pod may have finished, so it gets this long to start again before it is taken for outbid.
OUTBID_SECONDS = 120


def pods_needed(training: Training | None, lease: Operation) -> list[str]:
    """Those that a cell still has work for."""
    if training is None:
        return renting.Inputs.model_validate(lease.plan.inputs).pods
    needed = set[str]()
    for keys in training.cells.values():
        attempt, last = (
            next(filter(None, map(training.latest, reversed(keys))), None),
            training.result(keys[-1]),
        )
        has_failed = (
            attempt and attempt.ending and attempt.ending.status == "failed" and not _is_owed(attempt, lease)
        )
        if not has_failed and (last is None or last.status == "sealed"):
            needed |= {attempt.pod} if attempt else set(training.setups)
    return sorted(needed)


def try_again(lab: Lab, training: Training, lease: Operation) -> None:
    for attempt in filter(None, map(training.latest, training.stages)):
        if _is_owed(attempt, lease):
            lab.ledger.attempts.add(attempt.following())


def hold(run: RunContext, name: str, lease: Operation) -> PodHealth:
    """Rent the pod, or start it again. One that was outbid is replaced."""
    rental = run.ledger.rentals.holding(name)
    if rental and rental.is_ready and look(run, rental).state == "stopped":
        try:
            machines.start(run, rental, OUTBID_SECONDS if rental.terms.spot else None)
            _end_lost_attempts(run, rental)
        except (machines.BadBoot, OfferGone):
            if not rental.terms.spot:
                raise
            machines.terminate(run, rental, "it was outbid")
    return renting.acquire(run, name, lease)


def settle_in(run: RunContext, health: PodHealth, training: Training) -> None:
    """A machine that takes another's place must have the same libraries and scripts. Its paths and price are its own."""
    name = health.pod.name
    if sum(one.pod == name and one.is_ready for one in run.ledger.rentals.of_run(run.id)) > 1:
        found, before = (
            survey(run, health, _as_checked(run, training), again=True),
            training.inputs.pods[name],
        )
        if isinstance(found, Outcome):
            raise found.as_error()
        code = [
            {key: command.code_of(script) for key, script in one.scripts.items()}
            for one in (before, found.setup)
        ]
        unlike = [found.setup.unlike(before, stage.recipe) for stage in training.stages.values()]
        if listed := next(filter(None, unlike), "its scripts have changed" * (code[0] != code[1])):
            raise Blocked(
                "resume.differs", f"The new pod differs from the manifest: {listed}", "Start a new run.", name
            )
        training.setups[name], begun = found.setup, run.ledger.runs.jobs(run.id)
        for attempt in run.ledger.attempts.unended_on(name):
            if (name, job_folder(training.folder(attempt), attempt.number)) not in begun:
                run.ledger.attempts.move(attempt, found.setup.model_dump())


def can_go_on(outcome: Outcome, lease: Operation) -> bool:
    """After a stop, the pod is started again to see how far it came. Only spot is approved to rent anew."""
    codes = {finding.code for finding in faults(outcome.findings)}
    is_spot = renting.Inputs.model_validate(lease.plan.inputs).terms.spot
    return bool(codes & set(INTERRUPTED)) if is_spot else outcome.verdict == "lost" and "pod.stopped" in codes


def evaluate(run: RunContext, training: Training) -> Outcome:
    """Each cell's last model that has a sealed set, as an `eval` run of its own. A failure here only warns."""
    outcome, pods = Outcome(), [pod for pod in run.fleet.select(None) if pod.name in training.setups]
    for keys in training.cells.values() if pods else ():
        model = training.result(keys[-1])
        if not (
            model
            and not model.is_reward_model
            and any("eval" in training.stages[key].data for key in keys)
            and any(weights_of(run.ledger, model))
        ):
            continue
        own = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{run.id} {model.id}"))
        try:
            sitting, name = sitting_of(run, model), run_id("eval", own)
            if not (stored := run.ledger.evaluations.of(run_id=name)):
                measured = measuring.measure(run, examine(run, pods[0], "write"), sitting, name)
                run.ledger.runs.update(run.ledger.runs.begin("eval", model.id, own).id, "done")
                stored = [run.ledger.evaluations.add(measured)]
            report = measuring.report(run, sitting, stored[0])
            outcome += Outcome({"evaluations": {model.id: report.data}}, report.sections, report.findings)
        except PodgateError as error:
            fix = f"`podgate eval {model.id}` measures it on another pod."
            outcome.findings.append(
                Finding("eval.skipped", "warning", f"{model.id} was not evaluated: {error}", fix)
            )
    return outcome


def due_back(lab: Lab, run: str) -> list[Rental]:
    """What must not outlast its run: a training's pods, and any machine that was never handed over."""
    return [
        one
        for one in lab.ledger.rentals.of_run(run)
        if one.state != "gone" and (one.terms.track or not one.is_ready)
    ]


@contained
def give_back(lab: Lab, rental: Rental, why: str = "its run has ended") -> Outcome:
    """Under the approval that rented it, whatever has become of its run."""
    with RunContext(lab, lab.ledger.runs.get(rental.run_id), winding_up=True) as run:
        rental = look(run, rental)
        if rental.is_doomed or not rental.is_ready or rental.state == "gone":
            machines.terminate(run, rental, rental.why or why)
            return Outcome()
        try:
            machines.start(run, rental)
            training = Training.of_run(run.ledger, run.id) if rental.terms.track else None
            _stop_jobs(run, rental)
            safe = _archive_training(run, training, rental.pod) if training else []
            pod = run.fleet.pod(rental.pod)
            safe += [posixpath.join(pod.project or pod.workspace, ".env")] if rental.terms.track else []
            plan = releasing.plan_release(run, rental.pod, releasing.Wish(safe=safe))
        except PodgateError as error:
            return releasing.keep(run, rental, error)
        receipt = f"{run.id}.files-{str(plan.inputs['leftovers'])[:8]}"
        return releasing.release(run, plan, rental.approved_by, receipt, why)


def _stop_jobs(run: RunContext, rental: Rental) -> None:
    link = run.link(run.fleet.pod(rental.pod))
    for pod, folder in run.ledger.runs.jobs(run.id) if rental.terms.track else ():
        if pod == rental.pod and "/attempts/" in folder:
            link.remote(jobs.cancel)(folder)


def _archive_training(run: RunContext, training: Training, pod: str) -> list[str]:
    """Its results, and the newest checkpoint of each stage that has none. Returns the folders of checkpoints."""
    folders = []
    for key, stage in training.stages.items():
        attempt, to = training.latest(key), training.destination(key)
        if attempt and to and attempt.pod == pod:
            folders.append(f"{training.folder(attempt)}/{run_folder.CHECKPOINTS}")
            if (result := training.result(key)) and result.held("pod"):
                cells.archive_result(run, training, key)
            elif newest := run.link(run.fleet.pod(pod)).remote(seals.newest_whole, HASH_SECONDS)(
                folders[-1], stage.fingerprint
            )[0]:
                archive_checkpoint(run, training, attempt, posixpath.basename(newest), to)
    return folders


def _end_lost_attempts(run: RunContext, rental: Rental) -> None:
    training, link = Training.of_run(run.ledger, run.id), run.link(run.fleet.pod(rental.pod))
    for attempt in run.ledger.attempts.unended_on(rental.pod):
        if (
            training
            and look_at(link, job_folder(training.folder(attempt), attempt.number))["state"] == "lost"
        ):
            fix = f"`podgate train --resume {run.id}` goes on from its checkpoint."
            stopped = Finding("pod.stopped", "error", "The pod was stopped while it trained", fix, rental.pod)
            run.ledger.attempts.end(attempt, Ending(status="failed", findings=[stopped]))


def _is_owed(attempt: Attempt, lease: Operation) -> bool:
    """With spot, the approval covers another attempt after each interruption."""
    is_spot = renting.Inputs.model_validate(lease.plan.inputs).terms.spot
    return bool(
        is_spot and attempt.ending and any(finding.code in INTERRUPTED for finding in attempt.ending.findings)
    )


def _as_checked(lab: Lab, training: Training) -> Checked:
    """The approved stages, as a survey takes them. The user's files may have moved on since."""
    stages = {}
    for key, stage in training.stages.items():
        first = training.stages[training.cells[stage.cell][0]]
        cell, start = (
            Cell(stage.cell, stage.condition, stage.values, []),
            lab.ledger.checkpoints.find(first.start or ""),
        )
        stages[key] = CheckedStage(
            cell, stage.stage, stage.recipe, None, stage.recipe.base_model, start, stage.chat or Chat()
        )
    path = Path(training.context.recipe_file)
    return Checked(
        Pipeline(path, training.inputs.recipe_sha256, training.inputs.track, [], False, [], []), stages, []
    )
