"""Why something on a pod may not go now. It is asked for the plan, and again just before removing."""

from collections.abc import Iterable, Sequence

from podgate.agent import litter
from podgate.agent.files import within
from podgate.agent.findings import Finding, faults
from podgate.cleaning.holds import Holds
from podgate.cleaning.items import Item
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Pod
from podgate.fleet.volumes import Volumes
from podgate.ledger.checkpoints import Checkpoint, Place


def guard(run: RunContext, pod: Pod, items: Sequence[Item], holds: Holds, volumes: Volumes) -> list[Finding]:
    """Keeps each item that is held or in use. Returns what could not be asked."""
    if not items:
        return []
    link, held = run.link(pod), dict(holds.paths)
    places = [path for *_, path in _places(pod, holds.models, volumes)]
    targets = link.remote(litter.linked_from, 600)(places) if places else []
    held.update(dict.fromkeys(targets, "a model has a link to it"))
    spelt = {path: _seen(pod, volumes, path) for path in (*held, *holds.trees)}
    real = link.remote(litter.resolved)(sorted({one for some in spelt.values() for one in some}))
    paths, trees = (
        {form: why for path, why in table.items() for one in spelt[path] for form in (one, real[one])}
        for table in (held, holds.trees)
    )
    for item in items:
        of_run = item.kind in ("checkpoint", "scratch")
        reasons = [holds.of_run(item.name) if of_run else holds.names.get(item.name, "")]
        for own in item.stamps:
            reasons += [why for path, why in {**paths, **trees}.items() if within(path, own)]
            reasons += [why for path, why in trees.items() if within(own, path)]
        if why := next(filter(None, reasons), ""):
            item.keep(why)
    going = [item for item in items if item.goes]
    found = _users(pod, going, volumes)
    silence = [finding for finding in found if finding.code == "volume.unknown"]
    for item in going if faults(silence) else ():
        item.keep("a pod that may share the volume cannot be asked")
    return silence


def places_on(
    run: RunContext, pod: Pod, models: Iterable[Checkpoint], volumes: Volumes
) -> list[tuple[Checkpoint, Place, str]]:
    """The ledger's places on the pod or its volume, each with its real path there."""
    found = _places(pod, models, volumes)
    real = run.link(pod).remote(litter.resolved)([path for *_, path in found]) if found else {}
    return [(model, place, real[path]) for model, place, path in found]


def _places(pod: Pod, models: Iterable[Checkpoint], volumes: Volumes) -> list[tuple[Checkpoint, Place, str]]:
    peers = {peer.name: peer for peer in volumes.of(pod).pods}
    return [
        (model, place, place.path if peer == pod else pod.workspace + place.path[len(peer.workspace) :])
        for model in models
        for place in model.places
        if place.kind == "pod" and (peer := peers.get(place.name))
        if peer == pod or within(place.path, peer.workspace)
    ]


def _seen(pod: Pod, volumes: Volumes, path: str) -> list[str]:
    """A path of any pod of the volume, in the ways that this one may have it."""
    homes = [peer.workspace for peer in volumes.of(pod).pods if within(path, peer.workspace)]
    return [*(pod.workspace + path[len(home) :] for home in homes), path]


def _users(pod: Pod, items: Sequence[Item], volumes: Volumes) -> list[Finding]:
    """One question covers all, and only where something is in use are the halves asked about."""
    paths = [path for item in items for path in item.stamps]
    found = volumes.in_use(pod, paths, "clean.stayed") if items else []
    if users := [finding for finding in found if finding.code != "volume.unknown"]:
        if len(items) == 1:
            items[0].keep(users[0].message.partition(" is using ")[0] + " is using it")
        else:
            _users(pod, items[: len(items) // 2], volumes)
            _users(pod, items[len(items) // 2 :], volumes)
    return found
