"""`health`, `preflight`, `audit` and `sync`."""

from argparse import Namespace

from podgate.cli.context import allowed, fleet_of, lab_of
from podgate.cli.gated import run_flow
from podgate.cli.output import Outcome
from podgate.errors import UsageError
from podgate.fleet.health import PodHealth, examine, examine_all
from podgate.fleet.preflight import install_preflight
from podgate.fleet.tables import check_table


def health(arguments: Namespace) -> Outcome:
    with lab_of(arguments) as lab:
        examined = examine_all(lab, lab.fleet.select(arguments.pods), "quick" if arguments.quick else "full")
    return _verdicts(examined, passed=all(pod.healthy for pod in examined))


def preflight(arguments: Namespace) -> Outcome:
    with lab_of(arguments) as lab:
        pod = lab.fleet.pod(arguments.pod)
        found = examine(lab, pod, "launch")
        passed = not found.blocking(needs_gpu=pod.gpus != 0)
        outcome = _verdicts([found], passed)
        outcome.closing = [f"{pod.name} {'can' if passed else 'cannot'} launch."]
        if found.facts and not found.facts.get("write_failure"):
            outcome.data["standalone"] = path = install_preflight(lab, pod)
            outcome.closing.append(f"Scripts on the pod can make the same check: python {path} --json")
    return outcome


def audit(arguments: Namespace) -> Outcome:
    return _over_pods(arguments, "audit")


def sync(arguments: Namespace) -> Outcome:
    if arguments.ref is not None and (not arguments.ref or arguments.ref.startswith("-")):
        raise UsageError(
            "call.invalid", f"`{arguments.ref}` is not a ref", "Name a branch, a tag or a commit."
        )
    return _over_pods(arguments, "sync", ref=arguments.ref, exact=arguments.exact)


def _over_pods(arguments: Namespace, flow: str, **parameters: object) -> Outcome:
    fleet = fleet_of(arguments)
    fleet.select(arguments.pods)
    return run_flow(fleet, arguments, flow, pods=arguments.pods, allow=allowed(arguments), **parameters)


def _verdicts(examined: list[PodHealth], passed: bool) -> Outcome:
    return Outcome(
        {"pods": {pod.pod.name: pod.as_json() for pod in examined}},
        [check_table(examined)],
        [finding for pod in examined for finding in pod.findings],
        exit_status=int(not passed),
    )
