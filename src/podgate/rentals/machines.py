"""Make, start, stop and end machines. The ledger knows of each before it exists, and until it is gone."""

import re
import secrets
import time
from typing import Literal

from podgate.agent import idle, leftovers
from podgate.errors import Blocked, PodgateError, PodLost, log, tolerated
from podgate.fleet.keys import public_half
from podgate.fleet.lab import Lab
from podgate.fleet.rented import gone, look, note, provider_of
from podgate.ledger.rentals import Rental, Terms
from podgate.providers.base import Offer, Refused, Unsure

# How long after a create with no answer its machine may still appear. `reconcile` ends one that comes later.
SETTLE_SECONDS = 90
BOOT_SECONDS = 30 * 60
GONE_SECONDS = 300
POLL_SECONDS = 3.0


class BadBoot(PodgateError):
    """Another machine may well do."""


def order(lab: Lab, run_id: str, name: str, terms: Terms, offer: Offer, by: str) -> Rental:
    """The create is sent once. With no answer, the rental stays `ordered`."""
    provider, key = provider_of(lab, offer.provider), public_half(lab.keys(str(lab.fleet.own_key)))
    token = f"podgate-{secrets.token_hex(6)}-{re.sub('[^A-Za-z0-9]', '-', name)[:40]}"
    wanted = Rental(
        token=token,
        pod=name,
        run_id=run_id,
        approved_by=by,
        terms=terms,
        offer=offer,
        price_per_hour=offer.price_per_hour,
    )
    rental = lab.ledger.rentals.order(wanted, lab.fleet.budget.per_hour, lab.fleet.budget.per_month)
    if rental.token != token:
        return rental
    try:
        machine = provider.create(offer, token, key, terms.disk_gb)
    except Refused as refusal:
        lab.ledger.rentals.change(token, state="gone", is_doomed=True, why=refusal.findings[0].message)
        raise
    except Unsure as error:
        log.warning("%s may or may not have made %s: %r", offer.provider, token, error)
        return rental
    return lab.ledger.rentals.change(token, machine=machine, state="booting")


def settle(lab: Lab, rental: Rental, wait: bool = True) -> Rental:
    """Find an ordered machine by its name, or write it off."""
    while rental.state == "ordered":
        is_overdue = time.time() - rental.created_at > SETTLE_SECONDS
        for machine in provider_of(lab, rental.offer.provider).machines():
            if machine.name == rental.token:
                return note(lab, rental, machine)
        if is_overdue:
            return lab.ledger.rentals.change(
                rental.token, state="gone", is_doomed=True, why="the order got no answer"
            )
        if not wait:
            break
        lab.report(f"asking {rental.offer.provider} whether it has made the machine", rental.pod)
        time.sleep(POLL_SECONDS)
        rental = lab.ledger.rentals.get(rental.token)
    return rental


def boot(lab: Lab, rental: Rental, seconds: float | None = None) -> Rental:
    """Wait until it takes a sign-in, and set its idle watcher. podgate has caused this boot, so any host key is taken."""
    provider, began, pause = provider_of(lab, rental.offer.provider), time.monotonic(), POLL_SECONDS / 10
    waiting_for, ends = (
        "its address",
        ("gone", "failed", "ending", *(() if rental.is_ready else ("stopped",))),
    )
    while time.monotonic() - began < (seconds or BOOT_SECONDS):
        with tolerated(f"ask {provider.name} about {rental.pod}", Unsure):
            rental = look(lab, rental)
        if rental.state in ends:
            raise BadBoot(
                "rent.boot_failed", f"The machine is {rental.state}, and has not booted", "", rental.pod
            )
        if rental.price_per_hour > rental.terms.max_price + 0.005:
            message = f"Its real price is ${rental.price_per_hour:.2f} an hour, over the cap of ${rental.terms.max_price:g}"
            raise BadBoot("rent.dearer", message, "", rental.pod)
        if rental.state == "running" and rental.host:
            try:
                return _sign_in(lab, rental)
            except (PodLost, Unsure) as error:
                waiting_for = f"SSH ({error.findings[0].message})"
        lab.report(
            f"booting at {provider.name}, {time.monotonic() - began:.0f} s, waiting for {waiting_for}",
            rental.pod,
        )
        time.sleep(pause := min(1.5 * pause, POLL_SECONDS))
    message = f"The machine has not booted in {(seconds or BOOT_SECONDS) / 60:.0f} minutes. It was waiting for {waiting_for}"
    raise BadBoot("rent.boot_failed", message, "", rental.pod)


