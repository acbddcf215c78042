"""From a checked recipe and the pods' answers to the inputs that a person approves."""

import dataclasses
import hashlib
import json
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from podgate.agent import command, seals
from podgate.agent.findings import Finding, demote, faults
from podgate.agent.messages import Git
from podgate.data.checking import digest_of
from podgate.errors import Blocked, UsageError
from podgate.fleet.context import RunContext
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.manifest import Origin
from podgate.ledger.plan import Plan
from podgate.report.document import Section
from podgate.report.outcome import Outcome
from podgate.training import estimates
from podgate.training.ancestry import HASH_SECONDS, weights_of, whole_places
from podgate.training.checking import Checked, CheckedStage
from podgate.training.keeping import archived_checkpoints, fetch, require_private
from podgate.training.launching import output_of, stage_folder
from podgate.training.manifest import (
    Context,
    DataFile,
    Inputs,
    Rehearsal,
    Setup,
    StagePlan,
    git_state,
    recipe_of,
    shape_of,
)
from podgate.training.plan_tables import plan_sections, substitutions
from podgate.training.probe import kept_bundle, trainer_bundle
from podgate.training.surveying import Survey
from podgate.training.templates import Chat, chat_of

# The keys of a recipe that decide its result. Data and base model count by their hashes.
DECISIVE = {
    "method",
    "seed",
    "dtype",
    "quantization",
    "adapter",
    "merge",
    "reward",
    "train",
    "resources",
    "command",
}


@dataclass(frozen=True)
class Draft:
    """A plan, but for its rehearsals."""

    checked: Checked
    surveys: list[Survey]
    inputs: Inputs
    findings: list[Finding]


def draft_plan(
    run: RunContext, checked: Checked, surveys: list[Survey], fresh: bool, approved: Inputs | None
) -> Draft:
    inputs = _inputs_of(run, checked, surveys, approved)
    findings = list(substitutions(inputs))
    findings += [f for s in surveys for f in (*s.health.findings, *s.findings) if f.code != "pod.idle"]
    if checked.pipeline.reuses and not fresh:
        findings += _skip_sealed(run, inputs, approved)
    _find_resume_points(run, inputs)
    _refuse_taken_outputs(run, inputs, run.id)
    for name, archive in inputs.archives.items() if not approved else ():
        require_private(run, surveys[0].health.pod, name, archive)
    return Draft(checked, surveys, inputs, findings)


def plan_of(
    run: RunContext,
    draft: Draft,
    rehearsals: dict[str, Rehearsal],
    overrides: Sequence[str],
    passed_over: list[Finding],
) -> Plan:
    checked, surveys, inputs = draft.checked, draft.surveys, draft.inputs
    expected = estimates.estimate(inputs, rehearsals)
    means = _within_means(run, draft, expected) if expected else []
    checkouts = {s.setup.pod: s.health.facts.get("checkout") for s in surveys if s.health.facts}
    context = Context(
        recipe_file=str(checked.pipeline.path),
        overrides=list(overrides),
        extra=checked.pipeline.extra,
        data_files={
            key: {name: str(split.source) for name, split in stage.data.splits.items()} if stage.data else {}
            for key, stage in checked.stages.items()
        },
        data_origins={key: _origins(stage) for key, stage in checked.stages.items()},
        git=git_state(checked.pipeline.path.parent),
        pod_git={pod: Git(sha=c["commit"], dirty=bool(c["changed"])) for pod, c in checkouts.items() if c},
        rehearsals=rehearsals,
        estimate=dataclasses.asdict(expected) if expected else None,
    )
    return Plan(
        title=f"Train {inputs.track} on {', '.join(inputs.pods)}",
        choices=["approve"],
        inputs=inputs.model_dump(mode="json"),
        context=context.model_dump(mode="json"),
        uses=_paths_used(run, inputs, run.id),
        sections=plan_sections(run.ledger, checked, inputs, surveys, expected),
        findings=list(dict.fromkeys([*checked.findings, *passed_over, *draft.findings, *means])),
    )


