"""What pods, runs and tracks have cost, by the ledger. No provider is asked."""

from collections import defaultdict

from podgate.fleet.pods import Fleet
from podgate.ledger.ledger import Ledger
from podgate.ledger.rentals import month_began
from podgate.report.document import Section, facts
from podgate.report.outcome import Outcome
from podgate.training.manifest import cost_of


def billing_now(ledger: Ledger) -> Outcome:
    rentals = [rental for rental in ledger.rentals.all() if rental.state != "gone"]
    listed = [
        {
            "pod": r.pod,
            "provider": r.offer.provider,
            "gpu": r.offer.gpu,
            "state": r.state,
            "per_hour": r.rate,
            "cost": r.cost(),
        }
        for r in rentals
    ]
    rows = [
        [
            r.pod,
            r.offer.provider,
            f"{r.offer.gpus} x {r.offer.gpu}",
            r.state,
            f"{r.rate:.3f}",
            f"{r.cost():.2f}",
        ]
        for r in rentals
    ]
    table = Section(
        "Billing now", columns=["Pod", "Provider", "GPUs", "State", "USD an hour", "So far"], rows=rows
    )
    return Outcome(
        {"per_hour_now": sum(rental.rate for rental in rentals), "billing": listed}, [table] if rows else []
    )


def by_run(ledger: Ledger, since: float = 0) -> dict[tuple[str, str], float]:
    """By run and track. One that rented has its pods' whole time, and any other its share of a pod while it trained."""
    found = defaultdict[tuple[str, str], float](float)
    for rental in ledger.rentals.all():
        if rental.terms.track:
            found[rental.run_id, rental.terms.track] += rental.cost(since)
    rented = set(found)
    for attempt in ledger.attempts.priced_since(since):
        if (attempt.run_id, attempt.track) not in rented:
            found[attempt.run_id, attempt.track] += cost_of(attempt) or 0
    return {key: cost for key, cost in found.items() if cost}


def costs(fleet: Fleet, ledger: Ledger, since: float) -> Outcome:
    pods, tracks, rentals = (
        defaultdict[str, float](float),
        defaultdict[str, float](float),
        ledger.rentals.all(),
    )
    for rental in (rental for rental in rentals if rental.cost(since)):
        pods[rental.pod] += rental.cost(since)
    runs = by_run(ledger, since)
    for (_, track), cost in runs.items():
        tracks[track] += cost
    now, month, budget = (
        billing_now(ledger),
        sum(rental.cost(month_began()) for rental in rentals),
        fleet.budget,
    )
    totals = {
        "Rented pods": f"${sum(pods.values()):.2f}",
        "This month": f"${month:.2f}"
        + (f" of ${budget.per_month:g}" if budget.per_month is not None else ""),
        "Rented, billing now": f"${now.data['per_hour_now']:.2f} an hour"
        + (f" of ${budget.per_hour:g}" if budget.per_hour is not None else ""),
    }
    parts = {
        "pods": dict(pods),
        "runs": {run: cost for (run, _), cost in runs.items()},
        "tracks": dict(tracks),
    }
    tables = [
        Section(
            columns=[kind[:-1].title(), "USD"], rows=[[name, f"{cost:.2f}"] for name, cost in part.items()]
        )
        for kind, part in parts.items()
        if part
    ]
    return now + Outcome(
        {"total": sum(pods.values()), "this_month": month, **parts}, [*tables, facts("", totals)]
    )
