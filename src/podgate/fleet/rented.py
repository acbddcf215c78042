"""Rented machines as pods, and what their providers say of them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from podgate.agent import dotenv
from podgate.agent.findings import Finding
from podgate.errors import PodgateError, PodLost, UsageError, log
from podgate.fleet.pods import Fleet, Pod, Rented, pod_from
from podgate.ledger.attempts import Ending
from podgate.ledger.ledger import Ledger
from podgate.ledger.rentals import Rental
from podgate.providers.base import Machine, Provider
from podgate.workspace.config import PodDefaults, PodEntry, ProviderEntry
from podgate.workspace.text import read_text

if TYPE_CHECKING:  # Commands that only read the ledger have no use for SSH.
    from podgate.fleet.channels import Channel
    from podgate.fleet.lab import Lab

# Of `defaults`, these say how other pods are reached or what they are, and so do not hold for a rented one.
NOT_INHERITED = {"user", "port", "identity_file", "jump", "workspace", "gpus", "price_per_hour"}


def kind_of(name: str) -> type[Provider]:
    from podgate.providers.kinds import KINDS  # It brings in httpx.

    return KINDS[name]


def provider_of(lab: Lab, name: str) -> Provider:
    if name not in lab.fleet.providers:
        raise UsageError(
            "provider.unknown", f"{lab.fleet.config} has no provider `{name}`", "List it under `providers:`."
        )
    kind, entry = kind_of(name), lab.fleet.providers[name]
    if not (key := lab.provider_keys.get(name) or local_key(lab.fleet, name)):
        fix = f"Export {kind.key_variable}, or put it in {lab.fleet.root / '.env'}."
        raise UsageError("provider.key", f"There is no key for {name}", fix)
    return kind(key, entry.url, entry.image, entry.cloud)


def local_key(fleet: Fleet, name: str) -> str | None:
    """From this shell, or else the workspace's .env."""
    variable, file = kind_of(name).key_variable, fleet.root / ".env"
    saved = dotenv.parse(read_text(file, "file of secrets"), os.environ) if file.is_file() else {}
    return (os.environ.get(variable) or saved.get(variable) or "").strip() or None


def settings_of(fleet: Fleet, provider: str) -> PodDefaults:
    inherited = {key: value for key, value in fleet.defaults.items() if key not in NOT_INHERITED}
    own = fleet.providers.get(provider, ProviderEntry()).pod.model_dump(exclude_defaults=True)
    return PodDefaults.model_validate({"workspace": kind_of(provider).workspace, **inherited, **own})


def pods(fleet: Fleet, ledger: Ledger) -> Iterator[Pod]:
    for rental in (rental for rental in ledger.rentals.held() if rental.host):
        settings = settings_of(fleet, rental.offer.provider)
        entry = PodEntry(
            host=rental.host,
            port=rental.port or settings.port,
            user=settings.user or rental.user,
            identity_file=str(fleet.own_key),
            workspace=str(settings.workspace).replace("{machine}", str(rental.machine)),
            gpus=rental.offer.gpus if settings.gpus is None else settings.gpus,
            price_per_hour=rental.price_per_hour,
        )
        mark = Rented(
            token=rental.token,
            provider=rental.offer.provider,
            state=rental.state,
            is_in_service=rental.is_ready and rental.state == "running" and not rental.is_doomed,
            training=rental.run_id if rental.terms.track else None,
        )
        given = PodDefaults(**settings.model_dump(exclude_defaults=True))
        yield pod_from(rental.pod, entry, given, fleet.config).model_copy(update={"rented": mark})


def look(lab: Lab, rental: Rental) -> Rental:
    """Ask its provider, and have the ledger say the same."""
    if rental.machine is None or rental.state == "gone":
        return lab.ledger.rentals.get(rental.token)
    return note(lab, rental, provider_of(lab, rental.offer.provider).machine(rental.machine))


def note(lab: Lab, rental: Rental, machine: Machine | None) -> Rental:
    if machine is None:
        return _close(lab.ledger, lab.ledger.rentals.get(rental.token))
    told: dict[str, object] = {"machine": machine.id, "state": machine.state}
    if machine.host:
        told.update(host=machine.host, port=machine.port, user=machine.user)
    if machine.price_per_hour and machine.state != "stopped":
        told.update(price_per_hour=machine.price_per_hour)
    is_news = any(getattr(rental, key) != value for key, value in told.items())
    return (
        lab.ledger.rentals.change(rental.token, **told) if is_news else lab.ledger.rentals.get(rental.token)
    )


def gone(rental: Rental) -> Finding:
    message = f"{rental.offer.provider} no longer has {rental.pod}: {rental.why}"
    return Finding("pod.gone", "error", message, "What was only on its disk went with it.", rental.pod)


def _close(ledger: Ledger, rental: Rental) -> Rental:
    """The state goes last, so that whoever looks next finishes what a crash has left of this."""
    rental.why = rental.why if rental.is_doomed else "it was ended outside podgate"
    if (holder := ledger.rentals.holding(rental.pod)) and holder.token == rental.token:
        for attempt in ledger.attempts.unended_on(rental.pod):
            ledger.attempts.end(attempt, Ending(status="failed", findings=[gone(rental)]))
        ledger.checkpoints.lose_pod(rental.pod, f"the pod is gone: {rental.why}")
        ledger.runs.drop_jobs(rental.pod)
    return ledger.rentals.change(rental.token, state="gone", why=rental.why)


class RentedRoute:
    """Where the pod does not answer, its provider is asked why, and where it is now."""

    def __init__(self, lab: Lab, pod: Pod, token: str) -> None:
        self._lab, self._pod, self._token, self._route = lab, pod, token, lab.ssh_route(pod)

    def open(self, arguments: list[str]) -> Channel:
        try:
            return self._route.open(arguments)
        except PodLost as lost:
            self.follow(lost)
        return self._route.open(arguments)

    def follow(self, lost: PodLost) -> None:
        """Turn to the pod's new address, or raise why it has none."""
        try:
            rental = look(self._lab, self._lab.ledger.rentals.get(self._token))
        except PodgateError as error:
            log.warning("Could not ask the provider about %s: %r", self._pod.name, error)
            raise lost from None
        if rental.state == "gone":
            raise PodLost.by([gone(rental)]) from None
        if rental.state == "stopped":
            fix = f"`podgate pods start {rental.pod}` starts it."
            raise PodLost("pod.stopped", f"{rental.pod} is stopped", fix, rental.pod) from None
        moved = next((pod for pod in pods(self._lab.fleet, self._lab.ledger) if pod.name == rental.pod), None)
        if moved is None or moved.place == self._pod.place:
            raise lost
        self._pod, self._route = moved, self._lab.ssh_route(moved)

    def close(self) -> None:
        self._route.close()
