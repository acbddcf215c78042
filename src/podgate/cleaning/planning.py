"""From the surveys of pods and archives to the plan of a cleaning."""

from collections.abc import Iterator, Sequence

from podgate.agent.findings import Finding, examples, faults
from podgate.cleaning import tables
from podgate.cleaning.archives import Shelf, judge_archive
from podgate.cleaning.copies import Judge
from podgate.cleaning.holds import Holds
from podgate.cleaning.items import Found, Inputs, Part, Request
from podgate.cleaning.pods import Survey
from podgate.cleaning.proofs import Proofs
from podgate.errors import Blocked
from podgate.fleet.context import RunContext
from podgate.ledger.plan import Plan
from podgate.report.outcome import Outcome


def judge_all(
    run: RunContext,
    request: Request,
    surveys: Sequence[Survey],
    shelves: Sequence[Shelf],
    holds: Holds,
    proofs: Proofs,
) -> Found:
    """Ages count from the run's start, so that waiting at the gate changes nothing."""
    judge, found = Judge(run, holds, proofs, run.created_at - request.seconds), Found()
    judge.pods(surveys)
    for survey in surveys:
        found.findings += survey.findings
        if survey.answered:
            found.parts[survey.pod.name] = Part(
                pod=survey.pod.name, items=[item for _, item in survey.things]
            )
    seen = []
    for shelf in shelves:
        found.findings += shelf.findings
        if shelf.look and (shelf.name, shelf.look) not in seen:  # Pods of one volume see the same folder.
            seen.append((shelf.name, shelf.look))
            found.parts[shelf.title] = judge_archive(run, shelf, shelf.look, holds, proofs, judge)
    found.findings += [*proofs.findings, *_warnings(request, found)]
    return found


def plan_cleaning(run: RunContext, request: Request, found: Found, shown: Plan | None) -> Plan:
    going = {
        title: part.model_copy(update={"items": part.going})
        for title, part in found.parts.items()
        if part.going
    }
    kinds = {item.kind for part in going.values() for item in part.items}
    plan = Plan(
        title=f"Clean {', '.join(going) or 'nothing'}",
        choices=["delete"],
        inputs=Inputs(request=request, parts=going).model_dump(),
        # A retirement would count on the files that go from an archive, and may take the copy that stays.
        uses={pod.name: ["/"] for pod in run.fleet.lasting() if kinds & {"checkpoint", "copy"}},
        sections=tables.sections(found),
        findings=list(dict.fromkeys(found.findings)),
    )
    new = [finding for finding in faults(found.findings) if shown and finding not in shown.findings]
    if shown and new and plan.digest != shown.digest:  # That may pass, so the approval stands.
        raise Blocked.by(new)
    return plan


def has_work(found: Found) -> bool:
    return any(part.going for part in found.parts.values())


def nothing_to_do(found: Found) -> Outcome:
    return Outcome({"removed": {}}, tables.sections(found), list(dict.fromkeys(found.findings))).judged()


def _warnings(request: Request, found: Found) -> Iterator[Finding]:
    only = [(title, item) for title, part in found.parts.items() for item in part.going if item.only_copy]
    if only:
        lines = [f"{title}: {item.shown} ({item.why})" for title, item in only]
        message = examples("These go for good, since --discard names them", lines, len(lines))
        yield Finding("clean.only_copy", "warning", message, "If that is not meant, reject this.")
    for name in request.discard:
        if not any(name in item.why.replace(",", " ").split() for _, item in only):
            fix = "The plan says why each copy stays. A training's own result goes with `podgate retire PATH --to ARCHIVE`."
            yield Finding("clean.no_match", "warning", f"--discard {name} removes no only copy", fix)
