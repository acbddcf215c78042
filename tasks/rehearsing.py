"""The rehearsal of a stage, before the gate."""

import dataclasses
import itertools
import signal
from typing import Any

from podgate.agent import jobs
from podgate.agent.claims import Claim
from podgate.errors import Blocked
from podgate.fleet.pods import Pod
from podgate.ledger.checkpoints import Checkpoint
from podgate.tasks.active import ActiveRun
from podgate.tasks.keeping import bring
from podgate.tasks.step import step
from podgate.training import checking, endings, fitting, launching, nodes, placement
from podgate.training.ancestry import weights_of
from podgate.training.manifest import Inputs


@step("rehearse {key}")
def rehearse(run: ActiveRun, inputs: Inputs, key: str, start: Checkpoint | None) -> dict[str, Any]:
    """In a folder of its own. A later stage is rehearsed on its cell's first weights, which have its size."""
    lab, stage, setups = run.lab, inputs.stages[key], list(inputs.pods.values())
    since = lab.ledger.runs.get(run.id).created_at
    claim = Claim(gpus=setups[0].gpus_for(stage.recipe), owner=f"{run.id} (rehearsal)", since=since)

    fitted: fitting.Fitted | None = {}

    def watch(status: jobs.Status) -> None:
        run.report(
            f"rehearsing{f' with {fitting.described(fitted)}' if fitted else ''}: {endings.progress_of(status).doing}"
        )

    name = f"/rehearsals/{run.id}/{stage.fingerprint[:12]}"
    begun = [
        inputs.pods[pod]
        for pod, folder in lab.ledger.runs.jobs(run.id)
        if name in folder and pod in inputs.pods
    ]
    setup = (
        begun[0]
        if begun
        else placement.wait_for_room(
            lab, setups, claim, lambda why: run.report_unless_cancelled(f"queued to rehearse: {why}")
        )
    )
    pod, model = launching.pod_of(lab, setup), weights_of(lab.ledger, start)[0]
    manifest = {"format": 1, "run": run.id, "track": inputs.track, "bundle": inputs.bundle, "git": None}
    manifest.update({**stage.model_dump(), **setup.environment(stage.recipe), "sharing": None})

    def points(on: Pod) -> dict[str, str | None]:
        return {"model": bring(run, model, on) if model else None}

    for number in itertools.count(1):
        tried, folder = {**manifest, "fitted": fitted}, pod.own(name[1:]) + f"-{number}" * (number > 1)
        launch = launching.Launch(stage, setup, tried, folder, 1, claim, points, rehearsal=True)
        status = run.job(pod, nodes.prepare(lab, launch), (endings.PROGRESS, endings.SUMMARY), watch)
        status = nodes.conclude(lab, launch, status)
        if not (failure := endings.failure_of(status, run.id, pod.name, resumable=False)):
            break
        # When main memory runs out, the kernel kills the trainer, which then cannot say why.
        if failure.code != fitting.OUT_OF_MEMORY and (
            status["stop"] or status["exit_status"] != -signal.SIGKILL
        ):
            message = failure.message.replace("Training", "The rehearsal", 1)
            raise Blocked.by(checking.for_stage(key, [dataclasses.replace(failure, message=message)]))
        micro = (status["files"].get(endings.PROGRESS) or {}).get("micro_batch_size")
        if not micro or not (fitted := fitting.smaller(stage.recipe, fitted or {}, micro)):
            raise Blocked.by(
                checking.for_stage(key, [fitting.nothing_fits(stage.recipe, pod.name, bool(micro))])
            )
    return {**status["files"][endings.SUMMARY]["rehearsal"], "fitted": fitted}
