"""`retire`, `restore`, `upload` and `verify`. Each checks its names before a server is started for it."""

from argparse import Namespace
from typing import Any

from podgate.archive.places import place_of, pod_and_path
from podgate.archive.planning import Request
from podgate.cli.context import allowed, fleet_of
from podgate.cli.gated import run_flow
from podgate.cli.output import Outcome


def retire(arguments: Namespace) -> Outcome:
    fleet = fleet_of(arguments)
    fleet.select(arguments.pods)
    parameters = _taken(arguments, "patterns", "to", "discard", "secrets_to", "proof")
    Request(retire=True, **parameters).archives(fleet)
    return run_flow(fleet, arguments, "retire", pods=arguments.pods, allow=allowed(arguments), **parameters)


def restore(arguments: Namespace) -> Outcome:
    fleet = fleet_of(arguments)
    if arguments.onto is not None:
        fleet.pod(arguments.onto)
    if arguments.source is not None:
        fleet.archive(arguments.source)
    return run_flow(
        fleet, arguments, "restore", **_taken(arguments, "retired", "source", "pods", "onto", "into")
    )


def upload(arguments: Namespace) -> Outcome:
    fleet = fleet_of(arguments)
    pod_and_path(fleet, arguments.source)
    fleet.archive(arguments.to)
    return run_flow(
        fleet, arguments, "upload", **_taken(arguments, "source", "to", "as_path", "secrets_to", "proof")
    )


def verify(arguments: Namespace) -> Outcome:
    fleet = fleet_of(arguments)
    pod_and_path(fleet, arguments.source)
    place_of(fleet, arguments.against)
    return run_flow(fleet, arguments, "verify", **_taken(arguments, "source", "against", "ignore", "proof"))


def _taken(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def recheck(arguments: Namespace) -> Outcome:
    return run_flow(
        fleet_of(arguments), arguments, "recheck", archive=arguments.archive, proof=arguments.proof
    )
