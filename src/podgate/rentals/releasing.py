"""Give a pod back: find what is only there, archive and prove it, and only then terminate."""

import glob
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from podgate.agent import idle, leftovers
from podgate.agent.archive import receipts
from podgate.agent.files import within
from podgate.agent.findings import Finding, as_text, errors, examples
from podgate.archive import registered, sending, tables
from podgate.archive.access import described, label, scratch_folder
from podgate.archive.planning import Part, Request, Scope, take_inventory
from podgate.errors import Blocked, PodgateError, PodLost, UsageError, tolerated
from podgate.fleet.context import RunContext
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Fleet, Pod
from podgate.fleet.rented import kind_of, look
from podgate.fleet.volumes import Volumes
from podgate.ledger.plan import Plan
from podgate.ledger.rentals import Rental
from podgate.rentals import machines
from podgate.report.document import Section, count
from podgate.report.outcome import Outcome
from podgate.training.ancestry import HASH_SECONDS, is_whole
from podgate.workspace.config import Archive

EVERYTHING = "*"
LISTED = 30


class Inputs(BaseModel):
    """What an approval to release covers."""

    token: str
    discard: list[str]
    safe: list[str] = []  # Paths that are archived already, or that a training's plan discards.
    leftovers: str | None = None  # Their digest. None if the disk was not looked at.
    inventory: str | None = None  # Its digest. None if there is nothing to archive.
    to: str | None = None
    archives: dict[str, receipts.ArchiveSettings] = {}


@dataclass(frozen=True)
class Wish:
    to: str | None = None
    secrets_to: str | None = None
    discard: Sequence[str] = ()
    safe: Sequence[str] = ()


def rental_of(lab: Lab, name: str) -> Rental:
    if rental := lab.ledger.rentals.holding(name):
        return rental
    lab.fleet.pod(name)
    raise UsageError(
        "pod.unknown", f"podgate did not rent {name}", f"`podgate pods remove {name}` forgets a listed pod."
    )


def archive_off(fleet: Fleet, pod: str, name: str) -> str:
    archive = fleet.archive(name)
    if archive.folder and archive.pod in (None, pod):
        fix = "Name a Hub archive, or give that one the `pod` that it is on, such as a local one."
        raise UsageError(
            "release.no_archive", f"The archive {name} would be on the rented pod's own disk", fix
        )
    return name


def refuse_busy(lab: Lab, rental: Rental, run_id: str = "") -> None:
    """Asks the ledger, and then the pod."""
    users = [
        one.run_id
        for one in lab.ledger.gates.under_way()
        if rental.pod in one.plan.uses and one.run_id != run_id
    ]
    users += [rental.run_id] if rental.run_id != run_id and lab.ledger.runs.get(rental.run_id).is_open else []
    for user in users:
        raise Blocked(
            "release.busy",
            f"{user} is using it",
            f"Let it finish, or run `podgate cancel {user}`.",
            rental.pod,
        )
    if rental.is_ready and rental.state == "running":
        link = lab.link(lab.fleet.pod(rental.pod))
        if jobs := link.remote(idle.activity)(link.site)["jobs"]:
            raise Blocked(
                "release.busy", examples("It is at work", jobs), "Let that finish, or stop it.", rental.pod
            )


def plan_release(run: RunContext, name: str, wish: Wish) -> Plan:
    rental = look(run, rental_of(run, name))
    inputs = Inputs(token=rental.token, discard=list(wish.discard))
    sections, findings = list[Section](), list[Finding]()
    try:
        refuse_busy(run, rental, run.id)
        if rental.is_ready and rental.state != "gone" and not rental.is_doomed:
            inputs, sections, findings = _survey(run, rental, wish)
    except PodLost as lost:
        if EVERYTHING not in wish.discard:
            fix = f"Or give it up unseen, with all that is on it: `podgate release {name} --discard '*'`."
            raise Blocked.by(
                [
                    *lost.findings,
                    Finding("release.unseen", "unknown", "Its disk cannot be looked at", fix, name),
                ]
            ) from None
        findings = [
            Finding("release.unseen", "warning", "ALL THAT IS ON ITS DISK IS DISCARDED, UNSEEN", "", name)
        ]
    ending = f"{name} is then terminated at {rental.offer.provider}, with its disk. Only its workspace is looked at."
    return Plan(
        title=f"Release {name}, at ${rental.rate:.2f} an hour",
        choices=["approve"],
        inputs=inputs.model_dump(),
        sections=[*sections, Section(lines=[ending])],
        findings=findings,
    )