def dry_run_of(plan: Plan) -> Outcome:
    closing = Section(lines=["This was a dry run: nothing was trained or registered."])
    data = {"dry_run": True, "estimate": plan.context["estimate"], "rehearsals": plan.context["rehearsals"]}
    return Outcome(data, [Section(heading=plan.title), *plan.sections, closing], plan.findings)


def _within_means(lab: Lab, draft: Draft, expected: estimates.Estimate) -> list[Finding]:
    disks = [survey.health.facts.get("disk") if survey.health.facts else None for survey in draft.surveys]
    free = sum(disk["free_bytes"] for disk in disks if disk) if all(disks) else None
    found = demote(estimates.beyond_means(draft.inputs, expected, free), lab.fleet.policy.allow)
    if faults(found):
        raise Blocked.by(found)
    return found


def _inputs_of(lab: Lab, checked: Checked, surveys: Sequence[Survey], approved: Inputs | None) -> Inputs:
    stages: dict[str, StagePlan] = {}
    before: dict[str, StagePlan] = {}
    policies: dict[str, StagePlan] = {}  # As `before`, but for the stages that make a reward model.
    for key, stage in checked.stages.items():
        earlier = before.get(stage.cell.name)
        _refuse_other_adapter(lab, stage, policies.get(stage.cell.name))
        stages[key] = before[stage.cell.name] = _stage_plan(stage, surveys[0], earlier)
        if not stage.recipe.kind.scores:
            policies[stage.cell.name] = stages[key]
        if approved and key in approved.stages:  # Asked again, the probe is sent no rows to count.
            stages[key].pieces, stages[key].kept = approved.stages[key].pieces, approved.stages[key].kept
    inputs = Inputs(
        track=checked.pipeline.name,
        recipe_sha256=checked.pipeline.sha256,
        stages=stages,
        pods=_as_nodes([_as_used(survey.setup, checked) for survey in surveys], checked),
        archives={r.archive: lab.fleet.archive(r.archive) for r in checked.recipes if r.archive},
        bundle=trainer_bundle().sha256,
        allowed=lab.fleet.policy.allow,
    )
    if approved and approved.bundle != inputs.bundle and kept_bundle(lab, approved.bundle).exists():
        # podgate was upgraded while the gate waited. What was approved is the trainer of that time.
        inputs.bundle = approved.bundle
        for key, shown in approved.stages.items():
            if key in stages and shown.chat is None:
                stages[key].chat = None
    return inputs


def _skip_sealed(lab: Lab, inputs: Inputs, shown: Inputs | None) -> list[Finding]:
    """Skip each cell's stages up to the last one that an earlier run has sealed and that can still be had."""
    found: list[Finding] = []
    for keys in inputs.cells().values():
        for position, key in reversed(list(enumerate(keys))):
            alike = reversed(lab.ledger.checkpoints.with_fingerprint(inputs.stages[key].fingerprint))
            offered = (
                c for c in alike if not shown or key not in shown.stages or shown.stages[key].sealed == c.id
            )
            sealed = next((c for c in offered if c.track == inputs.track and _can_be_had(lab, c)), None)
            if sealed:
                found += _other_code(key, sealed, inputs)
                for skipped in reversed(keys[: position + 1]):
                    assert sealed
                    inputs.stages[skipped].sealed = sealed.id
                    sealed = lab.ledger.checkpoints.find(sealed.parent or "")
                break
    return found


def _find_resume_points(run: RunContext, inputs: Inputs) -> None:
    """`resume_from` carries a run on under a new approval, as after a limit or a cancellation."""
    setup, wanted = next(iter(inputs.pods.values())), None
    for key, stage in inputs.stages.items():
        if stage.recipe.resume_from and not stage.sealed:
            wanted = stage.recipe.resume_from
            stage.resume_from = _checkpoint_of(run, wanted, setup, key, stage.fingerprint)
    if wanted and not any(stage.resume_from for stage in inputs.stages.values()):
        message = f"{wanted} has no sealed, whole checkpoint that was made with this recipe, data and model"
        raise Blocked("resume.no_checkpoint", message, "Leave resume_from out, to start afresh.", setup.pod)
    if wanted:
        inputs.pods = {setup.pod: setup}


