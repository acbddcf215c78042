"""Choose pods for a run, and wait for room on them. A GPU that was asked for is never replaced by a CPU."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from podgate.agent import claims
from podgate.agent.findings import Finding
from podgate.agent.run_folder import NO_CUDA
from podgate.errors import Blocked, PodgateError, PodLost, tolerated
from podgate.fleet.health import PodHealth
from podgate.fleet.jobs import PATIENCE_SECONDS
from podgate.fleet.lab import Lab
from podgate.recipes.recipe import Recipe
from podgate.training.manifest import Setup

# Each pod that a run may go to is sent the data and probed, so a run waits for only so many busy ones.
MOST_BUSY = 8


@dataclass(frozen=True)
class Candidate:
    health: PodHealth
    room: int  # How many cells it could start now.
    taken: list[str]


def gpus_to_use(recipes: Sequence[Recipe], health: PodHealth) -> int:
    usual = min(1, health.pod.gpus or len(health.gpus))
    return max(usual if recipe.resources.gpus is None else recipe.resources.gpus for recipe in recipes)


def obstacles(recipes: Sequence[Recipe], health: PodHealth) -> list[Finding]:
    """Errors, and the unknowns that training depends on."""
    gpus, pod = gpus_to_use(recipes, health), health.pod
    found = health.blocking(needs_gpu=any(recipe.resources.gpus != 0 for recipe in recipes))
    if health.facts and "gpus" not in health.facts["unknown"] and gpus > len(health.gpus):
        has = "is declared with none" if pod.gpus == 0 else f"has {len(health.gpus) or 'none'}"
        found.append(no_cuda(pod.name, has, gpus))
    if pod.price_per_hour is None and any(recipe.limits.cost for recipe in recipes):
        message = "The recipe limits the cost, and the pod has no price"
        fix = f"Run `podgate pods add {pod.name} --update --price USD`, with its price for an hour."
        found.append(Finding("limit.unknown", "unknown", message, fix, pod.name))
    return found


def no_cuda(pod: str, why: str, gpus: int = 1) -> Finding:
    fix = "Choose a pod with working GPUs, or set resources.gpus to 0 to train on the CPU."
    needs = "a GPU" if gpus == 1 else f"{gpus} GPUs"
    return Finding(NO_CUDA, "error", f"The run needs {needs}, and the pod {why}", fix, pod)


def rank(lab: Lab, recipes: Sequence[Recipe], examined: Sequence[PodHealth]) -> list[Candidate]:
    """The pods that fit, the free and the cheap first. While a GPU pod fits, no CPU pod is a candidate."""
    fit = [health for health in examined if not obstacles(recipes, health)]
    if not fit:
        raise Blocked.by(finding for health in examined for finding in obstacles(recipes, health))
    gpus = max(gpus_to_use(recipes, health) for health in fit)
    found = []
    for health in fit:
        if gpus_to_use(recipes, health) == gpus:
            slots = lab.link(health.pod).remote(claims.slots)(health.site, gpus > 0)
            taken = [f"{slot['name']} is taken by {slot['taken_by']}" for slot in slots if slot["taken_by"]]
            found.append(Candidate(health, (len(slots) - len(taken)) // max(1, gpus), taken))
    return sorted(
        found, key=lambda c: (not c.room, (c.health.pod.price_per_hour or 0) / max(1, len(c.health.gpus)))
    )


def nodes_for(nodes: int, candidates: Sequence[Candidate], refusals: Sequence[Finding]) -> list[Candidate]:
    if len(candidates) < nodes:
        message = f"The run needs {nodes} pods, and {len(candidates)} of those offered fit it"
        too_few = Finding(
            "nodes.too_few", "error", message, "Name more with --pod, or lower resources.nodes."
        )
        raise Blocked.by([*refusals, too_few])
    return list(candidates[:nodes])


def enough_for(cells: int, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The first that have room for all cells, or else all that have room and some that are busy."""
    for count in range(1, len(candidates) + 1):
        if sum(candidate.room for candidate in candidates[:count]) >= cells:
            return list(candidates[:count])
    return list(candidates[: sum(candidate.room > 0 for candidate in candidates) + MOST_BUSY])


def wait_for_room(lab: Lab, setups: Sequence[Setup], claim: claims.Claim, lane: str) -> Setup:
    """Queue on every pod, and take the first whose turn comes."""
    links = {setup.pod: lab.link(lab.fleet.pod(setup.pod)) for setup in setups}
    heard, asked, chosen = time.monotonic(), set(), None
    try:
        while True:
            reasons = []
            for setup in setups:
                link = links[setup.pod]
                try:
                    obstacle = link.remote(claims.obstacle)(link.site, claim)
                    heard = time.monotonic()
                    asked.add(setup.pod)
                except PodgateError as error:
                    if time.monotonic() - heard > PATIENCE_SECONDS:
                        raise
                    obstacle = error.findings[0].message
                if obstacle is None:
                    chosen = setup.pod
                    return setup
                reasons.append(f"{setup.pod}: {obstacle}")
            lab.report(f"queued: {'; '.join(reasons)}", lane)
            time.sleep(1)
    finally:
        for name in asked - {chosen}:
            with tolerated(f"leave the queue of {name}", PodLost):
                links[name].remote(claims.withdraw)(links[name].site, claim)
