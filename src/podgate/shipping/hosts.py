"""Choose the pod on which a model is used."""

from podgate.errors import Blocked
from podgate.fleet.health import PodHealth, examine
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.ledger import Ledger
from podgate.recipes.recipe import Recipe, Resources
from podgate.training import placement
from podgate.training.ancestry import weights_of
from podgate.training.manifest import recipe_of


def weights_for(ledger: Ledger, named: str) -> Checkpoint:
    """The adapter or the whole model that a name stands for. A script's report is passed over."""
    (found := ledger.model(named)).refuse_export()
    found.refuse_reward_model()
    for weights in filter(None, reversed(weights_of(ledger, found))):
        return weights
    raise Blocked("model.unknown", f"{found.id} is files, and no model", "Name a model or an adapter.")


def host_for(lab: Lab, model: Checkpoint, named: str) -> tuple[PodHealth, int]:
    """The pod that is named, or else a fit one that has the model, or else this machine; and the GPUs to claim there."""
    holders = {model.manifest["pod"], *(place.name for place in model.held("pod"))}
    usual = [pod for pod in lab.fleet.for_work("") if pod.name in holders]
    recipes, refusals = [_on_one_gpu(model)], []
    for pod in lab.fleet.for_work(named) if named else [*usual, lab.fleet.here()]:
        lab.report(f"examining {pod.name}")
        if not (found := placement.obstacles(recipes, health := examine(lab, pod, "write"))):
            return health, placement.gpus_to_use(recipes, health)
        refusals += found
    raise Blocked.by(dict.fromkeys(refusals))


def _on_one_gpu(model: Checkpoint) -> Recipe:
    """One if the pod has any, whatever the training took."""
    recipe = recipe_of(model.manifest)
    return recipe.model_copy(
        update={"resources": Resources(), "limits": recipe.limits.model_copy(update={"cost": None})}
    )
