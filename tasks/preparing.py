"""The tasks before a training's gate: check, choose pods, rehearse, and make the plan."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from podgate.agent import command
from podgate.agent.findings import Finding, demote, faults
from podgate.errors import Blocked, PodgateError
from podgate.fleet.health import PodHealth
from podgate.fleet.pods import Pod
from podgate.ledger.plan import Plan
from podgate.report.document import Section
from podgate.tasks.active import ActiveRun
from podgate.tasks.keeping import bring, require_private
from podgate.tasks.pods import examine_pods
from podgate.tasks.rehearsing import rehearse
from podgate.tasks.step import step
from podgate.training import checking, estimates, placement, planning
from podgate.training.checking import Checked
from podgate.training.manifest import Inputs, shape_of
from podgate.training.plan_tables import plan_sections, substitutions
from podgate.training.surveying import Survey, survey
from podgate.workspace.folder import resolve


@dataclass(frozen=True)
class Request:
    recipe: str
    pod: str | None
    overrides: list[str]
    rehearse: bool
    fresh: bool
    cwd: str | None


def plan_training(run: ActiveRun, request: Request, shown: Plan | None) -> Plan:
    """After the approval all is checked again, on the pods that were shown. The rehearsal is not repeated."""
    lab, approved = run.lab, Inputs(**shown.inputs) if shown else None
    checked = check_recipe(run, request)
    surveys, passed_over = _choose_pods(run, checked, request.pod, approved)
    inputs = planning.inputs_of(lab, checked, surveys, approved)
    findings = [*checked.findings, *passed_over, *substitutions(inputs)]
    findings += [f for s in surveys for f in (*s.health.findings, *s.findings) if f.code != "pod.idle"]
    if checked.pipeline.reuses and not request.fresh:
        findings += planning.skip_sealed(lab, inputs, approved)
    planning.find_resume_points(lab, inputs)
    planning.refuse_taken_outputs(lab, inputs, run.id)
    rehearsals = shown.context["rehearsals"] if shown else {}
    if not shown:
        for name, archive in inputs.archives.items():
            require_private(run, surveys[0].health.pod, name, archive)
        for key, stage in inputs.stages.items():
            if request.rehearse and stage.can_rehearse and shape_of(stage.recipe) not in rehearsals:
                rehearsals[shape_of(stage.recipe)] = rehearse(run, inputs, key, checked.stages[key].start)
    expected = estimates.estimate(inputs, rehearsals)
    if expected:
        findings += _within_means(run, inputs, expected, surveys)
    return Plan(
        title=f"Train {inputs.track} on {', '.join(inputs.pods)}",
        choices=["approve"],
        inputs=inputs.model_dump(mode="json"),
        context={
            **planning.context_of(checked, surveys),
            "overrides": request.overrides,
            "rehearsals": rehearsals,
            "estimate": expected and dataclasses.asdict(expected),
        },
        uses=planning.paths_used(lab, inputs, run.id),
        sections=plan_sections(lab.ledger, checked, inputs, surveys, expected),
        findings=list(dict.fromkeys(findings)),
    )


def report_dry_run(run: ActiveRun, plan: Plan) -> None:
    run.result.update(dry_run=True, estimate=plan.context["estimate"], rehearsals=plan.context["rehearsals"])
    closing = Section(lines=["This was a dry run: nothing was trained or registered."])
    run.sections += [Section(heading=plan.title), *plan.sections, closing]
    run.findings += plan.findings


@step("check recipe and data")
def check_recipe(run: ActiveRun, request: Request) -> Checked:
    run.report("checking the recipe and its data")
    path = resolve(request.recipe, run.lab.fleet.config)
    return checking.check_recipe(run.lab, path, request.overrides, Path(request.cwd or run.lab.fleet.root))


@step("check venv and model on {health.pod.name}")
def survey_pod(run: ActiveRun, checked: Checked, health: PodHealth, again: bool = False) -> Survey:
    run.report(f"checking the venv and the model on {health.pod.name}")
    return survey(
        run.lab,
        checked,
        health,
        lambda model: bring(run, model, health.pod),
        run.report_unless_cancelled,
        again,
    )


def _choose_pods(
    run: ActiveRun, checked: Checked, named: str | None, approved: Inputs | None
) -> tuple[list[Survey], list[Finding]]:
    """The pods that the run may use, and warnings about the busy ones and those that were passed over."""
    fleet, named = run.lab.fleet, named or planning.earlier_pod(run.lab, checked)
    if approved:
        examined = examine_pods(run, [fleet.pod(name) for name in approved.all_pods()], "write")
        if obstacles := [
            found for health in examined for found in placement.obstacles(checked.recipes, health)
        ]:
            raise Blocked.by(obstacles)
        return [
            future.result() for future in [survey_pod.submit(run, checked, h, True) for h in examined]
        ], []
    examined = examine_pods(run, _pods_named(run, named), "write")
    left = placement.rank(run.lab, checked.recipes, examined)
    surveys: dict[str, Survey] = {}
    failures: list[PodgateError] = []
    while True:
        chosen = placement.enough_for(len(checked.pipeline.cells), left)
        if checked.nodes > 1 and left:
            unfit = [found for health in examined for found in placement.obstacles(checked.recipes, health)]
            chosen = placement.nodes_for(
                checked.nodes, left, [*unfit, *(f for e in failures for f in e.findings)]
            )
        futures = [
            (c, survey_pod.submit(run, checked, c.health)) for c in chosen if c.health.pod.name not in surveys
        ]
        if not futures:
            break
        for candidate, future in futures:
            try:
                surveys[candidate.health.pod.name] = _like_the_others(
                    future.result(), list(surveys.values()), checked
                )
            except PodgateError as error:
                failures.append(error)
                left.remove(candidate)
    refusals = list(dict.fromkeys(finding for error in failures for finding in error.findings))
    if not chosen:
        raise type(failures[0]).by(refusals)
    warnings = [Finding("pod.passed_over", "warning", f.message, f.fix, f.pod) for f in refusals]
    if not (all if checked.nodes > 1 else any)(candidate.room for candidate in chosen):
        warnings += [
            Finding("pod.busy", "warning", f"The run will queue: {'; '.join(c.taken)}", "", c.health.pod.name)
            for c in chosen
            if not c.room
        ]
    return [surveys[candidate.health.pod.name] for candidate in chosen], warnings


def _pods_named(run: ActiveRun, named: str | None) -> list[Pod]:
    fleet = run.lab.fleet
    return [fleet.pod(named)] if named in fleet.pods else fleet.select(named.split(",") if named else None)


def _like_the_others(found: Survey, others: list[Survey], checked: Checked) -> Survey:
    def identity(one: Survey) -> object:
        return one.models, {name: command.code_of(script) for name, script in one.setup.scripts.items()}

    if others and identity(found) != identity(others[0]):
        message = f"Its base model or scripts are not the same as on {others[0].setup.pod}"
        raise Blocked("pod.differs", message, "Run `podgate sync`.", found.setup.pod)
    for recipe in (recipe for recipe in checked.recipes if others and recipe.resources.nodes > 1):
        if listed := found.setup.unlike(others[0].setup, recipe):
            message = f"It cannot train together with {others[0].setup.pod}: {listed}"
            raise Blocked("pod.differs", message, "Run `podgate sync`.", found.setup.pod)
    return found


def _within_means(
    run: ActiveRun, inputs: Inputs, expected: estimates.Estimate, surveys: list[Survey]
) -> list[Finding]:
    disks = [survey.health.facts.get("disk") if survey.health.facts else None for survey in surveys]
    free = sum(disk["free_bytes"] for disk in disks if disk) if all(disks) else None
    found = demote(estimates.beyond_means(inputs, expected, free), run.lab.fleet.policy.allow)
    if faults(found):
        raise Blocked.by(found)
    return found