def _checkpoint_of(run: RunContext, named: str, setup: Setup, key: str, fingerprint: str) -> str | None:
    """A folder, or a run's newest: on the pod, or else from its archive."""
    link = run.link(run.fleet.pod(setup.pod))
    if named.startswith("/"):
        seal = link.remote(seals.whole, HASH_SECONDS)(named)
        return named if seal and seal["fingerprint"] == fingerprint else None
    folder = posixpath.join(stage_folder(setup, run_named(run, named), key), "checkpoints")
    if newest := link.remote(seals.newest_whole, HASH_SECONDS)(folder, fingerprint)[0]:
        return newest
    for receipt in archived_checkpoints(run.ledger, run_named(run, named), key)[:1]:
        return _checkpoint_of(run, fetch(run, receipt, link.pod), setup, key, fingerprint)
    return None


def _refuse_taken_outputs(lab: Lab, inputs: Inputs, run_id: str) -> None:
    for setup in inputs.pods.values():
        link = lab.link(lab.fleet.pod(setup.pod))
        for key, stage in inputs.stages.items():
            if stage.recipe.command and stage.recipe.command.output and not stage.sealed:
                output = output_of(stage, setup, stage_folder(setup, run_id, key))
                if link.remote(command.is_taken)(output):
                    message = f"{output} is not empty, and the script could replace what is there"
                    raise Blocked(
                        "command.output_taken", message, "Retire it, or name another output.", setup.pod
                    )


def _paths_used(lab: Lab, inputs: Inputs, run_id: str) -> dict[str, list[str]]:
    used: dict[str, set[str]] = {name: set() for name in inputs.all_pods()}
    for key, stage in inputs.stages.items():
        for name, setup in inputs.all_pods().items():
            used[name].add(stage_folder(setup, run_id, ""))
            models = (str(pin["name"]) for pin in (stage.base_model, stage.reward_model) if pin)
            used[name].update(path for path in (*models, stage.resume_from or "") if path.startswith("/"))
            if stage.recipe.script:
                used[name].add(setup.scripts[stage.recipe.script]["path"])
            if stage.recipe.command:
                used[name].add(output_of(stage, setup, stage_folder(setup, run_id, key)))
        judge = stage.reward_model and lab.ledger.checkpoints.find(stage.reward_model["name"])
        for parent in filter(None, (stage.start, stage.sealed, judge.id if judge else None)):
            for place in lab.ledger.checkpoints.get(parent).held("pod"):
                used.setdefault(place.name, set()).add(place.path)
    return {name: sorted(paths) for name, paths in used.items()}


def _stage_plan(stage: CheckedStage, survey: Survey, earlier: StagePlan | None) -> StagePlan:
    recipe, splits = stage.recipe, stage.data.splits if stage.data else {}
    model = survey.models.get(stage.base_model or "")
    judge = survey.models[recipe.reward.model] if recipe.reward and recipe.reward.model else None
    start = stage.start.id if stage.start and not earlier else None
    decisive = [
        recipe.model_dump(
            include=DECISIVE - ({"adapter", "train"} if recipe.command else set()),
            exclude={"resources": {"rent"}},
        ),
        {name: path.stem for name, path in stage.frozen.items()},
        [pin and (pin["revision"] or pin["digest"] or pin["name"]) for pin in (model, judge)],
        recipe.script and [command.code_of(survey.setup.scripts[recipe.script]), _values_used(stage)],
        earlier.fingerprint if earlier else start,
        *([stage.chat.model_dump(exclude={"name"})] if stage.chat != Chat() else []),
        *(recipe.data.model_dump(include={"too_long"}).values() if recipe.data else []),
    ]
    answer = None if recipe.command else survey.answers[shape_of(recipe)]
    frozen, rows = (answer["chat"], answer.get("rows", {}).get("train")) if answer else (None, None)
    return StagePlan(
        cell=stage.cell.name,
        stage=stage.name,
        condition=stage.cell.condition,
        values=stage.cell.values,
        recipe=recipe,
        data={name: DataFile(sha256=split.sha256, rows=split.scan.rows) for name, split in splits.items()},
        dataset=stage.data.dataset if stage.data else None,
        base_model=model,
        reward_model=judge,
        chat=None if recipe.command else Chat(**frozen) if frozen else stage.chat,
        pieces=answer.get("pieces") if answer else None,
        kept=rows["kept"] if rows and rows["dropped"] else None,
        start=start,
        fingerprint=hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest(),
    )


