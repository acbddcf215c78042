"""The one plan of a training on rented pods. It is made with no pod, and covers the plan that is made on them."""

import math
import sys
from collections.abc import Iterator

import humanize
from pydantic import JsonValue

from podgate.agent import command
from podgate.agent.findings import Finding, demote, faults, from_json
from podgate.errors import Blocked, UsageError
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Pod
from podgate.fleet.rented import settings_of
from podgate.ledger.plan import Plan, differences
from podgate.ledger.rentals import Terms
from podgate.recipes.recipe import Rent
from podgate.rentals import offers, renting, sizing
from podgate.rentals.releasing import archive_off
from podgate.report.document import Section, count, facts
from podgate.training import manifest
from podgate.training.checking import Checked, sealed_split
from podgate.workspace.folder import resolve

# With no limit in the recipe, the greatest cost is that of this many times the estimate, and of an hour at least.
MARGIN = 3
# Or, with no estimate, that of so many hours.
UNKNOWN_HOURS = 12


class Inputs(renting.Inputs):
    work: dict[str, JsonValue]  # The recipes, and the hashes of their data and scripts.
    revisions: dict[str, str]  # Of the Hub's models, by stage.


def rent_of(checked: Checked) -> Rent | None:
    wishes = {
        recipe.resources.rent.model_dump_json() if recipe.resources.rent else None
        for recipe in checked.recipes
    }
    if len(wishes) > 1:
        message = f"{checked.pipeline.path}: stages or cells differ in `resources.rent`"
        raise UsageError("config.invalid", message, "All run on the same pods, so set it once, at the top.")
    return checked.recipes[0].resources.rent


def is_job(plan: Plan) -> bool:
    return "work" in plan.inputs


def plan_job(run: RunContext, checked: Checked, shown: Plan | None) -> Plan:
    """Offers and the Hub are asked once. After the approval, only the work and the wish are compared."""
    rent, recipe, (work, findings) = rent_of(checked), checked.recipes[0], _work_of(run, checked)
    if shown:
        return shown.model_copy(update={"inputs": {**shown.inputs, "work": work}})
    assert rent
    names = [
        f"{run.id.removeprefix('train-')}-{n + 1}" for n in range(min(rent.pods, len(checked.pipeline.cells)))
    ]
    by_model = {stage.base_model: stage for stage in reversed(checked.stages.values())}
    known = {name: sizing.size_of(stage, checked.pipeline.path) for name, stage in by_model.items()}
    sized = [(stage, known[stage.base_model]) for stage in checked.stages.values()]
    terms = offers.terms_for(
        run,
        rent,
        gpus=max(one.resources.gpus or 1 for one in checked.recipes),
        archive=archive_off(run.fleet, names[0], str(recipe.archive)),
        memory_gb=max(sizing.memory_gb(*one) for one in sized),
        disk_gb=max(sizing.disk_gb(*one) for one in sized),
    )
    if any(size.is_gated for size in known.values()):
        _require_token(run, terms)
    terms, market = offers.quote(run, terms)
    first, times = market.offers[0], [sizing.seconds_of(*one, market.offers[0].gpu) for one in sized]
    seconds = None if None in times else sum(filter(None, times)) + sizing.AROUND_SECONDS * len(names)
    estimate = seconds and seconds / 3600 * first.price_per_hour
    terms.track, terms.max_cost = checked.pipeline.name, _greatest_cost(checked, terms, seconds, len(names))
    offers.require_budget(run, run.id, len(names) * first.price_per_hour, terms.max_cost)
    if estimate and estimate > terms.max_cost:
        message = f"The run is expected to cost ${estimate:.2f}, and stops at ${terms.max_cost:g}"
        findings.append(Finding("limit.too_low", "warning", message, "Raise limits.cost."))
    costs = {
        "Pods": f"{len(names)}, with {terms.disk_gb} GB of disk"
        + f" and {terms.memory_gb:g} GB or more on each GPU" * bool(terms.memory_gb),
        "Estimated cost": f"about ${estimate:.2f}, for {humanize.naturaldelta(seconds)} of a pod"
        if estimate and seconds
        else "unknown: it takes a model of known size, and a method that does not sample",
        "Greatest cost": f"${terms.max_cost:.2f}. The run is stopped there, and only archiving may go on",
    }
    revisions = {
        key: sha for key, (_, size) in zip(checked.stages, sized, strict=True) if (sha := size.revision)
    }
    sections = offers.sections_of(terms, market.offers)
    sections[-1].lines[:0] = _endings(checked, terms)
    return Plan(
        title=f"Rent {count(len(names), 'pod')}, train {terms.track}, and give {'them' if names[1:] else 'it'} back",
        choices=["approve"],
        inputs=Inputs(pods=names, terms=terms, work=work, revisions=revisions).model_dump(),
        context={
            "estimate": {"cost": estimate, "seconds": seconds, "greatest_cost": terms.max_cost},
            "rehearsals": {},
        },
        sections=[_stages(checked, [size for _, size in sized]), facts("Cost", costs), *sections],
        findings=[*checked.findings, *findings, *market.findings],
    )