def release(run: RunContext, plan: Plan, by: str, receipt: str, why: str) -> Outcome:
    """If its files cannot be archived, the pod is stopped where that keeps them, and never terminated."""
    inputs, outcome = Inputs.model_validate(plan.inputs), Outcome()
    rental = run.ledger.rentals.get(inputs.token)
    if inputs.leftovers and not rental.is_doomed and rental.state != "gone":
        try:
            machines.start(run, rental)
            outcome = _archive(run, rental, inputs, by, receipt) if inputs.inventory else outcome
        except PodgateError as error:
            return keep(run, rental, error)
        refuse_busy(run, look(run, rental), run.id)
        if _find(run, run.fleet.pod(rental.pod), inputs.discard, inputs.safe)["digest"] != inputs.leftovers:
            message = "Files have changed since the plan, so the pod stays, and goes on billing"
            raise PodgateError(
                "retire.changed", message, f"Run `podgate release {rental.pod}` again.", rental.pod
            )
    rental = machines.terminate(run, rental, rental.why if rental.is_doomed else why)
    return outcome + Outcome.saying(
        f"{rental.offer.provider} shows {rental.pod} as gone. It has cost ${rental.cost():.2f}."
    )


def keep(run: RunContext, rental: Rental, error: PodgateError) -> Outcome:
    """For a pod whose files could not be archived."""
    fate = "runs, and goes on billing"
    if kind_of(rental.offer.provider).can_stop and all(
        finding.code != "release.busy" for finding in error.findings
    ):
        with tolerated(f"stop {rental.pod}"):
            machines.stop(run, look(run, rental), "its files could not be archived")
            fate = "is stopped, and its disk goes on billing"
    if run.ledger.rentals.get(rental.token).state == "gone":
        return Outcome(findings=error.findings, verdict="failed")
    start = f"`podgate pods start {rental.pod}` and " * fate.startswith("is stopped")
    fix = f"Mend that, then run {start}`podgate release {rental.pod}`."
    kept = Finding(
        "release.kept",
        "error",
        f"Its files are not archived, so it was not terminated. It {fate}",
        fix,
        rental.pod,
    )
    return Outcome(findings=[*error.findings, kept], verdict="failed")


def _survey(run: RunContext, rental: Rental, wish: Wish) -> tuple[Inputs, list[Section], list[Finding]]:
    pod = run.fleet.pod(rental.pod)
    run.report(f"looking for what is only on {pod.name}")
    models = [
        (model, place)
        for model in run.ledger.checkpoints.all()
        for place in model.held("pod")
        if place.name == pod.name
    ]
    safe = [
        *wish.safe,
        *(place.path for model, place in models if model.held("archive") and is_whole(run, model, place)),
    ]
    found = _find(run, pod, wish.discard, safe)
    inputs = Inputs(token=rental.token, discard=list(wish.discard), safe=safe, leftovers=found["digest"])
    discarded = [path for paths in found["discarded"].values() for path in paths]
    findings = (
        list(registered.only_copies(run, Volumes(run, [pod.name]), {pod.name: discarded}))
        if discarded
        else []
    )
    sections = [
        _listed(f"DISCARDED, by --discard {given}", paths, pod) for given, paths in found["discarded"].items()
    ]
    sections += [
        _listed(f"Not archived: {rule}", paths, pod, 5) for rule, paths in found["passed_over"].items()
    ]
    if not found["paths"]:
        return inputs, [Section(lines=["Nothing needs archiving."]), *sections], findings
    to = archive_off(
        run.fleet, pod.name, wish.to or rental.terms.archive or _only_archive(run.fleet, pod, found["paths"])
    )
    patterns, secrets_to = (
        list(map(glob.escape, found["paths"])),
        wish.secrets_to and archive_off(run.fleet, pod.name, wish.secrets_to),
    )
    request = Request(
        retire=False,
        patterns=patterns,
        to=to,
        secrets_to=secrets_to,
        base=f"released/{rental.token}",
        below_base=True,
    )
    archives = request.archives(run.fleet)
    part = take_inventory(
        run, pod, Scope(request, archives, None, None, [pod], [pod], []), _folder(run, pod, inputs)
    )
    if refusals := list(_refusals(part, request, archives[to])):
        raise Blocked.by(refusals)
    inputs.inventory, inputs.to, inputs.archives = part.summary["digest"], to, described(archives)
    total = sum(root["fates"][fate][1] for root in part.summary["roots"] for fate in ("archive", "already"))
    archived = _listed(
        f"Only on {pod.name}, {tables.size(total)}: archived to {label(archives[to])}, and read back",
        found["paths"],
        pod,
    )
    archived.lines += found["notes"]
    return (
        inputs,
        [archived, *sections],
        [*findings, *(f for f in part.findings if f.code in ("archive.links", "model.broken"))],
    )


