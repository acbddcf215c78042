"""The tasks of a training run."""

from typing import Any

from podgate.fleet.health import PodHealth
from podgate.fleet.jobs import Job
from podgate.ledger.gates import Operation
from podgate.ledger.plan import Plan
from podgate.report.document import facts
from podgate.runs import planning, training
from podgate.tasks.recording import ActiveRun
from podgate.tasks.step import step
from podgate.workspace.folder import resolve


@step("check recipe and data")
def check_recipe(run: ActiveRun, recipe: str, overrides: list[str]) -> planning.CheckedRecipe:
    run.report("checking the recipe and its data")
    return planning.check_recipe(run.lab, resolve(recipe, run.lab.fleet.config), overrides)


@step("check venv and model on {health.pod.name}")
def plan_training(run: ActiveRun, checked: planning.CheckedRecipe, health: PodHealth) -> Plan:
    run.report(f"checking the venv and the model on {health.pod.name}")
    return planning.plan_training(run.lab.link(health.pod), checked, health)


@step("send manifest and data")
def prepare(run: ActiveRun, operation: Operation) -> Job:
    job = training.prepare(run.lab, operation)
    run.result.update(pod=operation.plan.inputs["pod"], dir=job.folder)
    run.save("running")
    return job


@step("train")
def run_trainer(run: ActiveRun, operation: Operation, job: Job) -> dict[str, Any]:
    pod = training.pod_of(run.lab, operation)
    status = run.job(pod, job, (training.PROGRESS, training.SUMMARY), training.progress_of)
    return training.summary_of(status, operation)


@step("register the model")
def register(run: ActiveRun, operation: Operation, summary: dict[str, Any]) -> None:
    checkpoint = training.register(run.lab, operation, summary)
    losses, seconds = summary["losses"], summary["train_seconds"]
    run.result.update(checkpoint=checkpoint.id, output=checkpoint.path, losses=losses, train_seconds=seconds)
    told = {
        "Saved in": f"{checkpoint.pod}:{checkpoint.path}",
        "Steps": f"{len(losses)} in {seconds:.0f} s on {summary['device']}, {summary['dtype']}",
        "Loss": f"{losses[0]:.3f} at the first step, {losses[-1]:.3f} at the last",
        "Dev loss": None if summary["eval_loss"] is None else f"{summary['eval_loss']:.3f}",
        "Approved by": operation.decision.by,
    }
    run.sections.append(facts(f"Registered {checkpoint.id}", told))
