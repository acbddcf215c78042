"""The rehearsal of a stage, before the gate."""

import dataclasses
import itertools
import signal
from typing import cast

from podgate.agent.claims import Claim
from podgate.agent.messages import Fitted
from podgate.errors import Blocked
from podgate.fleet.context import RunContext
from podgate.ledger.manifest import Manifest
from podgate.training import checking, endings, fitting, nodes, placement
from podgate.training.ancestry import weights_of
from podgate.training.keeping import bring
from podgate.training.launching import Launch, Points, job_folder, pod_of
from podgate.training.manifest import Inputs, Rehearsal, shape_of


def due(inputs: Inputs) -> list[str]:
    """Of the stages that have one shape, the first stands for all."""
    first: dict[str, str] = {}
    for key, stage in inputs.stages.items():
        if stage.can_rehearse:
            first.setdefault(shape_of(stage.recipe), key)
    return list(first.values())


def rehearse(run: RunContext, key: str, inputs: Inputs, checked: checking.Checked) -> dict[str, Rehearsal]:
    """In a folder of its own. A later stage is rehearsed on its cell's first weights, which have its size.

    Returns what was measured, under the stage's shape.
    """
    stage, setups = inputs.stages[key], list(inputs.pods.values())
    claim = Claim(gpus=setups[0].gpus_for(stage.recipe), owner=f"{run.id} (rehearsal)", since=run.created_at)
    name = f"rehearsals/{run.id}/{stage.fingerprint[:12]}"
    begun = [
        inputs.pods[pod]
        for pod, folder in run.ledger.runs.jobs(run.id)
        if name in folder and pod in inputs.pods
    ]
    setup = begun[0] if begun else placement.wait_for_room(run, setups, claim, "rehearsing")
    pod, model = pod_of(run, setup), weights_of(run.ledger, checked.stages[key].start)[0]
    judge = stage.reward_model and run.ledger.checkpoints.find(stage.reward_model["name"])
    manifest = {"format": 1, "run": run.id, "track": inputs.track, "bundle": inputs.bundle, "git": None}
    manifest.update({**stage.model_dump(), **setup.environment(stage.recipe), "sharing": None})
    fitted: Fitted = {}
    for number in itertools.count(1):
        tried, folder = (
            cast(Manifest, {**manifest, "fitted": fitted}),
            pod.own(name) + f"-{number}" * (number > 1),
        )
        launch = Launch(stage, setup, tried, folder, 1, claim, rehearsal=True)
        points = {
            on.name: Points(
                bring(run, model, on) if model else None, judge=bring(run, judge, on) if judge else None
            )
            for on in nodes.pods_of(run, launch)
        }
        nodes.start_in_turn(run, launch, points, "rehearsing")
        run.lanes.pop("rehearsing", None)
        for status in run.follow(pod, job_folder(folder, 1), endings.READ, claim):
            how = f" with {fitting.described(fitted)}" if fitted else ""
            run.report(f"rehearsing{how}: {endings.progress_of(status).doing}")
        status = nodes.conclude(run, launch, status)
        if not (failure := endings.failure_of(status, run.id, pod.name, resumable=False)):
            break
        # When main memory runs out, the kernel kills the trainer, which then cannot say why.
        if failure.code != fitting.OUT_OF_MEMORY and (
            status["stop"] or status["exit_status"] != -signal.SIGKILL
        ):
            message = failure.message.replace("Training", "The rehearsal", 1)
            raise Blocked.by(checking.for_stage(key, [dataclasses.replace(failure, message=message)]))
        micro = (status["files"].get(endings.PROGRESS) or {}).get("micro_batch_size")
        if not micro or not (smaller := fitting.smaller(stage.recipe, fitted, micro)):
            raise Blocked.by(
                checking.for_stage(key, [fitting.nothing_fits(stage.recipe, pod.name, bool(micro))])
            )
        fitted = smaller
    return {
        shape_of(stage.recipe): cast(
            Rehearsal, {**status["files"][endings.SUMMARY]["rehearsal"], "fitted": fitted}
        )
    }
