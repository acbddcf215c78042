"""Whether the providers answer as podgate expects. Every call here is free."""

from podgate.agent.findings import Finding
from podgate.errors import PodgateError
from podgate.fleet.lab import Lab
from podgate.fleet.rented import provider_of
from podgate.rentals.offers import DISK_GB
from podgate.report.document import Section
from podgate.report.outcome import Outcome


def check_providers(lab: Lab) -> Outcome:
    outcome, rows, tokens = (
        Outcome({"providers": {}}),
        [],
        {rental.token: rental for rental in lab.ledger.rentals.all()},
    )
    for name in lab.fleet.providers:
        try:
            provider = provider_of(lab, name)
            machines, offers = provider.machines(), provider.offers(1, DISK_GB)
        except PodgateError as error:
            outcome += Outcome({"providers": {name: {"ok": False}}}, findings=error.findings)
            rows.append([name, "failed", "", "", ""])
            continue
        own = [tokens[machine.name] for machine in machines if machine.name in tokens]
        told = {"offers": len(offers), "own": len(own), "others": len(machines) - len(own)}
        outcome.data["providers"][name] = {"ok": True, **told}
        rows.append([name, "ok", *map(str, told.values())])
        for rental in (rental for rental in own if rental.state == "gone"):
            message = f"{name} has {rental.token}, which the ledger takes for gone"
            outcome.findings.append(Finding("rent.billing", "error", message, "Run `podgate reconcile`."))
    outcome.sections.append(
        Section(columns=["Provider", "Key", "Offers", "podgate's machines", "Other machines"], rows=rows)
    )
    return outcome.judged()
