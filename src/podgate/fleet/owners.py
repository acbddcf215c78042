"""Note who has a pod's GPUs, for the board."""

import contextlib

from podgate.agent import claims
from podgate.errors import PodgateError
from podgate.fleet.inventory import Pod
from podgate.fleet.lab import Lab


def note_owners(lab: Lab, pod: Pod, on_gpus: bool) -> None:
    """If the pod does not answer, the board shows how old its last word is."""
    link = lab.link(pod)
    with contextlib.suppress(PodgateError):
        slots = link.remote(claims.slots)(link.site, on_gpus)
        lab.ledger.pods.note_owners(pod.name, {slot["name"]: slot["taken_by"] for slot in slots})
