"""Choose the pod and the device for a run. A GPU that was asked for is never replaced by a CPU."""

from collections.abc import Sequence

from podgate.agent.findings import Finding
from podgate.errors import Blocked
from podgate.fleet.health import PodHealth
from podgate.recipes.recipe import Recipe

NO_CUDA = "blocked_no_cuda"


def gpus_to_use(recipe: Recipe, health: PodHealth) -> int:
    """What the recipe asks for. If it does not say: one GPU where the pod has any."""
    if recipe.resources.gpus is not None:
        return recipe.resources.gpus
    return min(1, health.pod.gpus or len(health.gpus))


def obstacles(recipe: Recipe, health: PodHealth) -> list[Finding]:
    """Errors, and the unknowns that training depends on."""
    gpus = gpus_to_use(recipe, health)
    found = health.blocking(needs_gpu=recipe.resources.gpus != 0)
    if health.facts and "gpus" not in health.facts["unknown"] and gpus > len(health.gpus):
        found.append(
            no_cuda(health.pod.name, "is declared with none" if health.pod.gpus == 0 else "has none")
        )
    return found


def no_cuda(pod: str, why: str) -> Finding:
    fix = "Choose a pod with a working GPU, or set resources.gpus to 0 to train on the CPU."
    return Finding(NO_CUDA, "error", f"The run needs a GPU, and the pod {why}", fix, pod)


def choose(recipe: Recipe, candidates: Sequence[PodHealth]) -> PodHealth:
    """The first pod that nothing rules out, GPU pods first unless the recipe wants none."""
    fit = [health for health in candidates if not obstacles(recipe, health)]
    if not fit:
        raise Blocked.by(finding for health in candidates for finding in obstacles(recipe, health))
    return max(fit, key=lambda health: gpus_to_use(recipe, health))
