"""From an approval to rent to a healthy pod."""

import threading
from collections.abc import Iterator
from dataclasses import replace

from pydantic import BaseModel

from podgate.agent.findings import Finding, faults
from podgate.errors import Blocked, PodgateError, UsageError
from podgate.fleet import sync
from podgate.fleet.context import RunContext
from podgate.fleet.health import PodHealth, examine
from podgate.fleet.lab import Lab
from podgate.fleet.volumes import Volumes
from podgate.ledger.gates import Operation
from podgate.ledger.plan import Plan
from podgate.ledger.rentals import Rental, Terms
from podgate.providers.base import OfferGone, Refused
from podgate.rentals import machines, offers
from podgate.rentals.releasing import archive_off
from podgate.report.document import facts
from podgate.report.outcome import Outcome
from podgate.workspace.config import Wish

# Each has cost money, and so many in a row are no accident.
MOST_BAD_MACHINES = 3


class Inputs(BaseModel):
    pods: list[str]
    terms: Terms


def plan_rent(
    run: RunContext, name: str, wish: Wish, gpus: int, archive: str | None, shown: Plan | None
) -> Plan:
    """Offers come and go, so the approval covers the terms, and any offer within them."""
    if name in run.fleet.pods or run.ledger.rentals.holding(name):
        raise UsageError("pod.exists", f"There is a pod `{name}` already", "Choose another name.")
    terms = offers.terms_for(run, wish, gpus, archive and archive_off(run.fleet, name, archive))
    if shown:
        terms.max_price = Inputs.model_validate(shown.inputs).terms.max_price
        return shown.model_copy(update={"inputs": Inputs(pods=[name], terms=terms).model_dump()})
    terms, market = offers.quote(run, terms)
    first = market.offers[0]
    offers.require_budget(run, run.id, first.price_per_hour, None)
    sections = offers.sections_of(terms, market.offers)
    sections[-1].lines.append(
        f"`podgate release {name}` gives it back. A day costs ${24 * first.price_per_hour:.2f}."
    )
    return Plan(
        title=f"Rent {name}: {first.gpus} x {first.gpu} at {first.provider}, ${first.price_per_hour:.2f} an hour",
        choices=["approve"],
        inputs=Inputs(pods=[name], terms=terms).model_dump(),
        context={"offers": [offer.model_dump() for offer in market.offers[: offers.FALLBACKS]]},
        sections=sections,
        findings=market.findings,
    )


def acquire(run: RunContext, name: str, operation: Operation) -> PodHealth:
    """Have the run's pod of that name, running and healthy. A machine that will not do is ended, and the next is tried."""
    rental, failures = run.ledger.rentals.holding(name), list[Finding]()
    if rental and rental.run_id == run.id and rental.is_ready and not rental.is_doomed:
        machines.start(run, rental)
        run.reload(name)
        return examine(run, run.fleet.pod(name), "write")
    for rental in _candidates(run, name, operation):
        if rental.run_id != run.id:
            raise Blocked(
                "pod.exists", f"{rental.run_id} has rented a pod `{name}` meanwhile", "Choose another name."
            )
        try:
            rental = machines.settle(run, rental)
            if rental.is_doomed:
                raise machines.BadBoot("rent.boot_failed", f"There is no machine: {rental.why}", "", name)
            health = _set_up(run, machines.boot(run, rental))
        except machines.BadBoot as error:
            machines.terminate(run, rental, error.findings[0].message)
            failures += error.findings
            if len(failures) >= MOST_BAD_MACHINES:
                break
        else:
            run.ledger.rentals.change(rental.token, is_ready=True)
            run.reload(name)
            run.lanes.pop(name, None)
            return health
    message = f"No offer within the cap gave a working machine, and nothing bills for {name}"
    fix = "Try later, or name more GPUs or providers."
    raise Blocked.by([*failures, Finding("rent.no_capacity", "error", message, fix, name)])


def report(lab: Lab, run_id: str) -> Outcome:
    """The machines that a run has had, and why any was passed over."""
    outcome, rentals = Outcome(), lab.ledger.rentals.of_run(run_id)
    for rental in rentals:
        offer = rental.offer
        what = f"{offer.gpus} x {offer.gpu} at {offer.provider}, ${rental.price_per_hour:.2f} an hour"
        if not rental.is_ready:
            outcome.findings.append(
                Finding("rent.passed_over", "warning", f"{what}: {rental.why}", "", rental.pod)
            )
        else:
            state = f"given back: {rental.why}" if rental.state == "gone" else f"{rental.state}, and billing"
            outcome.sections.append(
                facts(rental.pod, {"Rented": what, "Now": state, "Cost": f"${rental.cost():.4f}"})
            )
    listed = [
        {**one.model_dump(include={"pod", "state", "machine", "price_per_hour"}), "cost": one.cost()}
        | one.offer.model_dump(include={"provider", "gpu", "gpus"})
        for one in rentals
        if one.machine
    ]
    return Outcome({"rentals": listed, "cost": sum(one.cost() for one in rentals)}) + outcome


def _candidates(run: RunContext, name: str, operation: Operation) -> Iterator[Rental]:
    """What an earlier pass has left, and then an order for each offer in turn."""
    terms, refusals = Inputs.model_validate(operation.plan.inputs).terms, dict[str, PodgateError]()
    if left := run.ledger.rentals.holding(name):
        yield left
    market = offers.within_terms(run, terms)
    for offer in market.offers:
        if offer.provider in refusals:
            continue
        for _ in range(2):  # Once more, if an order is lost on the way.
            run.report(f"renting {offer.gpu} at {offer.provider}", name)
            try:
                yield (rental := machines.order(run, run.id, name, terms, offer, operation.decision.by))
            except OfferGone:
                break
            except Refused as refusal:
                refusals[offer.provider] = refusal
                break
            if run.ledger.rentals.get(rental.token).machine:
                break
    if refusals:
        raise Blocked.by(finding for refusal in refusals.values() for finding in refusal.findings)


def _set_up(run: RunContext, rental: Rental) -> PodHealth:
    """Bring the project and the secrets, if it is to have any. On a new disk that only adds, so it needs no gate."""
    pod, found = run.fleet.pod(rental.pod), list[Finding]()
    if pod.project or pod.secrets:
        plan = sync.fleet_plan(
            run, sync.plan_group(run, [pod], Volumes(run, [pod.name]), None, False), False, run.id
        )
        if not plan.only_adds:
            raise Blocked(
                "sync.conflict",
                "The image has a project or a venv that a sync would change",
                "Name other folders.",
                pod.name,
            )
        found = sync.sync_pod(run, pod.name, plan, {pod.name: threading.Lock()}).findings
    health = examine(run, pod, "write")
    if unfit := faults([*found, *health.blocking(needs_gpu=pod.gpus != 0)]):
        is_the_machines_fault = all(finding.code.startswith(("gpu.", "write.", "pod.")) for finding in unfit)
        raise (machines.BadBoot if is_the_machines_fault else Blocked).by(unfit)
    return replace(health, findings=[finding for finding in health.findings if finding.code != "pod.idle"])