def require_covered(run: RunContext, approved: Plan, checked: Checked, plan: Plan) -> None:
    """The plan that was made on the pods must be of the work that was approved. Scripts are hashed again for this."""
    job, stages = Inputs.model_validate(approved.inputs), manifest.Inputs.model_validate(plan.inputs).stages
    changed = list(differences(job.work, _work_of(run, checked)[0]))
    pins = {key: stage.base_model for key, stage in stages.items() if key in job.revisions}
    changed += [
        "the base model's revision"
        for key, pin in pins.items()
        if pin and pin["revision"] not in (None, job.revisions[key])
    ]
    if changed:
        raise Blocked(
            "gate.void",
            f"These changed after the plan was approved: {', '.join(changed[:6])}",
            "Start the run again.",
        )


def _work_of(run: RunContext, checked: Checked) -> tuple[dict[str, JsonValue], list[Finding]]:
    """A script that is here is checked here, so that no pod is paid for to find it uncommitted."""
    work: dict[str, JsonValue] = {"allowed": list(run.fleet.policy.allow)}
    findings = []
    for key, stage in checked.stages.items():
        recipe = stage.recipe
        data: JsonValue = (
            {name: split.sha256 for name, split in stage.data.splits.items()} if stage.data else {}
        )
        archive = run.fleet.archive(str(recipe.archive)).model_dump()
        work[f"recipe {key}".strip()] = {
            **recipe.model_dump(mode="json"),
            "rows": data,
            "chat": stage.chat.model_dump(mode="json"),
            "to": archive,
        }
        for written in filter(None, [recipe.script, recipe.promotion.script if recipe.promotion else None]):
            path = resolve(written, checked.pipeline.path)
            here = run.fleet.site(
                Pod(name="", workspace=str(path.parent), project=str(path.parent), venv=sys.prefix)
            )
            inspected = command.inspect(
                here, [str(path)], recipe.command.texts() if recipe.command else [], to_send=True
            )
            if inspected["script"]:
                work[written] = dict(command.code_of(inspected["script"]))
            if inspected["script"] or not any(
                settings_of(run.fleet, name).project for name in run.fleet.providers
            ):
                findings += demote(from_json(inspected["findings"], ""), run.fleet.policy.allow)
    if faults(findings):
        raise Blocked.by(findings)
    return work, findings


def _greatest_cost(checked: Checked, terms: Terms, seconds: float | None, pods: int) -> float:
    limits = checked.recipes[0].limits
    if limits.cost:
        return limits.cost
    if limits.hours:
        hours = limits.hours * len(checked.pipeline.cells) + pods * 2 * sizing.AROUND_SECONDS / 3600
    else:
        hours = max(pods, MARGIN * seconds / 3600) if seconds else pods * UNKNOWN_HOURS
    return math.ceil(100 * hours * terms.max_price) / 100


def _require_token(run: RunContext, terms: Terms) -> None:
    for name in (name for name in terms.providers if "HF_TOKEN" not in settings_of(run.fleet, name).secrets):
        fix = f"Add `pod: {{secrets: [HF_TOKEN]}}` to providers.{name} in podgate.yaml."
        raise Blocked(
            "model.unknown", "The model is gated or private, and a rented pod would have no token", fix
        )


def _stages(checked: Checked, sizes: list[sizing.Size]) -> Section:
    rows = [
        [
            stage.name or checked.pipeline.name,
            stage.recipe.command.script if stage.recipe.command else stage.recipe.method.upper(),
            stage.base_model or "",
            humanize.intword(size.parameters) if size.parameters else "unknown",
            f"{stage.data.splits['train'].scan.rows:,}" if stage.data else "",
        ]
        for stage, size in zip(checked.stages.values(), sizes, strict=True)
        if stage.cell is checked.pipeline.cells[0]
    ]
    lines = [f"For each of {len(checked.pipeline.cells)} cells:"] if checked.pipeline.cells[1:] else []
    return Section(lines=lines, columns=["Stage", "Method", "Model", "Parameters", "Rows"], rows=rows)


def _endings(checked: Checked, terms: Terms) -> Iterator[str]:
    evaluates = "evaluates, " * bool(sealed_split(list(checked.stages.values())))
    exports = f"exports as {wanted.format}, " if (wanted := checked.recipes[0].export) else ""
    steps = f"builds the venv, rehearses, trains, {exports}{evaluates}"
    yield f"podgate {steps}archives to {terms.archive}, and terminates the pod."
    yield "After a failure, a cancel or the greatest cost, it archives the logs and the newest checkpoint, and terminates."
    yield "Other checkpoints, and the .env that podgate wrote, are discarded."
    yield "For this, the command or the Prefect worker must be running."
    if terms.spot:
        yield "If a pod is lost or outbid, another goes on from the last archived checkpoint. What is newer is discarded."
