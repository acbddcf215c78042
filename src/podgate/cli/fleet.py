"""The commands for pods."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from podgate.cli import context
from podgate.cli.app import PODS, Allow, Detach, Pods, app
from podgate.errors import UsageError
from podgate.report.document import Section
from podgate.report.outcome import Outcome

if TYPE_CHECKING:
    from podgate.fleet.enrolment import Entry

pods_app = app.command(
    App(name="pods", help="List, add, remove, stop and start pods, and trust their host keys.", group=PODS)
)
Update = Annotated[bool, Parameter(help="change a pod that is already listed")]


@pods_app.command(name="list")
def list_pods() -> Outcome:
    """List the fleet."""
    pods = context.fleet().pods
    rows = [
        [
            p.name,
            p.place + (f" ({p.rented.provider}, {p.rented.state})" if p.rented else ""),
            "" if p.gpus is None else str(p.gpus),
            ", ".join(p.tags),
            p.venv,
            p.trainer_venv or "",
            "" if p.price_per_hour is None else f"${p.price_per_hour:.2f} an hour",
        ]
        for p in pods.values()
    ]
    table = Section(columns=["Pod", "Address", "GPUs", "Tags", "Venv", "Trainer's venv", "Price"], rows=rows)
    return Outcome({"pods": {name: pod.model_dump() for name, pod in pods.items()}}, [table])


@pods_app.command
def add(
    name: str,
    ssh: str = "",
    /,
    *,
    gpus: int | None = None,
    workspace: str | None = None,
    venv: str | None = None,
    trainer_venv: str | None = None,
    project: str | None = None,
    repo: str | None = None,
    price: float | None = None,
    update: Update = False,
) -> Outcome:
    """Add a pod from an ssh command or an alias, or change one.

    Args:
        name: what you will call it
        ssh: such as "ssh root@203.0.113.7 -p 40122 -i ~/.ssh/id_ed25519"
        gpus: how many it should have
        workspace: the folder on the pod for podgate's files (default: /workspace)
        venv: your own venv there (default: the project's, or else podgate builds one)
        trainer_venv: a second venv for training, or `managed` to have podgate build it
        project: your git checkout there (default with --repo: its name, in the workspace)
        repo: what `sync` clones
        price: what it costs, in USD an hour
    """
    from podgate.fleet.enrolment import parse_ssh_command

    paths = {"workspace": workspace, "venv": venv, "trainer_venv": trainer_venv, "project": project}
    given = {**paths, "repo": repo, "gpus": gpus, "price_per_hour": price}
    entry = parse_ssh_command(ssh) if ssh else {}
    entry |= {key: value for key, value in given.items() if value is not None}
    return _enrol({name: entry}, update)


@pods_app.command(name="import")
def import_pods(file: Path, /, *, update: Update = False) -> Outcome:
    """Add the pods of a pods.conf."""
    from podgate.fleet.enrolment import parse_pods_conf

    return _enrol(parse_pods_conf(file), update)


@pods_app.command
def trust(pod: str, /) -> Outcome:
    """Accept a pod's new host key."""
    from podgate.fleet.ssh import trust

    address = context.fleet().pod(pod).address
    if address is None:
        raise UsageError("call.invalid", f"{pod} is a local pod", "Only SSH pods have host keys.")
    pinned = trust(pod, address, context.ledger().host_keys)
    lines = [
        f"{name} is pinned to {now}" + ("." if before in (None, now) else f", in place of {before}.")
        for name, (before, now) in pinned.items()
    ]
    return Outcome({"pod": pod, "host_key": pinned[pod][1], "previous": pinned[pod][0]}, closing=lines)


@app.command(group=PODS)
def health(*, quick: bool = False, pods: Pods = None, allow: Allow = None) -> Outcome:
    """Judge the pods directly, without Prefect.

    Args:
        quick: only reachability, disk and GPUs
    """
    from podgate.fleet.health import examine_all
    from podgate.fleet.tables import health_report

    with context.lab(allow) as lab:
        return health_report(examine_all(lab, lab.fleet.select(pods), "quick" if quick else "full")).judged()


@app.command(group=PODS)
def preflight(pod: str, /, *, allow: Allow = None) -> Outcome:
    """See whether a pod could launch a job now."""
    from podgate.fleet.preflight import check_launch

    with context.lab(allow) as lab:
        return check_launch(lab, lab.fleet.pod(pod))


@app.command(group=PODS)
def audit(*, pods: Pods = None, allow: Allow = None) -> Outcome:
    """Judge the pods in a flow, and say what changed."""
    context.fleet().select(pods)
    return context.run_flow("audit", pods=pods, allow=context.allowed(allow))


@app.command(group=PODS)
def sync(
    *,
    ref: str | None = None,
    exact: bool = False,
    pods: Pods = None,
    allow: Allow = None,
    detach: Detach = False,
) -> Outcome:
    """Bring code, venv and secrets to the pods.

    Args:
        ref: a branch, tag or commit (default: fast-forward)
        exact: also remove what the lock does not ask for
    """
    if ref is not None and (not ref or ref.startswith("-")):
        raise UsageError("call.invalid", f"`{ref}` is not a ref", "Name a branch, a tag or a commit.")
    context.fleet().select(pods)
    return context.run_flow("sync", detach, pods=pods, ref=ref, exact=exact, allow=context.allowed(allow))


def _enrol(entries: "dict[str, Entry]", update: bool) -> Outcome:
    from podgate.fleet.enrolment import enrol

    rented = {}
    with contextlib.suppress(UsageError):  # `enrol` names a fault in the file, unless this change mends it.
        rented = {name: pod.rented.provider for name, pod in context.fleet().pods.items() if pod.rented}
    for name in rented.keys() & entries:
        fix = f"Its settings are `providers.{rented[name]}.pod` in podgate.yaml. Give a new pod another name."
        raise UsageError("pod.exists", f"{name} is a rented pod", fix)
    outcomes = enrol(context.config_file(), entries, update)
    lines = [f"{name}: {what}" for name, what in outcomes.items()]
    return Outcome({"pods": outcomes}, closing=[*lines, f"Next: podgate sync --pods {','.join(outcomes)}"])