def watch_idle(lab: Lab, rental: Rental) -> idle.Activity:
    link, stop = lab.link(lab.fleet.pod(rental.pod)), provider_of(lab, rental.offer.provider).self_stop()
    return link.remote(idle.watch)(link.site, rental.terms.idle_seconds, stop)


def start(lab: Lab, rental: Rental, seconds: float | None = None) -> Rental:
    """One that does not come up is stopped again, or it could begin to bill at any time."""
    if (rental := look(lab, rental)).state == "gone":
        raise PodgateError.by([gone(rental)])
    if rental.state not in ("stopped", "failed", "booting"):
        return rental
    provider = provider_of(lab, rental.offer.provider)
    provider.start(str(rental.machine))
    try:
        return boot(lab, lab.ledger.rentals.change(rental.token, why=""), seconds)
    except BadBoot:
        with tolerated(f"stop {rental.pod} again"):
            provider.stop(str(rental.machine))
        raise


def stop(lab: Lab, rental: Rental, why: str) -> Rental:
    provider = provider_of(lab, rental.offer.provider)
    if not provider.can_stop:
        fix = f"`podgate release {rental.pod}` archives what is there, and gives it back."
        raise Blocked(
            "provider.refused", f"{provider.name} cannot stop a machine and keep its disk", fix, rental.pod
        )
    return _until(lab, lab.ledger.rentals.change(rental.token, why=why), "stopped")


def terminate(lab: Lab, rental: Rental, why: str) -> Rental:
    """The caller has made sure that nothing is only there. From here on, `reconcile` asks until it is gone."""
    rental = lab.ledger.rentals.change(rental.token, is_doomed=True, why=why)
    return _until(lab, settle(lab, rental), "gone")


def _until(lab: Lab, rental: Rental, wanted: Literal["stopped", "gone"]) -> Rental:
    """A provider's yes is not believed until it shows."""
    provider, deadline, cause = provider_of(lab, rental.offer.provider), time.monotonic() + GONE_SECONDS, ""
    while rental.state not in (wanted, "gone"):
        try:
            if rental.state != "ending":
                (provider.terminate if wanted == "gone" else provider.stop)(str(rental.machine))
            if (rental := look(lab, rental)).state in (wanted, "gone"):
                break
        except Unsure as error:
            cause = f" {error.findings[0].message}"
        if time.monotonic() > deadline:
            message = f"{provider.name} does not show {rental.pod} as {wanted}, so it may still bill.{cause}"
            again = "podgate asks again while its server runs. " * (wanted == "gone")
            raise PodgateError(
                "rent.billing", message, f"{again}In the provider's console it is {rental.token}.", rental.pod
            )
        lab.report(f"waiting until {provider.name} shows it as {wanted}", rental.pod)
        time.sleep(POLL_SECONDS)
    lab.reload(rental.pod)
    return rental


def _sign_in(lab: Lab, rental: Rental) -> Rental:
    provider = provider_of(lab, rental.offer.provider)
    if not rental.is_ready:
        provider.authorize(str(rental.machine), public_half(lab.keys(str(lab.fleet.own_key))))
    lab.ledger.host_keys.forget(rental.pod)
    lab.reload(rental.pod)
    link = lab.link(lab.fleet.pod(rental.pod))
    if not rental.is_ready:
        link.remote(leftovers.note_image, 600)(link.site)
    watch_idle(lab, rental)
    return rental