def _origins(stage: CheckedStage) -> dict[str, Origin]:
    splits = stage.data.splits.items() if stage.data else ()
    return {
        name: {
            "name": origin.name,
            "files": list(map(str, origin.files)),
            "columns": origin.columns,
            "digest": digest_of(origin) if origin.takes else split.scan.digest,
        }
        for name, split in splits
        if not (origin := split.origin).is_one_file or origin.name.startswith(("hf:", "s3://"))
    }


def _values_used(stage: CheckedStage) -> dict[str, str]:
    texts = stage.recipe.command.texts() if stage.recipe.command else ()
    return {
        name: value for name, value in stage.cell.values.items() if any(f"{{{name}}}" in t for t in texts)
    }


def _as_nodes(setups: list[Setup], checked: Checked) -> dict[str, Setup]:
    """A run on several pods has the first as its home, and the others as that one's peers."""
    if checked.nodes > 1:
        setups = [setups[0].model_copy(update={"peers": setups[1:]})]
    return {setup.pod: setup for setup in setups}


def _as_used(setup: Setup, checked: Checked) -> Setup:
    """A venv that the run does not use may change without voiding the approval."""
    used = {"command" if recipe.command else "trainer" for recipe in checked.recipes}
    return setup.model_copy(update={"venvs": {name: setup.venvs[name] for name in sorted(used)}})


def _refuse_other_adapter(lab: Lab, stage: CheckedStage, earlier: StagePlan | None) -> None:
    before = earlier.recipe if earlier else None
    if not earlier and (adapter := weights_of(lab.ledger, stage.start)[1]):
        before = recipe_of(adapter.manifest)
    if (
        before
        and before.adapter
        and stage.recipe.adapter
        and not (before.merge or before.command or stage.recipe.command)
    ):
        old, new = (
            recipe.adapter.model_dump(exclude={"dropout"})
            for recipe in (before, stage.recipe)
            if recipe.adapter
        )
        if old != new:
            message = f"{stage.name or 'The run'} goes on training an adapter with {old}, and asks for {new}"
            raise UsageError("config.invalid", message, "Give both the same adapter, or merge the first.")


def _can_be_had(lab: Lab, checkpoint: Checkpoint) -> bool:
    """The stage after a reward model also needs the weights that that one started from."""
    below = weights_of(lab.ledger, checkpoint) if checkpoint.is_reward_model else ()
    needed = filter(None, (checkpoint, *below))
    return all(one.held("archive") or next(whole_places(lab, one), None) for one in needed)


def _other_code(key: str, sealed: Checkpoint, inputs: Inputs) -> Iterator[Finding]:
    setup = next(iter(inputs.pods.values()))
    then, now = sealed.manifest, setup.environment(inputs.stages[key].recipe)
    changed = [name for name in ("libraries", "dtype") if then.get(name) != now.get(name)]
    chat = inputs.stages[key].chat
    changed += ["chat template"] if chat and chat.sha256 != chat_of(sealed).sha256 else []
    old, new = then.get("script") or then.get("reward_script"), now.get("script") or now.get("reward_script")
    if old and new and old["commit"] != new["commit"]:  # What it starts or reads is not in the fingerprint.
        changed.append("commit")
    if changed:
        message = f"{key} is skipped for {sealed.id}, which was made with other {' and '.join(changed)}"
        yield Finding("stage.reused", "warning", message, "If that matters, add --fresh.")


def run_named(lab: Lab, name: str) -> str:
    checkpoint = lab.ledger.checkpoints.find(name)
    return checkpoint.run_id if checkpoint else lab.ledger.runs.get(name).id