def _find(lab: Lab, pod: Pod, discard: Sequence[str], safe: Sequence[str]) -> leftovers.Leftovers:
    link = lab.link(pod)
    return link.remote(leftovers.find, HASH_SECONDS)(link.site, list(discard), list(safe))


def _archive(run: RunContext, rental: Rental, inputs: Inputs, by: str, name: str) -> Outcome:
    pod, archives = run.fleet.pod(rental.pod), {key: Archive(**keys) for key, keys in inputs.archives.items()}
    heading = receipts.Heading(
        run=name, to=str(inputs.to), proof="read", approved_by=by, archives=inputs.archives
    )
    sent, receipt = sending.send(
        run, pod, archives, _folder(run, pod, inputs), str(inputs.inventory), heading
    )
    if sent["changed"]:
        raise PodgateError(
            "retire.changed", examples("These changed, and were not archived", sent["changed"]), "", pod.name
        )
    run.ledger.receipts.store(name, receipt)
    registered.note_archived(run, Volumes(run, [pod.name]), pod, receipt)
    line = f"{pod.name}: {count(sent['files'], 'file')} proven in {inputs.to}."
    line += f" `podgate restore {name} --onto POD --into FOLDER` brings them back."
    return Outcome(
        {"pods": {pod.name: {"files": sent["files"], "receipt": sent["receipt_name"], "restore": name}}},
        [Section(lines=[line])],
    )


def _folder(run: RunContext, pod: Pod, inputs: Inputs) -> str:
    """Other files get other jobs."""
    return f"{scratch_folder(run, pod)}/release-{str(inputs.leftovers)[:12]}"


def _refusals(part: Part, request: Request, archive: Archive) -> Iterator[Finding]:
    yield from errors(part.findings)
    if missed := sorted(set(request.patterns) - set(part.summary["matched"])):
        message = examples("These were there a moment ago, and cannot be found", list(map(as_text, missed)))
        yield Finding("retire.changed", "error", message, "Run it again.", part.pod.name)
    if kept := part.summary["kept"]:
        message = examples(
            "These hold what the archive may not take, such as secrets", list(map(as_text, kept))
        )
        yield from (
            finding for finding in part.findings if finding.code in ("archive.secrets", "archive.kept")
        )
        yield Finding(
            "release.unarchived",
            "error",
            message,
            "Name a folder with --secrets-to, or --discard them.",
            part.pod.name,
        )
    if part.summary["archives"][request.to]["public"] and archive.private:
        fix = "Make it private, or give the archive `private: false`."
        yield Finding(
            "archive.public",
            "error",
            f"{archive.repo or archive.s3} is PUBLIC: anyone could read the files",
            fix,
        )


def _only_archive(fleet: Fleet, pod: Pod, paths: Sequence[str]) -> str:
    names = [
        name
        for name, archive in fleet.archives.items()
        if not archive.folder or archive.pod not in (None, pod.name)
    ]
    if len(names) != 1:
        message = examples("These are only on the pod", list(map(as_text, paths)))
        raise Blocked(
            "release.no_archive", message, "Name an archive with --to, or --discard them.", pod.name
        )
    return names[0]


def _listed(heading: str, paths: Sequence[str], pod: Pod, most: int = LISTED) -> Section:
    names = [
        posixpath.relpath(path, pod.workspace) if within(path, pod.workspace) else path for path in paths
    ]
    return Section(heading, examples("", names, most).split("\n")[1:])
