"""From the pods' inventories to the plan of a retirement or an upload."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from podgate.agent.archive import planning
from podgate.agent.archive.planning import Summary, Wish
from podgate.agent.archive.receipts import ArchiveSettings
from podgate.agent.files import within
from podgate.agent.findings import Finding, as_text, errors, examples, faults, from_json
from podgate.archive import registered, tables
from podgate.archive.access import described, label, reach, scratch_folder
from podgate.errors import Blocked, PodgateError, UsageError
from podgate.fleet.context import RunContext
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Fleet, Pod
from podgate.fleet.volumes import Volumes
from podgate.ledger.plan import Plan
from podgate.workspace.config import Archive

DELETE, KEEP = "archive-then-delete", "archive-only"
Proof = Literal["read", "listing"]
RELATIVE = "A relative path starts at the pod's workspace."


class Request(BaseModel):
    retire: bool
    patterns: list[str]
    to: str
    secrets_to: str | None = None
    discard: list[str] = []
    base: str | None = None
    proof: Proof = "read"
    below_base: bool = Field(
        False, exclude=True
    )  # Each root goes to `base` plus its path from the workspace.

    def archives(self, fleet: Fleet) -> dict[str, Archive]:
        found = {name: fleet.archive(name) for name in (self.to, self.secrets_to) if name}
        if self.secrets_to and not found[self.secrets_to].takes_secrets:
            why = (
                "secrets never go to the Hub"
                if found[self.secrets_to].repo
                else "that bucket takes no secrets"
            )
            fix = "Name an archive that is a folder, or a bucket with `secrets: true`."
            raise UsageError("call.invalid", f"--secrets-to names {self.secrets_to}, and {why}", fix)
        if not self.patterns or not all(pattern.strip() for pattern in [*self.patterns, *self.discard]):
            raise UsageError("call.invalid", "A pattern is empty", "Check the variable that it came from.")
        for pod, colon, path in (pattern.partition(":") for pattern in self.patterns if self.retire):
            if colon and pod in fleet.pods:
                raise UsageError(
                    "call.invalid", "retire takes paths, not POD:PATH", f"Write: {path} --pods {pod}"
                )
        if self.base is not None and {"", ".", ".."} & set(self.base.split("/")):
            raise UsageError(
                "call.invalid", f"`{self.base}` is no path inside an archive", "Write it like models/v1."
            )
        return found


class Inputs(BaseModel):
    """What an approval to retire or upload covers."""

    request: Request
    archives: dict[str, ArchiveSettings]
    public: bool
    inventories: dict[str, str]  # Their digests, by pod.


class Context(BaseModel):
    folders: dict[str, str]  # Where each pod keeps the run's inventory and receipt.


@dataclass(frozen=True)
class Part:
    pod: Pod
    folder: str  # Where the pod keeps this run's inventory and receipt.
    summary: Summary

    @property
    def findings(self) -> list[Finding]:
        return from_json(self.summary["findings"], self.pod.name)

    @property
    def roots(self) -> list[str]:
        return [root["path"] for root in self.summary["roots"]]


@dataclass(frozen=True)
class Scope:
    """The pods of a request. One that cannot be reached is left out, unless it was approved."""

    request: Request
    archives: dict[str, Archive]
    shown: Plan | None
    volumes: Volumes | None  # Only a retirement cares who else mounts them.
    present: list[Pod]
    planned: list[Pod]
    absent: list[Finding]


def scope_of(lab: Lab, request: Request, pods: Sequence[Pod], shown: Plan | None) -> Scope:
    archives, volumes = request.archives(lab.fleet), Volumes(lab) if request.retire else None
    failures = volumes.failures if volumes else {}
    absent = [failures[pod.name].findings[0] for pod in pods if pod.name in failures]
    approved = Inputs.model_validate(shown.inputs).inventories if shown else {}
    if any(finding.pod in approved for finding in absent):
        raise Blocked.by(absent)
    present = [pod for pod in pods if pod.name not in failures]
    planned = [pod for pod in present if not shown or pod.name in approved]
    return Scope(request, archives, shown, volumes, present, planned, absent)


def take_inventory(run: RunContext, pod: Pod, scope: Scope, folder: str | None = None) -> Part:
    request, earlier = scope.request, None
    if scope.shown:
        folder = Context.model_validate(scope.shown.context).folders[pod.name]
        earlier = Inputs.model_validate(scope.shown.inputs).inventories[pod.name]
    folder, wish = (
        folder or scratch_folder(run, pod),
        wish_for(run, request, pod, scope.present, scope.volumes),
    )
    with reach(run, pod, scope.archives, folder, writing=True) as access:
        # Always a new job: an earlier inventory says nothing about now.
        job = access.job(f"{folder}/plan-{secrets.token_hex(3)}", planning.plan)
        return Part(pod, folder, job(run.fleet.site(pod), wish, access.specs, folder, earlier))


def plan_archiving(run: RunContext, scope: Scope, parts: Sequence[Part]) -> Plan:
    """A refusal on any pod stops the whole run."""
    request, volumes = scope.request, scope.volumes
    findings = [finding for part in parts for finding in part.findings]
    if not errors(findings):
        _refuse_changes(parts)
    parts = [part for part in parts if part.roots]
    for part in parts:
        findings += in_use(run, volumes, part.pod, part.roots, run.id) if volumes else []
    if faults(findings) or (scope.absent and not parts):
        raise Blocked.by(faults([*findings, *scope.absent]))
    if not request.retire and len([root for part in parts for root in part.roots]) != 1:
        message, fix = f"{request.patterns[0]} must name one file or folder that exists", RELATIVE
        raise UsageError("file.missing", message, fix, scope.present[0].name)
    if volumes:
        findings += registered.only_copies(run, volumes, {part.pod.name: part.roots for part in parts})
    return archive_plan(run, request, parts, [*findings, *scope.absent])


def wish_for(lab: Lab, request: Request, pod: Pod, selected: Sequence[Pod], volumes: Volumes | None) -> Wish:
    peers = volumes.of(pod).pods + volumes.of(pod).silent if volumes else []
    protected = {}
    for peer in peers:
        for path, what in (
            (peer.project, "project"),
            (peer.venv, "canonical venv"),
            (peer.trainer_venv, "trainer's venv"),
        ):
            if path and peer != pod and within(path, peer.workspace):
                protected[pod.workspace + path[len(peer.workspace) :]] = f"{peer.name}'s {what}"
    for name, archive in lab.fleet.archives.items():
        if archive.folder and archive.pod in (None, pod.name, *(peer.name for peer in peers)):
            protected[lab.fleet.path_on(pod, archive.folder, f"archives.{name}.folder")] = (
                f"the archive {name}"
            )
    if pod.address is None:
        protected[str(lab.fleet.config)] = "podgate's configuration"
        protected[str(lab.fleet.root / ".podgate")] = "podgate's own folder"
    # One volume is planned by the first of its pods, which takes on the patterns as the others spell them.
    sharing = [peer for peer in selected if volumes and peer in volumes.of(pod).pods] or [pod]
    others = [] if sharing[0] == pod else [pod.workspace]
    respelt = [
        pod.workspace + p[len(s.workspace) :]
        for p in request.patterns
        for s in sharing
        if within(p, s.workspace)
    ]
    for other in selected:  # Two pods on one box each plan their own workspace.
        nested = within(other.workspace, pod.workspace) or within(pod.workspace, other.workspace)
        others += [other.workspace] if _box(other) == _box(pod) and not nested else []
    return Wish(
        retire=request.retire,
        patterns=list(dict.fromkeys([*request.patterns, *respelt])),
        discard=request.discard,
        to=request.to,
        secrets_to=request.secrets_to,
        base=request.base,
        below_base=request.below_base,
        protected=protected,
        others=others,
    )


def _box(pod: Pod) -> str:
    return pod.address.name if pod.address and pod.address.name != "localhost" else "127.0.0.1"


def in_use(lab: Lab, volumes: Volumes, pod: Pod, roots: Sequence[str], run_id: str) -> list[Finding]:
    """A run can depend on files that none of its processes has open, such as its base model."""
    found = volumes.in_use(pod, roots, "retire.in_use")
    for operation in lab.ledger.gates.under_way():
        for name, paths in operation.plan.uses.items() if operation.run_id != run_id else ():
            for path in filter(None, (volumes.seen_from(pod, name, path) for path in paths)):
                if any(within(path, root) or within(root, path) for root in roots):
                    fix = f"Let it finish, or run `podgate cancel {operation.run_id}`."
                    found.append(
                        Finding(
                            "retire.in_use", "error", f"{operation.run_id} is using {path}", fix, pod.name
                        )
                    )
    return found


def archive_plan(lab: Lab, request: Request, parts: Sequence[Part], findings: Sequence[Finding]) -> Plan:
    archives = request.archives(lab.fleet)
    warnings = [*findings, *_about_archives(request, parts, archives)]
    for glob in request.discard if parts else ():
        if not any(glob in part.summary["named"] for part in parts):
            warnings.append(
                Finding(
                    "retire.no_match", "warning", f"--discard {glob} matches nothing", "Check its spelling."
                )
            )
    for pattern in request.patterns:
        if not any(pattern in part.summary["matched"] for part in parts):
            fix = "Correct the pattern. A relative one starts at the pod's workspace."
            warnings.append(
                Finding("retire.no_match", "warning", f"Nothing on the pods matches {pattern}", fix)
            )
    # An upload needs no approval, unless it would publish files that were meant to be private.
    surprising = any(f.code == "archive.public" for f in warnings) and archives[request.to].private
    to = archives[request.to]
    place = label(to).replace("{workspace}", lab.fleet.pod(to.pod).workspace if to.pod else "{workspace}")
    names = ", ".join(part.pod.name for part in parts)
    return Plan(
        title=f"{'Retire from' if request.retire else 'Upload from'} {names or 'no pod'} to {request.to}",
        choices=[DELETE, KEEP] if request.retire else ["approve"],
        inputs=Inputs(
            request=request,
            archives=described(archives),
            public=any(finding.code == "archive.public" for finding in warnings),
            inventories={part.pod.name: part.summary["digest"] for part in parts},
        ).model_dump(),
        context=Context(folders={part.pod.name: part.folder for part in parts}).model_dump(),
        uses={part.pod.name: [as_text(root) for root in part.roots] for part in parts},
        sections=tables.plan_sections(
            request.retire,
            {part.pod.name: part.summary for part in parts},
            place,
            request.proof if to.repo else "read",
        ),
        findings=warnings,
        only_adds=not parts or not (request.retire or surprising),
    )


def _refuse_changes(parts: Sequence[Part]) -> None:
    """After an approval: name what has changed. That fails the run, as it would just before an unlink."""
    changed = [
        Finding(
            "retire.changed",
            "error",
            examples("These changed, appeared or went since the plan", part.summary["changed"]),
            "",
            part.pod.name,
        )
        for part in parts
        if part.summary["changed"]
    ]
    if changed:
        raise PodgateError.by(changed)


def _about_archives(
    request: Request, parts: Sequence[Part], archives: Mapping[str, Archive]
) -> list[Finding]:
    found = []
    for name, archive in archives.items():
        total = sum(part.summary["sends"][name] for part in parts)
        for part in parts:
            about, pod = part.summary["archives"][name], part.pod.name
            needed = part.summary["sends"][name] if archive.folder and not archive.pod else total
            if about["public"]:
                fix = "If that is not meant, reject this and make it private."
                found.append(
                    Finding(
                        "archive.public",
                        "warning",
                        f"{archive.repo or archive.s3} is PUBLIC: anyone can read it",
                        fix,
                    )
                )
            if about["free_bytes"] is not None and about["free_bytes"] < needed:
                free = tables.size(about["free_bytes"])
                left = f"left of {about['limit']}" if about["limit"] else "free"
                message = f"{label(archive, pod)} has {free} {left}, and needs {tables.size(needed)}"
                fix = (
                    "Unless the account is paid for, make room or use a bucket."
                    if archive.repo
                    else "Make room, or the copy will fail."
                )
                found.append(Finding("archive.no_room", "warning", message, fix))
            if request.retire and needed and name in part.summary["same_volume"]:
                message = f"The archive {name} is on the same disk, so what goes there frees no space and shares its fate"
                found.append(
                    Finding(
                        "archive.same_disk",
                        "warning",
                        message,
                        "Prefer another pod, a bucket or the Hub.",
                        pod,
                    )
                )
    return list(dict.fromkeys(found))
