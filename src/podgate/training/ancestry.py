"""What a registered model stands on, and where its files can be had."""

import hashlib
import json
import posixpath
from collections.abc import Iterator
from functools import partial

from podgate.agent import files, seals
from podgate.agent.messages import Pin
from podgate.errors import PodgateError, tolerated
from podgate.fleet.lab import Lab
from podgate.fleet.pods import HERE, Pod
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.ledger.ledger import Ledger

# Checking a seal reads every byte of a model.
HASH_SECONDS = 3600


def ancestors(ledger: Ledger, checkpoint: Checkpoint | None) -> Iterator[Checkpoint]:
    """Itself first."""
    while checkpoint:
        yield checkpoint
        checkpoint = ledger.checkpoints.find(checkpoint.parent) if checkpoint.parent else None


def weights_of(ledger: Ledger, checkpoint: Checkpoint | None) -> tuple[Checkpoint | None, Checkpoint | None]:
    """The whole model that takes the base's place, and the adapter on it.

    A script's report is passed over, and so is a reward model.
    """
    adapter = None
    for one in ancestors(ledger, checkpoint):
        if one.is_reward_model:
            continue
        if one.kind == "model":
            return one, adapter
        if one.kind == "adapter":
            adapter = adapter or one
        elif not adapter and any(name.endswith((".safetensors", ".bin", ".pt")) for name in one.files):
            message = f"{one.id} has weights, but no config.json or adapter_config.json at its top"
            raise PodgateError("model.unknown", message, "Have the script save the model in {output} itself.")
    return None, adapter


def pin_of(model: Checkpoint) -> Pin:
    digest = hashlib.sha256(json.dumps(model.files, sort_keys=True).encode()).hexdigest()
    return Pin(name=model.id, revision=None, digest=digest)


def is_whole(lab: Lab, checkpoint: Checkpoint, place: Place) -> bool:
    """Hash the files at a place on a pod, and have the registry say what was found."""
    seal = lab.link(lab.fleet.pod(place.name)).remote(seals.whole, HASH_SECONDS)(place.path)
    whole = seal is not None and seal["files"] == checkpoint.files
    gone = None if whole else place.gone or "missing or changed"
    if gone != place.gone:
        lab.ledger.checkpoints.set_place(checkpoint.id, place.model_copy(update={"gone": gone}))
    return whole


def whole_places(lab: Lab, checkpoint: Checkpoint, first: str = "") -> Iterator[Place]:
    """The pods that answer, and have it whole."""
    known = {*lab.fleet.pods, HERE}
    on_pods = [place for place in checkpoint.places if place.kind == "pod" and place.name in known]
    for place in sorted(on_pods, key=lambda place: place.name != first):
        with tolerated(f"check {place}"):
            if is_whole(lab, checkpoint, place):
                yield place


def copy_sealed(lab: Lab, source: Pod, path: str, target: Pod, folder: str) -> None:
    """Through this machine. The seal goes last."""
    reader, writer = lab.link(source), lab.link(target)
    seal, own = (
        reader.remote(seals.read)(path),
        reader.remote(files.sha256_of)(posixpath.join(path, seals.NAME)),
    )
    for name, sha256 in {**(seal["files"] if seal else {}), seals.NAME: own}.items():
        content = partial(reader.remote(files.read), posixpath.join(path, name))
        writer.ensure(posixpath.join(folder, name), sha256, content)
