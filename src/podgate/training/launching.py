"""Make the job for one attempt at a stage, and put what it needs on its pod."""

import posixpath
from dataclasses import dataclass

from podgate.agent import command, messages, run_folder
from podgate.agent.claims import Claim
from podgate.agent.watchdog import Stop, Watch
from podgate.errors import Blocked, PodLost
from podgate.fleet.health import examine
from podgate.fleet.jobs import Job
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.ledger.manifest import Manifest
from podgate.recipes.placeholders import names_in
from podgate.training import placement
from podgate.training.inputs import data_store
from podgate.training.manifest import Setup, StagePlan
from podgate.training.probe import bundle_path, data_path, send_bundle, send_data
from podgate.training.scripts import is_as_approved

NEARLY_FULL_GB = 1


@dataclass(frozen=True)
class Launch:
    stage: StagePlan
    setup: Setup
    manifest: Manifest
    folder: str
    number: int
    claim: Claim
    limit: tuple[float, Stop] | None = None
    mirror: str | None = None
    rehearsal: bool = False


@dataclass(frozen=True)
class Points:
    """The folders that an attempt starts from, on one pod."""

    model: str | None = None
    adapter: str | None = None
    resume: str | None = None
    input: str | None = None  # For a script.
    judge: str | None = None  # A reward model that podgate trained.


def pod_of(lab: Lab, setup: Setup) -> Pod:
    """The pod at today's address, with the workspace that was approved."""
    return lab.fleet.pod(setup.pod).model_copy(update={"workspace": setup.workspace})


def stage_folder(setup: Setup, run_id: str, key: str) -> str:
    return posixpath.join(setup.workspace, ".podgate", "runs", run_id, key).rstrip("/")


def job_folder(folder: str, number: int) -> str:
    return f"{folder}/attempts/{number}"


def output_of(stage: StagePlan, setup: Setup, folder: str) -> str:
    """A relative output is in the run's folder if the script is told of it, and else where the script starts."""
    given, own = stage.recipe.command, f"{folder}/output"
    assert given
    told = any("output" in names_in(text) for text in (*given.args, *given.env.values()))
    output = given.expanded(_values(stage, setup, own, ""))["output"] or own
    return posixpath.normpath(posixpath.join(own if told else setup.scripts[given.script]["root"], output))


def prepare(lab: Lab, launch: Launch, points: Points) -> Job:
    """The files go first, so that the GPUs are claimed only for the work."""
    pod, recipe = pod_of(lab, launch.setup), launch.stage.recipe
    link = lab.link(pod)
    data = {
        name: send_data(link, data_store(lab.fleet) / f"{file.sha256}.jsonl", file.sha256)
        for name, file in launch.stage.data.items()
        if name != "eval"
    }
    link.put_json(f"{launch.folder}/{run_folder.MANIFEST}", launch.manifest)
    python, script = launch.setup.environment(recipe)["python"], None
    if recipe.command:
        argv, script = _script(pod, launch, points.input)
    else:
        send_bundle(lab, link, launch.manifest["bundle"])
        paths = messages.Launch(
            format=1,
            python=python["prefix"],
            data=data,
            reward_script=launch.setup.scripts[recipe.script] if recipe.script else None,
            model=points.model,
            adapter=points.adapter,
            resume=points.resume,
            reward_model=points.judge,
        )
        link.put_json(f"{launch.folder}/{run_folder.LAUNCH}", paths)
        # -I keeps the user's site-packages and the current folder off the import path.
        program = [python["executable"], "-I", "-u", bundle_path(pod, launch.manifest["bundle"])]
        argv = [*program, "rehearse" if launch.rehearsal else "train", launch.folder]
    limits, (seconds, limit) = recipe.limits, launch.limit or (0, None)
    watch = Watch(
        folder=launch.folder,
        track=launch.manifest["track"],
        limit=limit,
        seconds=seconds,
        stall_seconds=60 * limits.stall_minutes,
        min_free_bytes=1e9 * (limits.min_free_gb or min(NEARLY_FULL_GB, lab.fleet.policy.min_free_gb)),
        mirror=launch.mirror,
        command=script,
    )
    return Job(job_folder(launch.folder, launch.number), argv, launch.claim, watch, python["prefix"])


def preflight(lab: Lab, launch: Launch, job: Job) -> None:
    """A turn can come days after the approval. The trainer itself checks its interpreter and libraries."""
    recipe, link = launch.stage.recipe, lab.link(pod_of(lab, launch.setup))
    health, script = examine(lab, link.pod, "write"), job.watch and job.watch["command"]
    if health.facts is None:
        raise PodLost.by(health.findings)
    if found := placement.obstacles([recipe], health):
        raise Blocked.by(found)
    if recipe.script:
        approved = launch.setup.scripts[recipe.script]
        if not is_as_approved(
            link, approved, launch.setup.venvs["command"]["python"]["prefix"] if script else None
        ):
            message = f"{approved['path']}, what it imports, or its commit has changed since the approval"
            raise Blocked(
                "command.modified", message, "Start a new run. It skips the sealed stages.", link.pod.name
            )
    if script:
        link.remote(command.make_way)(script, launch.number)


def _script(pod: Pod, launch: Launch, before: str | None) -> tuple[list[str], command.Command]:
    stage, given = launch.stage, launch.stage.recipe.command
    assert given
    script, output = launch.setup.scripts[given.script], output_of(stage, launch.setup, launch.folder)
    data = data_path(pod, stage.data["train"].sha256) if stage.data else None
    base = stage.base_model and stage.base_model["name"]
    expanded = given.expanded(_values(stage, launch.setup, output, before or data or base or ""))
    summary = {
        "job_name": stage.recipe.job_name or stage.recipe.name,
        "base_model": base,
        **{
            f"{name}_examples": stage.data[name].rows if name in stage.data else 0
            for name in ("train", "eval")
        },
        **dict.fromkeys(("epochs", "learning_rate", "train_loss", "eval_loss")),
        "seed": stage.recipe.seed,
        "git_sha": script["commit"],
        "dry_run": False,
    }
    return [*script["launcher"], script["path"], *expanded["args"]], command.Command(
        cwd=script["root"],
        env=expanded["env"],
        output=output,
        named=bool(given.output),
        fingerprint=stage.fingerprint,
        summary=summary,
    )


def _values(stage: StagePlan, setup: Setup, output: str, before: str) -> dict[str, str]:
    numbers = {"seed": str(stage.recipe.seed), "gpus": str(setup.gpus_for(stage.recipe))}
    return {**stage.values, **numbers, "input": before, "output": output}
