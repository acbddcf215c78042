"""A workspace with a stand-in provider."""

from dataclasses import dataclass

from podgate.practice.providers.server import StandIn
from podgate.rentals import reconciling
from support.workspace import Workspace


@dataclass
class Cloud:
    podgate: Workspace
    provider: StandIn

    def approved(self, *words, expect=0):
        return self.podgate("approve", self.podgate(*words, expect=3)["run"], "--by", "ada", expect=expect)

    def rent(self, name="box", *more, expect=0):
        return self.approved("rent", name, "--gpu", "H100", *more, expect=expect)

    @property
    def own(self):
        return [machine for machine in self.provider.machines.values() if not machine.foreign]

    @property
    def machine(self):
        (only,) = self.own
        return only

    @property
    def rentals(self):
        return self.podgate.lab().ledger.rentals.all()

    def reconcile(self):
        """The codes of what people are told."""
        with self.podgate.lab() as lab:
            return [news.finding.code for news in reconciling.reconcile(lab)]

    def archived(self, pattern):
        return sorted(self.podgate.root.glob(f"shelf/**/{pattern}"))

    def at(self, route, *faults):
        """Have the next calls of that kind fail so. A fault may be a function, which is called."""
        left = list(faults)

        def on_call(method, path):
            fault = left.pop(0) if left and self.provider.route(method, path) == route else None
            return fault() if callable(fault) else fault

        self.provider.on_call = on_call
