"""What one pod has of podgate's, and the fate of all that can be decided on that pod alone."""

import importlib.metadata
import itertools
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from podgate.agent import files, litter, llama, managed, tooling
from podgate.agent.findings import Finding
from podgate.archive.access import CLIENTS
from podgate.cleaning.guards import guard, places_on
from podgate.cleaning.holds import Holds
from podgate.cleaning.items import Item, unknown
from podgate.errors import PodgateError
from podgate.fleet.bundles import bundle
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Pod
from podgate.fleet.volumes import Volumes
from podgate.ledger.runs import CLOSED
from podgate.training.ancestry import HASH_SECONDS
from podgate.training.inputs import data_store
from podgate.training.probe import kept_bundle, trainer_bundle
from podgate.workspace.folder import state_folder

WHY = {
    "venv": "this version would not use it",
    "bundle": "of another version",
    "tool": "of another version",
    "cache": "a cache",
    "data": "this machine has the original",
    "scratch": "its run has ended",
}


@dataclass
class Survey:
    """Checkpoints and copies that nothing holds are marked as going, and are still to be judged."""

    pod: Pod
    things: list[tuple[litter.Thing, Item]] = field(default_factory=list)
    registered: set[str] = field(default_factory=set)  # The paths that the ledger has as places.
    findings: list[Finding] = field(default_factory=list)
    answered: bool = True


def survey_pod(run: RunContext, pod: Pod, selected: list[Pod], holds: Holds, volumes: Volumes) -> Survey:
    try:
        peers = volumes.of(pod).pods
        is_first = next(one for one in selected if one in peers) == pod  # A volume is planned once.
        things = _things(run, pod, [peer.name for peer in peers] if is_first else [])
        current = _current(run, pod, peers, {min(one["stamps"]).split("/")[-2] for one in things})
        judged = [(thing, _item(run, thing, holds, current)) for thing in things if thing["name"] != run.id]
        findings = guard(run, pod, [item for _, item in judged if item.goes], holds, volumes)
        models = holds.models if any(thing["kind"] == "copy" for thing in things) else []
        places = {path for _, place, path in places_on(run, pod, models, volumes) if not place.gone}
    except PodgateError as error:
        return Survey(
            pod, findings=[unknown(f"{pod.name} could not be asked", error, pod.name)], answered=False
        )
    return Survey(pod, judged, places, findings)


def _things(run: RunContext, pod: Pod, sharing: list[str]) -> list[litter.Thing]:
    """A pod that sees the token has this machine's own folder, by whatever way."""
    link, token = run.link(pod), state_folder(run.fleet.root) / f"token-{secrets.token_hex(8)}"
    token.touch()
    try:
        return link.remote(litter.survey, HASH_SECONDS)(link.site, sharing, token.name)
    finally:
        token.unlink()


def _current(run: RunContext, pod: Pod, peers: list[Pod], folders: set[str]) -> set[str]:
    """The names of all that this version would use. Pods of one volume may need different venvs."""
    clients = [f"{name}=={importlib.metadata.version(name)}" for name in sorted(CLIENTS.values())]
    sets = (some for size in range(len(clients)) for some in itertools.combinations(clients, size + 1))
    paths = [tooling.uploader_folder(list(some)) for some in sets]
    paths += run.link(pod).remote(llama.current)() if "llama" in folders else []
    for link in map(run.link, peers if "venvs" in folders else ()):
        paths += link.remote(managed.current)(link.site)
    return {
        *(Path(path).name for path in paths),
        f"agent-{bundle().sha256[:16]}.zip",
        f"uploader-{bundle('uploader', main='podgate.uploader.main').sha256[:16]}.zip",
        trainer_bundle().sha256,
    }


def _item(run: RunContext, thing: litter.Thing, holds: Holds, current: set[str]) -> Item:
    kind, name, root = thing["kind"], thing["name"], thing["root"]
    shown = min(thing["stamps"])[len(root) + 1 :]
    if kind in ("data", "bundle"):
        shown = shown.replace(name, f"{name[:12]}…")
    elif kind == "scratch" and (more := len(thing["stamps"]) - 1):
        shown += f" and {more} beside it"
    item = Item(kind=kind, name=name, shown=shown, bytes=thing["bytes"], stamps=thing["stamps"], root=root)
    item.drop(WHY.get(kind, ""))
    if name in current:
        item.keep("this version uses it")
    elif thing["foreign"]:
        item.keep(f"it holds what podgate did not put there: {thing['foreign']}")
    elif kind == "data" and not files.holds(str(data_store(run.fleet) / f"{name}.jsonl"), name):
        item.keep("this machine has no whole original")
    elif kind == "bundle" and not files.holds(str(kept_bundle(run, name)), name):
        for other in holds.runs.values():
            operation = other.status not in CLOSED and run.ledger.gates.operation(other.id)
            if operation and operation.plan.inputs.get("bundle") == name and other.id not in holds.discard:
                item.keep(f"`--resume {other.id}` needs it")
    return item
