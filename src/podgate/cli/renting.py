"""The commands for rented pods."""

import datetime
from typing import Annotated

from cyclopts import Parameter, validators

from podgate.cli import context
from podgate.cli.app import NAMES, RENTING, Allow, Detach, app
from podgate.cli.archive import SecretsTo
from podgate.cli.fleet import pods_app
from podgate.errors import UsageError
from podgate.report.outcome import Outcome

SHOWN_OFFERS = 25
Gpus = Annotated[int, Parameter(help="how many GPUs, in one pod", validator=validators.Number(gte=1))]
Providers = Annotated[
    list[str] | None, NAMES, Parameter(help="runpod, vast or lambda (default: all in podgate.yaml)")
]
Spot = Annotated[bool, Parameter(help="bid for a pod that can be taken away")]


@app.command(group=RENTING)
def offers(
    *,
    gpu: Annotated[list[str] | None, NAMES, Parameter(help="only these, such as H100,A100")] = None,
    gpus: Gpus = 1,
    provider: Providers = None,
    spot: Spot = False,
) -> Outcome:
    """List what can be rented, cheapest first."""
    from podgate.rentals import offers

    with context.lab() as lab:
        market = offers.search(
            lab, offers.providers_for(lab, provider or (), spot), gpu or (), gpus, offers.DISK_GB, spot
        )
    more = len(market.offers) - SHOWN_OFFERS
    closing = (
        [f"And {more} more. --gpu narrows the list."]
        if more > 0
        else []
        if market.offers
        else ["There is no capacity now."]
    )
    data = {"offers": [offer.model_dump() for offer in market.offers]}
    return Outcome(data, [offers.table_of(market.offers[:SHOWN_OFFERS])], market.findings, closing)


@app.command(group=RENTING)
def rent(
    name: str,
    /,
    *,
    gpu: Annotated[list[str], NAMES],
    gpus: Gpus = 1,
    max_price: float | None = None,
    provider: Providers = None,
    idle: str = "30m",
    archive: str | None = None,
    spot: Spot = False,
    disk: int = 100,
    allow: Allow = None,
    detach: Detach = False,
) -> Outcome:
    """Rent a pod, once its offers and cap are approved.

    Args:
        gpu: any of these will do, such as H100,A100
        max_price: the cap, in USD an hour (default: a little over the cheapest offer)
        idle: stop it after so long with no job, GPU process or login; or `never`
        archive: where an idle pod cannot be stopped, archive its files here and terminate it
        disk: in GB
    """
    from podgate.workspace.config import Config, Wish
    from podgate.workspace.documents import validate

    wish = {
        "gpu": gpu,
        "max_price": max_price,
        "providers": provider,
        "idle": idle,
        "spot": spot,
        "disk_gb": disk,
    }
    validate(Wish, wish, "the flags")
    validate(Config, {"pods": {name: {"local": True}}}, "the name")
    return context.run_flow(
        "rent", detach, name=name, gpus=gpus, archive=archive, allow=context.allowed(allow), **wish
    )


@app.command(group=RENTING)
def release(
    name: str,
    /,
    *,
    to: str | None = None,
    discard: list[str] | None = None,
    secrets_to: SecretsTo = None,
    detach: Detach = False,
) -> Outcome:
    """Archive what is only on a rented pod, and then terminate it.

    Args:
        to: one of the archives (default: the only one)
        discard: give up what this glob names, with no copy
    """
    from podgate.rentals.releasing import rental_of

    rental_of(context.lab(), name)
    return context.run_flow("release", detach, name=name, to=to, discard=discard, secrets_to=secrets_to)


@app.command(group=RENTING)
def costs(
    *, since: Annotated[datetime.date | None, Parameter(help="a day such as 2026-12-01, in UTC")] = None
) -> Outcome:
    """Show what bills now, and what each pod, run and track has cost."""
    from podgate.evaluation.costs import costs

    began = datetime.datetime.combine(since, datetime.time(), datetime.UTC).timestamp() if since else 0
    return costs(context.fleet(), context.ledger(), began)


@pods_app.command
def stop(name: str, /) -> Outcome:
    """Stop a rented pod. Its workspace is kept, and its disk goes on billing."""
    from podgate.fleet.rented import look
    from podgate.rentals import machines, releasing

    with context.lab() as lab:
        rental = look(lab, releasing.rental_of(lab, name))
        releasing.refuse_busy(lab, rental)
        rental = machines.stop(lab, rental, "by `pods stop`")
    line = f"{name} is {rental.state}, at ${24 * rental.rate:.2f} a day. Its GPUs may be taken when you start it again."
    return Outcome({"pod": name, "state": rental.state, "per_hour": rental.rate}, closing=[line])


@pods_app.command
def start(name: str, /) -> Outcome:
    """Start a stopped rented pod, within the cap that it was rented with."""
    from podgate.rentals import machines, offers, releasing

    with context.lab() as lab:
        rental = releasing.rental_of(lab, name)
        if more := rental.price_per_hour - rental.rate:
            offers.require_budget(lab, rental.run_id, more, None)
        rental = machines.start(lab, rental)
    line = f"{name} is {rental.state}, at ${rental.rate:.2f} an hour."
    return Outcome({"pod": name, "state": rental.state, "per_hour": rental.rate}, closing=[line])


@pods_app.command
def remove(name: str, /) -> Outcome:
    """Take a listed pod out of podgate.yaml. Nothing on it is touched."""
    from podgate.fleet import enrolment

    if context.ledger().rentals.holding(name):
        raise UsageError(
            "call.invalid",
            f"{name} is rented, and would go on billing",
            f"`podgate release {name}` gives it back.",
        )
    context.fleet().pod(name)
    enrolment.remove(context.config_file(), name)
    context.ledger().host_keys.forget(name)
    return Outcome(
        {"pods": {name: "removed"}},
        closing=[f"{name} is no longer listed. If it bills, end it at its provider."],
    )
