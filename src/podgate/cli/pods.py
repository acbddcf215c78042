"""`pods` and its commands."""

from argparse import Namespace
from typing import Any

from podgate.cli.context import fleet_of, lab_of
from podgate.cli.output import Outcome
from podgate.errors import UsageError
from podgate.fleet.enrolment import enrol, parse_pods_conf, parse_ssh_command
from podgate.report.document import Section
from podgate.workspace.folder import find_config


def list_pods(arguments: Namespace) -> Outcome:
    pods = fleet_of(arguments).pods
    rows = [
        [
            p.name,
            p.place,
            "" if p.gpus is None else str(p.gpus),
            ", ".join(p.tags),
            p.venv,
            p.trainer_venv or "",
        ]
        for p in pods.values()
    ]
    table = Section(columns=["Pod", "Address", "GPUs", "Tags", "Venv", "Trainer's venv"], rows=rows)
    return Outcome({"pods": {name: pod.model_dump() for name, pod in pods.items()}}, [table])


def add(arguments: Namespace) -> Outcome:
    entry = parse_ssh_command(arguments.ssh)
    return _enrol(
        arguments, {arguments.name: entry if arguments.gpus is None else {**entry, "gpus": arguments.gpus}}
    )


def import_pods(arguments: Namespace) -> Outcome:
    return _enrol(arguments, parse_pods_conf(arguments.file))


def _enrol(arguments: Namespace, entries: dict[str, dict[str, Any]]) -> Outcome:
    outcomes = enrol(find_config(arguments.config), entries, arguments.update)
    closing = [
        *(f"{name}: {what}" for name, what in outcomes.items()),
        f"Next: podgate health --pods {','.join(outcomes)}",
    ]
    return Outcome({"pods": outcomes}, closing=closing)


def trust(arguments: Namespace) -> Outcome:
    from podgate.fleet.keys import key_from_file
    from podgate.fleet.ssh import SshRoute

    lab = lab_of(arguments)
    pod, keys = lab.fleet.pod(arguments.pod), lab.ledger.host_keys
    if pod.address is None:
        raise UsageError("call.invalid", f"{pod.name} is a local pod", "Only SSH pods have host keys.")
    pinned: dict[str, tuple[str | None, str]] = {}

    def replace(name: str, offered: str) -> str:
        pinned[name] = (keys.pinned(name), offered)
        return keys.replace(name, offered)

    route = SshRoute(pod.name, pod.address, key_from_file, replace)
    route.connection()
    route.close()
    lines = [
        f"{name} is pinned to {now}" + ("." if before in (None, now) else f", in place of {before}.")
        for name, (before, now) in pinned.items()
    ]
    before, now = pinned[pod.name]
    return Outcome({"pod": pod.name, "host_key": now, "previous": before}, closing=lines)
