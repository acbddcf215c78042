"""What a training has come to, stage by stage, for `show` and `compare`."""

from collections.abc import Mapping

from podgate.agent.messages import Speed
from podgate.fleet.lab import Lab
from podgate.ledger.attempts import Attempt, Ending
from podgate.ledger.runs import Progress
from podgate.report.document import Section, facts, money
from podgate.report.outcome import Printed
from podgate.training.approved import Training
from podgate.training.comparing import Result
from podgate.training.endings import losses_so_far, rating_of
from podgate.training.launching import pod_of
from podgate.training.manifest import cost_of, setup_of

MOST_CURVES = 12


def result_of(training: Training) -> Printed:
    """Without a sweep, the keys of the last stage that has begun also stand at the top."""
    stages = [_stage(training, key) for key in training.stages]
    costs = [stage["cost"] for stage in stages if stage.get("cost") is not None]
    total = {"cost": sum(costs) if costs else None}
    begun = [stage for stage in stages if "dir" in stage] if len(training.cells) == 1 else []
    top = {k: v for k, v in begun[-1].items() if k not in ("cell", "stage", "status")} if begun else {}
    return {
        **top,
        **total,
        "track": training.inputs.track,
        **({} if "" in training.stages else {"stages": stages}),
    }


def sections_of(training: Training, result: Printed) -> list[Section]:
    if "stages" in result:
        rows = [
            [
                key,
                stage["status"],
                stage.get("pod", ""),
                _number(_last(stage)),
                _number(stage.get("health"), 2),
            ]
            for key, stage in zip(training.stages, result["stages"], strict=True)
        ]
        closing = [f"`podgate models` lists the results, and `podgate compare {training.id}` compares them."]
        return [
            Section(columns=["Stage", "Status", "Pod", "Last loss", "Health"], rows=rows),
            Section(lines=closing),
        ]
    checkpoint, losses, health = training.result(""), result.get("losses"), result.get("health")
    if checkpoint is None:
        return []
    told = {
        "Saved in": ", ".join(str(place) for place in checkpoint.places if not place.gone),
        "Steps": f"{len(losses):,} in {result['train_seconds']:.0f} s"
        if losses and result["train_seconds"]
        else None,
        "Loss": f"{_number(losses[0])} at the first step, {_number(losses[-1])} at the last"
        if losses
        else None,
        **{
            "KL"
            if name == "kl"
            else name.title(): f"{_number(values[0])} at the first step, {_number(values[-1])} at the last"
            for name, values in result["metrics"].items()
        },
        "Shared prefixes": result["sharing"] and result["sharing"]["reason"],
        "Speed": result["speed"] and _speed(result["speed"]),
        "Dev loss": _number(result["dev_loss"]) or None,
        "Health": None if health is None else f"{health:.2f} of 1, by the loss curve's shape alone",
        "Cost": None if result["cost"] is None else money(result["cost"]),
        "Approved by": training.operation.decision.by,
    }
    can_be_measured = "eval" in checkpoint.manifest["data"]
    after = [Section(lines=[f"Next: podgate promote {training.id}"])] * can_be_measured
    return [facts(f"Registered {checkpoint.id}", told), *after]


def percent_done(training: Training, lanes: Mapping[str, Progress]) -> float:
    done = {checkpoint.stage for checkpoint in training.ledger.checkpoints.of_run(training.id)}
    due = [key for key, stage in training.stages.items() if not stage.sealed]
    begun = [
        one.done / one.total
        for key, one in lanes.items()
        if one.total and one.unit == "steps" and key not in done
    ]
    return round(100 * (len(done) + sum(begun)) / len(due), 1) if due else 100.0


def curves_of(lab: Lab, training: Training) -> dict[str, list[tuple[int, float | None]]]:
    """The losses of the latest stages. Those that still train are asked."""
    curves = {}
    for key, (*_, attempt) in list(lab.ledger.attempts.of_run(training.id).items())[-MOST_CURVES:]:
        if attempt.ending:
            losses, dev = attempt.ending.losses, attempt.ending.dev_losses
        else:
            losses, dev = losses_so_far(lab.link(pod_of(lab, setup_of(attempt))), training.folder(attempt))
        curves.update({key or "train": list(enumerate(losses, 1)), f"{key} dev".strip(): dev})
    return {name: points for name, points in curves.items() if points}


def comparable(training: Training) -> list[Result]:
    found = []
    for key, plan in training.stages.items():
        stage, attempt = _stage(training, key), _attempt_behind(training, key)
        measures = {name: stage.get(name) for name in ("dev_loss", "health", "train_seconds")}
        found.append(
            Result(
                run=training.id,
                cell=plan.cell,
                condition=plan.condition,
                stage=plan.stage,
                seed=plan.recipe.seed,
                status="done" if plan.sealed else stage["status"],
                method=plan.recipe.method,
                base_model=plan.base_model["name"] if plan.base_model else None,
                batch_size=None if plan.recipe.command else plan.recipe.train.batch_size,
                data={name: file.sha256 for name, file in plan.data.items()},
                libraries=attempt.manifest["libraries"] if attempt else {},
                settings=plan.recipe.model_dump(),
                measures={"final_loss": _last(stage), **measures},
            )
        )
    return found


def _attempt_behind(training: Training, key: str) -> Attempt | None:
    """For a skipped stage, that of the run which sealed it."""
    sealed = training.result(key) if training.stages[key].sealed else None
    return (
        training.ledger.attempts.of_stage(sealed.run_id, sealed.stage)[-1] if sealed else training.latest(key)
    )


def _stage(training: Training, key: str) -> Printed:
    plan, attempt, checkpoint = training.stages[key], _attempt_behind(training, key), training.result(key)
    told: Printed = {"cell": plan.cell, "stage": plan.stage, "status": "not started"}
    if attempt is None:
        return told
    ending, tried = (
        attempt.ending or Ending(status="failed"),
        training.ledger.attempts.of_stage(training.id, key),
    )
    costs = [cost for one in tried if (cost := cost_of(one)) is not None]
    return {
        **told,
        "status": "skipped" if plan.sealed else attempt.ending.status if attempt.ending else "unfinished",
        "pod": attempt.pod,
        "dir": training.folder(attempt),
        "attempts": len(tried),
        "checkpoint": checkpoint and checkpoint.id,
        "output": ending.summary.get("adapter_dir"),
        "losses": ending.losses,
        "metrics": ending.summary.get("metrics", {}),
        "sharing": ending.summary.get("sharing"),
        "speed": ending.summary.get("speed"),
        "dev_loss": ending.summary.get("eval_loss"),
        "train_seconds": ending.summary.get("train_seconds"),
        "resumed_from": ending.summary.get("resumed_from"),
        "health": rating_of(ending),
        "cost": sum(costs) if costs else None,
    }


def _last(stage: Printed) -> float | None:
    return stage["losses"][-1] if stage.get("losses") else None


def _number(value: float | None, digits: int = 3) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def _speed(speed: Speed) -> str:
    share = f", {speed['share_of_peak']:.0%} of the card's peak" if speed["share_of_peak"] else ""
    return f"{speed['tokens_a_second']:,.0f} tokens a second{share}"
