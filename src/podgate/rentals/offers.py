"""What can be rented, and the terms that a person approves."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import humanize

from podgate.agent.files import within
from podgate.agent.findings import Finding
from podgate.errors import Blocked, PodgateError, UsageError
from podgate.fleet.lab import Lab
from podgate.fleet.rented import kind_of, provider_of, settings_of
from podgate.ledger.rentals import Terms, refuse_beyond
from podgate.providers.base import Offer
from podgate.report.document import Section, count
from podgate.workspace.config import Wish

DISK_GB = 100
FALLBACKS = 5
# With no cap from the user, an offer this much dearer than the cheapest is still a fallback.
LEEWAY = 1.25


@dataclass(frozen=True)
class Market:
    offers: list[Offer]  # The cheapest first.
    findings: list[Finding]  # About the providers that could not be asked.


def is_called(name: str, wanted: str) -> bool:
    """By whole words, so that A10 is no A100, and however they are spaced: RTX4090 is RTX_4090."""
    words, asked = re.findall(r"[a-z0-9]+", name.lower()), re.sub(r"[^a-z0-9]", "", wanted.lower())
    return any("".join(words[start:end]) == asked for end in range(len(words) + 1) for start in range(end))


def providers_for(lab: Lab, named: Sequence[str], spot: bool) -> list[str]:
    if not (names := list(named or lab.fleet.providers)):
        raise UsageError(
            "provider.unknown",
            f"{lab.fleet.config} has no provider",
            "Add `providers: {runpod: {}}`, or vast or lambda.",
        )
    if spot and not any(kind_of(name).has_spot for name in names):
        raise UsageError(
            "call.invalid",
            f"There are no spot offers at {' or '.join(names)}",
            "Leave spot out, or add vast.",
        )
    return [name for name in names if kind_of(name).has_spot or not spot]


def search(
    lab: Lab, providers: Sequence[str], gpu: Sequence[str], gpus: int, disk_gb: int, spot: bool
) -> Market:
    """A provider that fails is a warning, unless all do."""
    offers, known, failures = list[Offer](), set[str](), list[PodgateError]()
    for name in providers:
        try:
            provider = provider_of(lab, name)
            known |= set(names := provider.gpu_names() if gpu else [])
            names = [one for one in names if any(is_called(one, wanted) for wanted in gpu)]
            offers += provider.offers(gpus, disk_gb, spot, names or None) if names or not gpu else []
        except PodgateError as error:
            failures.append(error)
    findings = [finding for error in failures for finding in error.findings]
    if len(failures) == len(providers):
        raise type(failures[0]).by(findings)
    if gpu and not failures and not any(is_called(name, wanted) for name in known for wanted in gpu):
        message = f"No GPU is called {' or '.join(gpu)} at {', '.join(providers)}"
        raise UsageError("rent.unknown_gpu", message, f"They have: {', '.join(sorted(known)[:40])}.")
    warnings = [Finding(f.code, "warning", f.message, f.fix) for f in findings]
    return Market(sorted(offers, key=lambda offer: offer.price_per_hour), warnings)


def within_terms(lab: Lab, terms: Terms) -> Market:
    market = search(lab, terms.providers, terms.gpu, terms.gpus, terms.disk_gb, terms.spot)
    large = [offer for offer in market.offers if (offer.memory_gb or terms.memory_gb) >= terms.memory_gb]
    if fitting := [offer for offer in large if offer.price_per_hour <= terms.max_price + 1e-9]:
        return Market(fitting, market.findings)
    what = f"{terms.gpus} x {' or '.join(terms.gpu) or 'any GPU'}"
    message, fix = (
        f"There is no capacity for {what} now",
        "Try later, or name more GPUs or providers. `podgate offers` lists what is free.",
    )
    if large:
        message = f"The cheapest {what} costs ${large[0].price_per_hour:.2f} an hour, over the cap of ${terms.max_price:g}"
        fix = "Raise the cap, or name more GPUs or providers."
    elif market.offers:
        message = f"The model needs about {terms.memory_gb:g} GB on each GPU, and no {what} on offer has that"
        fix = "Name a larger GPU, shard over more, or use `quantization: 4bit`."
    raise Blocked.by([*market.findings, Finding("rent.no_capacity", "error", message, fix)])


def terms_for(
    lab: Lab, wish: Wish, gpus: int, archive: str | None, memory_gb: float = 0, disk_gb: int = DISK_GB
) -> Terms:
    """With no cap yet, if the wish has none."""
    providers = providers_for(lab, wish.providers, wish.spot)
    for name in providers:
        _refuse_unsafe(lab, name)
    return Terms(
        gpu=wish.gpu,
        gpus=gpus,
        memory_gb=memory_gb,
        max_price=wish.max_price or float("inf"),
        providers=providers,
        spot=wish.spot,
        disk_gb=wish.disk_gb or disk_gb,
        idle_seconds=wish.idle,
        archive=archive,
    )


def quote(lab: Lab, terms: Terms) -> tuple[Terms, Market]:
    """The offers to show, and the terms with a cap that covers them."""
    market = within_terms(lab, terms)
    if terms.max_price == float("inf"):
        near = [
            one for one in market.offers if one.price_per_hour <= LEEWAY * market.offers[0].price_per_hour
        ]
        terms = terms.model_copy(
            update={"max_price": math.ceil(near[:FALLBACKS][-1].price_per_hour * 100 - 1e-6) / 100}
        )
    return terms, Market(
        [one for one in market.offers if one.price_per_hour <= terms.max_price + 1e-9], market.findings
    )


def require_budget(lab: Lab, run_id: str, rate: float, max_cost: float | None) -> None:
    budget = lab.fleet.budget
    refuse_beyond(lab.ledger.rentals.all(), run_id, rate, max_cost, budget.per_hour, budget.per_month)


def table_of(offers: Sequence[Offer], heading: str = "") -> Section:
    rows = [
        [
            o.provider,
            o.gpu,
            str(o.gpus),
            f"{o.memory_gb:g} GB" if o.memory_gb else "",
            o.where + " (spot)" * o.spot,
            f"{o.price_per_hour:.2f}",
        ]
        for o in offers
    ]
    return Section(heading, columns=["Provider", "GPU", "GPUs", "Memory", "Where", "USD an hour"], rows=rows)


def sections_of(terms: Terms, offers: Sequence[Offer]) -> list[Section]:
    more = f" {count(len(offers) - FALLBACKS, 'more offer')} follow." if offers[FALLBACKS:] else ""
    table = table_of(offers[:FALLBACKS], "The offer, and its fallbacks in order")
    table.lines = [
        f"If one is gone, the next is taken, up to the cap of ${terms.max_price:.2f} an hour.{more}"
    ]
    endings = [_when_idle(terms, name) for name in dict.fromkeys(offer.provider for offer in offers)]
    return [table, Section("When it ends", endings)]


def _when_idle(terms: Terms, name: str) -> str:
    if not terms.idle_seconds:
        return f"At {name} it bills, busy or idle, until it is given back."
    idle = f"At {name}, after {humanize.precisedelta(terms.idle_seconds)} with no job, GPU process or login,"
    if kind_of(name).can_stop:
        return (
            f"{idle} it stops itself, also with this machine off. The workspace is kept, and its disk bills."
        )
    then = f"archives its files to {terms.archive} and terminates it" if terms.archive else "ONLY WARNS"
    return f"{idle} podgate {then}, since a stop would lose its disk. For that, the Prefect server must be running."


def _refuse_unsafe(lab: Lab, name: str) -> None:
    settings, kind, entry = settings_of(lab.fleet, name), kind_of(name), lab.fleet.providers.get(name)
    if keys := {kind_of(other).key_variable for other in lab.fleet.providers} & set(settings.secrets):
        raise UsageError(
            "config.invalid",
            f"{keys.pop()} is among the secrets of rented pods",
            "An account's key never goes to a pod.",
        )
    if kind.can_stop and not (entry and entry.url) and not within(str(settings.workspace), kind.workspace):
        message = f"At {name} a stop keeps only {kind.workspace}, and the workspace is {settings.workspace}"
        raise UsageError("config.invalid", message, f"Put it below {kind.workspace}.")
