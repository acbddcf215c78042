"""Look at pods and judge them. `health`, `audit`, `preflight` and `train` all come through here."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import cast

from podgate.agent import facts, imports, rules
from podgate.agent.findings import Finding, faults
from podgate.agent.gpus import Gpu
from podgate.agent.site import Site
from podgate.errors import PodgateError, PodLost
from podgate.fleet import keeper
from podgate.fleet.lab import AT_ONCE, Lab
from podgate.fleet.link import CALL_SECONDS, call_of
from podgate.fleet.pods import Pod
from podgate.fleet.rented import RentedRoute


@dataclass(frozen=True)
class PodHealth:
    pod: Pod
    site: Site
    facts: facts.Facts | None
    findings: list[Finding]

    @property
    def venv_canonical(self) -> bool:
        return self.facts is not None and rules.venv_canonical(self.site, self.facts)

    def blocking(self, needs_gpu: bool) -> list[Finding]:
        return rules.blocking(self.site, self.facts, self.findings, needs_gpu)

    @property
    def healthy(self) -> bool:
        return not faults(self.findings)

    @property
    def gpus(self) -> list[Gpu]:
        return self.facts["gpus"]["devices"] if self.facts and "gpus" in self.facts else []

    def as_json(self) -> dict[str, bool]:
        return {
            "reachable": self.facts is not None,
            "healthy": self.healthy,
            "venv_canonical": self.venv_canonical,
        }


def examine(lab: Lab, pod: Pod, depth: facts.Depth = "full", owners: bool = False) -> PodHealth:
    """A pod that cannot be looked at is a finding, never an exception, so it stops no other."""
    site = lab.fleet.site(pod)
    try:
        found = _gather(lab, pod, site, depth, owners)
    except PodgateError as error:
        failure = dataclasses.replace(error.findings[0], pod=pod.name)
        if failure.code == "pod.elsewhere":
            failure = dataclasses.replace(failure, severity="unknown")
        return PodHealth(pod, site, None, [failure])
    lab.ledger.pods.note_volume(pod.name, found.get("volume"))
    return PodHealth(pod, site, found, rules.judge(site, found))


def examine_all(lab: Lab, pods: Sequence[Pod], depth: facts.Depth) -> list[PodHealth]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(lambda pod: examine(lab, pod, depth), pods))


def _gather(lab: Lab, pod: Pod, site: Site, depth: facts.Depth, owners: bool) -> facts.Facts:
    seconds = CALL_SECONDS + lab.fleet.policy.probe_seconds + (imports.SECONDS if depth == "launch" else 0)
    # A deeper look comes before a launch, and must show that signing in still works.
    if depth in ("quick", "full"):
        try:
            return cast(
                facts.Facts, keeper.ask(lab, pod, call_of(facts.gather, site, depth, owners=owners), seconds)
            )
        except keeper.Unavailable:
            pass
        except PodLost as lost:
            if not isinstance(route := lab.link(pod).route, RentedRoute):
                raise
            route.follow(lost)
    return lab.link(pod).remote(facts.gather, seconds)(site, depth, owners=owners)
