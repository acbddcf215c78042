"""`pods` and its commands."""

from argparse import Namespace

from podgate.cli.context import fleet_of, lab_of
from podgate.cli.output import Outcome
from podgate.errors import UsageError
from podgate.report.document import Section


def list_pods(arguments: Namespace) -> Outcome:
    pods = fleet_of(arguments).pods
    rows = [
        [p.name, p.place, "" if p.gpus is None else str(p.gpus), ", ".join(p.tags), p.venv]
        for p in pods.values()
    ]
    table = Section(columns=["Pod", "Address", "GPUs", "Tags", "Venv"], rows=rows)
    return Outcome({"pods": {name: pod.model_dump() for name, pod in pods.items()}}, [table])


def trust(arguments: Namespace) -> Outcome:
    from podgate.fleet.keys import key_from_file
    from podgate.fleet.ssh import SshRoute

    lab = lab_of(arguments)
    pod, keys = lab.fleet.pod(arguments.pod), lab.ledger.host_keys
    if pod.address is None:
        raise UsageError("call.invalid", f"{pod.name} is a local pod", "Only SSH pods have host keys.")
    before = keys.pinned(pod.name)
    route = SshRoute(pod.name, pod.address, key_from_file, keys.replace)
    route.connection()
    route.close()
    now = keys.pinned(pod.name)
    line = f"{pod.name} is pinned to {now}" + (
        f", in place of {before}." if before not in (None, now) else "."
    )
    return Outcome({"pod": pod.name, "host_key": now, "previous": before}, closing=[line])
