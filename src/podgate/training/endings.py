"""Read how an attempt stands and how it ended, and register what it made."""

import contextlib
import json

import humanize

from podgate.agent import files, jobs, run_folder
from podgate.agent.findings import Finding, faults
from podgate.errors import PodgateError, UsageError
from podgate.fleet.jobs import how_it_ended
from podgate.fleet.lab import Lab
from podgate.fleet.link import Link
from podgate.ledger.attempts import Attempt, Ending
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.ledger.ledger import Ledger
from podgate.ledger.runs import Progress
from podgate.report.outcome import Outcome
from podgate.training import placement
from podgate.training.approved import Training
from podgate.training.curves import collapse_in, loss_rating, reward_rating, telemetry
from podgate.training.launching import job_folder, pod_of, stage_folder
from podgate.training.losses import parse_losses
from podgate.training.manifest import recipe_of, setup_of

# From a job's folder.
READ = PROGRESS, SUMMARY = f"../../{run_folder.PROGRESS}", f"../../{run_folder.SUMMARY}"
LOG_BYTES = 20_000_000


def progress_of(status: jobs.Status) -> Progress:
    """A look at the dev rows or a checkpoint is a moment of the training, and no stage of its own."""
    told = status["files"].get(PROGRESS) or {}
    doing, step, steps = told.get("status", "starting"), told.get("step") or 0, told.get("max_steps") or None
    if doing == "downloading":
        doing += " the model, {} of {}".format(*map(humanize.naturalsize, told["download"]))
    elif doing in ("evaluating", "saving") and told.get("loss") is not None and step < (steps or 0):
        doing = f"training ({doing})"
    return Progress(
        doing=doing.replace("_", " "),
        done=step,
        total=steps,
        **{name: told.get(name) for name in ("loss", "tokens_a_second", "seconds_left")},
    )


def failure_of(status: jobs.Status, run_id: str, pod: str, resumable: bool) -> Finding | None:
    """A trainer that outlived its supervisor has no exit record, and may still have finished."""
    told, stop = status["files"].get(PROGRESS) or {}, status["stop"]
    if status["files"].get(SUMMARY) and not stop and status["exit_status"] in (0, None):
        return None
    if told.get("status") == run_folder.NO_CUDA:
        return placement.no_cuda(pod, "had none that torch could use at the launch")
    code, fix = (
        stop["code"] if stop else told.get("code") or "train.failed",
        f"`podgate logs {run_id}` shows the log.",
    )
    if resumable and told.get("checkpoint"):
        again = f"`podgate train --resume {run_id}`"
        if code.startswith("limit."):
            again = f"A new run with higher limits and `--set resume_from={run_id}`"
        fix += f" {again} goes on from {told['checkpoint']}."
    if stop:
        return Finding(code, "error", f"Training was stopped: {stop['message']}", fix, pod)
    return Finding(code, "error", f"Training failed: {told.get('error') or how_it_ended(status)}", fix, pod)


def outcome_of(findings: list[Finding]) -> Outcome:
    failures = faults(findings)
    refused = failures and failures[0].code == run_folder.NO_CUDA
    return Outcome(findings=findings, verdict="blocked" if refused else "failed" if failures else "done")


def ending_of(link: Link, training: Training, attempt: Attempt, status: jobs.Status) -> Ending:
    folder, is_script = training.folder(attempt), training.stages[attempt.stage].recipe.command is not None
    failure = failure_of(status, training.id, link.pod.name, resumable=not is_script)
    ending = Ending(status="failed" if failure else "done", findings=[failure] if failure else [])
    if failure and status["state"] == "lost":
        link.remote(run_folder.note)(folder, {"status": "failed", "error": how_it_ended(status)})
    if not failure:
        ending.summary = status["files"][SUMMARY].copy()
        ending.summary.pop("losses", None)
        ending.summary.pop("dev_losses", None)
    _read_losses(link, folder, attempt, ending)
    if ending.summary.get("wrote_nothing"):
        message = "The script wrote nothing to {output}, so only its log is sealed"
        ending.findings.append(Finding("command.no_output", "warning", message, "Pass it {output}."))
    return ending


def so_far(lab: Lab, attempt: Attempt) -> Ending:
    """The losses of an attempt that has no ending yet, or was cancelled, from its pod."""
    setup, ending = setup_of(attempt), Ending(status="failed")
    _read_losses(
        lab.link(pod_of(lab, setup)), stage_folder(setup, attempt.run_id, attempt.stage), attempt, ending
    )
    return ending


def _read_losses(link: Link, folder: str, attempt: Attempt, ending: Ending) -> None:
    """A script's are in its log."""
    if recipe_of(attempt.manifest).command is None:
        ending.losses, ending.dev_losses = losses_so_far(link, folder)
        return
    log, _ = link.remote(jobs.log)(job_folder(folder, attempt.number), LOG_BYTES)
    with contextlib.suppress(UsageError):
        logged = parse_losses(log)
        ending.losses = logged.train
        ending.findings += filter(None, [collapse_in(logged)])
        if logged.rewards:
            ending.summary["metrics"] = {"reward": logged.rewards}


def losses_so_far(link: Link, folder: str) -> tuple[list[float | None], list[tuple[int, float | None]]]:
    text = link.remote(files.read_text)(f"{folder}/{run_folder.LOSSES}") or ""
    steps = []
    for line in text.splitlines():
        with contextlib.suppress(ValueError):  # The last line of a killed trainer.
            steps.append(json.loads(line))
    return [s["loss"] for s in steps if "loss" in s], [
        (s["step"], s["eval_loss"]) for s in steps if "eval_loss" in s
    ]


def rating_of(ending: Ending) -> float | None:
    if any(finding.code in ("train.diverged", "loss.collapsed") for finding in ending.findings):
        return 0
    if rewards := [
        reward for reward in ending.summary.get("metrics", {}).get("reward", []) if reward is not None
    ]:
        return reward_rating(rewards)
    return loss_rating(ending.losses, [loss for _, loss in ending.dev_losses]) if ending.losses else None


def rating_of_model(ledger: Ledger, model: Checkpoint) -> float | None:
    ending = next((one.ending for one in reversed(ledger.attempts.of_stage(model.run_id, model.stage))), None)
    return rating_of(ending) if ending else None


def register(training: Training, attempt: Attempt, ending: Ending) -> Checkpoint:
    seal, parent = ending.summary["seal"], attempt.manifest["parent"]
    return training.ledger.checkpoints.register(
        Checkpoint(
            id=training.checkpoint_id(attempt.stage),
            run_id=training.id,
            stage=attempt.stage,
            track=attempt.track,
            parent=parent and parent["id"],
            dataset=attempt.manifest["dataset"],
            manifest=attempt.manifest,
            places=[Place(kind="pod", name=attempt.pod, path=str(ending.summary["adapter_dir"]))],
            kind=seal["kind"],
            fingerprint=seal["fingerprint"],
            files=seal["files"],
            tensors=seal["tensors"],
        )
    )


def send_telemetry(training: Training, attempt: Attempt, ending: Ending) -> list[Finding]:
    recipe = training.stages[attempt.stage].recipe
    if recipe.telemetry_sink:
        told = {**telemetry(recipe.method, ending.losses, rating_of(ending) or 0), "status": ending.status}
        try:
            files.write_json(str(training.local_path(recipe.telemetry_sink)), told)
        except (OSError, PodgateError) as error:
            message = f"The telemetry was not written: {error}"
            return [Finding("telemetry.failed", "warning", message, "Check the path.")]
    return []
