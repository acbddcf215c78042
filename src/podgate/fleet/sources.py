"""Where pods come from, beside podgate.yaml. Every command and worker sees what a source gives."""

from collections.abc import Callable, Iterable

from podgate.errors import UsageError
from podgate.fleet import rented
from podgate.fleet.pods import Fleet, Pod
from podgate.ledger.ledger import Ledger

SOURCES: list[Callable[[Fleet, Ledger], Iterable[Pod]]] = [rented.pods]


def with_all_pods(fleet: Fleet, ledger: Ledger) -> Fleet:
    """As they are now. `fleet` may have come through here before."""
    pods = {name: pod for name, pod in fleet.pods.items() if not pod.rented}
    for pod in (pod for source in SOURCES for pod in source(fleet, ledger)):
        if pods.setdefault(pod.name, pod) is not pod:
            message = f"{fleet.config} lists a pod `{pod.name}`, and a rented one has that name"
            raise UsageError("pod.exists", message, "Rename the one in podgate.yaml.")
    return fleet.model_copy(update={"pods": pods})
