"""Have the trainer work with trained models on a pod, as a job that writes its answer to a file."""

import dataclasses
import time
from collections.abc import Iterable, Sequence
from typing import Any

from podgate.agent import files, messages
from podgate.agent.claims import Claim
from podgate.agent.environment import interpreter
from podgate.agent.watchdog import Watch
from podgate.fleet.context import RunContext
from podgate.fleet.jobs import Job, patiently, start
from podgate.fleet.managed import trainer_venv
from podgate.fleet.pods import Pod
from podgate.recipes.recipe import Recipe
from podgate.training import endings, launching
from podgate.training.probe import extras_for, send_bundle


def job_for(
    run: RunContext,
    pod: Pod,
    words: tuple[str, str],
    recipe: Recipe,
    gpus: int,
    subjects: Iterable[messages.Subject],
) -> Job:
    """`words` are the trainer's command, and the folder that has its request."""
    extras = extras_for([recipe]) | {"bitsandbytes" for subject in subjects if subject["quantized"]}
    venv, _ = trainer_venv(run, pod, extras)
    watch = Watch(
        folder=words[1],
        track=recipe.name,
        limit=None,
        seconds=0,
        stall_seconds=60 * recipe.limits.stall_minutes,
        min_free_bytes=0,
        mirror=None,
        command=None,
    )
    argv = [interpreter(venv), "-I", "-u", send_bundle(run, run.link(pod)), *words]
    claim = Claim(gpus=gpus, owner=run.id, since=run.created_at)
    return Job(launching.job_folder(words[1], 1), argv, claim, watch, venv)


def answer_of(run: RunContext, pod: Pod, job: Job, answer: str, what: str, steps: Sequence[str] = ()) -> Any:
    """Wait for the job's turn and its end, and read the file `answer`. A failure is reported as one of `what`."""
    run.add_job(pod, job.folder)
    while (status := patiently(start, run.link(pod), job))["state"] == "queued":
        run.report(f"queued: {pod.name}: {status['detail']}")
        time.sleep(1)
    for status in run.follow(pod, job.folder, endings.READ, job.claim):
        progress = endings.progress_of(status)
        run.report(
            progress.doing + (f": the {steps[int(progress.done)]}" if steps and progress.total else "")
        )
    found = run.link(pod).remote(files.read_json, 600)(answer)
    if found is None and (failure := endings.failure_of(status, run.id, pod.name, resumable=False)):
        message = failure.message.replace("Training", what, 1)
        raise endings.outcome_of([dataclasses.replace(failure, message=message)]).as_error()
    return found
