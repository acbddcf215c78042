"""Look at pods and judge them. `health`, `audit` and `train` all come through here."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from podgate.agent import facts, rules
from podgate.agent.findings import Finding
from podgate.agent.gpus import Gpu
from podgate.errors import PodgateError
from podgate.fleet.inventory import Pod
from podgate.fleet.lab import Lab
from podgate.fleet.link import CALL_SECONDS

AT_ONCE = 32


@dataclass(frozen=True)
class PodHealth:
    pod: Pod
    facts: facts.Facts | None
    findings: list[Finding]
    venv_canonical: bool

    @property
    def healthy(self) -> bool:
        return all(finding.severity == "warning" for finding in self.findings)

    @property
    def gpus(self) -> list[Gpu]:
        return self.facts["gpus"]["devices"] if self.facts and "gpus" in self.facts else []

    def as_json(self) -> dict[str, Any]:
        return {
            "reachable": self.facts is not None,
            "healthy": self.healthy,
            "venv_canonical": self.venv_canonical,
        }


def examine(lab: Lab, pod: Pod) -> PodHealth:
    """A pod that cannot be looked at is a finding, never an exception, so it stops no other."""
    link = lab.link(pod)
    try:
        found = link.remote(facts.gather, CALL_SECONDS + lab.fleet.policy.probe_seconds)(link.site)
    except PodgateError as error:
        failure = dataclasses.replace(error.findings[0], pod=pod.name)
        if failure.code == "pod.elsewhere":
            failure = dataclasses.replace(failure, severity="unknown")
        return PodHealth(pod, None, [failure], venv_canonical=False)
    return PodHealth(pod, found, rules.judge(link.site, found), rules.venv_canonical(link.site, found))


def examine_all(lab: Lab, pods: Sequence[Pod]) -> list[PodHealth]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(lambda pod: examine(lab, pod), pods))
