"""Hold the ledger against each provider. A machine whose name is no token of the ledger's is never touched."""

import datetime
from collections.abc import Iterator
from typing import NamedTuple

import humanize

from podgate.agent.findings import Finding, faults
from podgate.errors import PodgateError
from podgate.fleet.lab import Lab
from podgate.fleet.rented import kind_of, look, note, provider_of
from podgate.ledger.rentals import Rental, month_began
from podgate.providers.base import Machine
from podgate.rentals import job, machines

# A run that has been silent for this long has no process that is giving its pods back.
SILENT_SECONDS = 60
BUDGET_WARNING = 0.8


class News(NamedTuple):
    """People are told of it once for each `occasion`."""

    occasion: str
    finding: Finding


def reconcile(lab: Lab) -> Iterator[News]:
    """What fails for one machine or provider holds up no other."""
    rentals, today = lab.ledger.rentals.all(), datetime.date.today()
    for name in dict.fromkeys(
        one.offer.provider
        for one in rentals
        if one.state != "gone" or one.offer.provider in lab.fleet.providers
    ):
        try:
            listed = {machine.name: machine for machine in provider_of(lab, name).machines()}
        except PodgateError as error:
            yield News(f"{name} {today}", error.findings[0])
            continue
        for rental in (
            one
            for one in rentals
            if one.offer.provider == name and (one.state != "gone" or one.token in listed)
        ):
            try:
                yield from _see_to(lab, rental.token, listed.get(rental.token))
            except PodgateError as error:
                yield News(f"{rental.token} {today}", error.findings[0])
    most, spent = lab.fleet.budget.per_month, sum(one.cost(month_began()) for one in lab.ledger.rentals.all())
    if most and spent >= BUDGET_WARNING * most:
        message = f"Rented pods have cost ${spent:.2f} this month, of a budget of ${most:g}"
        yield News(
            f"{month_began()} {most} {spent >= most}",
            Finding("budget.near", "warning", message, "See `podgate costs`."),
        )


def _see_to(lab: Lab, token: str, listed: Machine | None) -> Iterator[News]:
    before = lab.ledger.rentals.get(token)
    if (
        before.state == "gone" and listed
    ):  # Its order was answered late, or the key could not see it for a while.
        machine = provider_of(lab, before.offer.provider).machine(listed.id)
        rental = note(lab, before, machine) if machine else before
    elif before.state == "ordered":
        rental = machines.settle(lab, before, wait=False)
    else:
        rental = look(lab, before)
    lab.reload(rental.pod)
    run = lab.ledger.runs.get(rental.run_id)
    if rental.state == "gone":
        if not rental.is_doomed:
            yield _news(rental, "pod.gone", "was ended outside podgate, with all that was on its disk")
    elif rental.is_doomed:
        machines.terminate(lab, rental, rental.why)
    elif rental.state == "stopped" and rental.is_ready:
        bill = f"is stopped ({rental.why or 'not by a command'}), and its disk costs ${24 * rental.rate:.2f} a day"
        yield _news(
            rental,
            "pod.stopped",
            bill,
            f"To give it back: `podgate pods start {rental.pod}`, then `podgate release {rental.pod}`.",
        )
    elif run.is_open or rental.state == "ordered":
        return
    elif rental.terms.track or not rental.is_ready:
        if run.silent_seconds > SILENT_SECONDS:
            yield from (News(token, finding) for finding in faults(job.give_back(lab, rental).findings))
    elif rental.state == "running":
        yield from _if_idle(lab, rental)


def _if_idle(lab: Lab, rental: Rental) -> Iterator[News]:
    """This also sets the pod's own watcher again, which a restart may have ended."""
    activity = machines.watch_idle(lab, rental)
    if activity["busy"] or not 0 < rental.terms.idle_seconds <= activity["idle_seconds"]:
        return
    why = f"it was idle for {humanize.naturaldelta(activity['idle_seconds'])}"
    if kind_of(rental.offer.provider).can_stop:
        machines.stop(lab, rental, why)
    elif rental.terms.archive:
        outcome = job.give_back(lab, rental, why)
        yield from (News(rental.token, finding) for finding in faults(outcome.findings))
        if outcome.verdict == "done":
            yield _news(
                rental, "pod.idle", f"was archived to {rental.terms.archive} and terminated, since {why}"
            )
    else:
        fix = f"`podgate release {rental.pod}` gives it back."
        message = f"{rental.pod} bills ${rental.rate:.2f} an hour, and {why}"
        yield News(
            f"{rental.token} {datetime.date.today()}",
            Finding("pod.idle", "warning", message, fix, rental.pod),
        )


def _news(rental: Rental, code: str, what: str, fix: str = "") -> News:
    return News(
        f"{rental.token} {len(rental.rates)}",
        Finding(code, "warning", f"{rental.pod} {what}", fix, rental.pod),
    )
