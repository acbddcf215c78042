"""Who sits which exam: for a registered model, by its frozen manifest, and for a recipe, as it is now."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podgate.agent.messages import Pin
from podgate.errors import Blocked, UsageError
from podgate.evaluation.exam import Exam, read_exam
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint
from podgate.recipes.promotion import Promotion
from podgate.recipes.recipe import FROM_STAGE, Recipe, Resources
from podgate.training.ancestry import ancestors, weights_of
from podgate.training.checking import check_recipe, sealed_split
from podgate.training.inputs import data_store
from podgate.training.manifest import recipe_of
from podgate.training.templates import Chat, chat_of
from podgate.workspace.folder import resolve


@dataclass(frozen=True)
class Sitting:
    recipe: Recipe
    recipe_file: Path
    exam: Exam
    base_model: str  # As the recipe names it.
    base: Checkpoint | Pin | None  # None is `base_model`, as it is today.
    candidate: Checkpoint | None
    chat: Chat

    @property
    def rules(self) -> Promotion:
        return self.recipe.promotion or Promotion()

    @property
    def on_one_gpu(self) -> Recipe:
        """Evaluation takes one GPU at most, whatever the training took. If that was rented, any pod will do."""
        gpus, limits = self.recipe.resources.gpus, self.recipe.limits.model_copy(update={"cost": None})
        return self.recipe.model_copy(
            update={
                "resources": Resources(gpus=None if gpus and self.recipe.resources.rent else gpus and 1),
                "limits": limits,
            }
        )

    def chat_of(self, model: Checkpoint | Pin) -> Any:
        """A model is asked as it was trained, and the base as the candidate is."""
        if isinstance(model, Checkpoint) and model is not self.base:
            return model.manifest.get("chat")
        return self.chat.model_dump()


def sitting_for(lab: Lab, named: str, overrides: list[str]) -> Sitting:
    lab.report("reading the sealed set")
    path = resolve(named, lab.fleet.config)
    if path.is_file():
        return _of_recipe(lab, path, overrides)
    if path.suffix in (".yaml", ".yml", ".json"):
        raise UsageError("file.missing", f"There is no recipe at {path}", "Check the path.")
    if overrides:
        raise UsageError("call.invalid", "A trained model is judged by its frozen recipe", "Leave --set out.")
    return sitting_of(lab, lab.ledger.model(named))


def sitting_of(lab: Lab, candidate: Checkpoint) -> Sitting:
    candidate.refuse_export()
    candidate.refuse_reward_model()
    chain, recipe = list(ancestors(lab.ledger, candidate)), recipe_of(candidate.manifest)
    sealed = next((one.manifest["data"]["eval"] for one in chain if "eval" in one.manifest["data"]), None)
    if sealed is None:
        message = f"{candidate.id} was trained with no sealed eval data"
        raise Blocked("eval.no_data", message, "Give the recipe `data.eval`, and train again.")
    if not any(weights_of(lab.ledger, candidate)):
        raise Blocked(
            "model.unknown", f"{candidate.id} is files, and no model", "Name a model or an adapter."
        )
    first = chain[-1].manifest
    if not first["base_model"]:
        message = f"{candidate.id} names no base model, so it can have no baseline"
        raise Blocked("promotion.no_baseline", message, "Give the recipe a base_model, and train again.")
    exam = read_exam(data_store(lab.fleet) / f"{sealed['sha256']}.jsonl", recipe.gates.similarity)
    path = Path(candidate.manifest["recipe_file"])
    named = str(recipe_of(first).base_model)
    return Sitting(recipe, path, exam, named, first["base_model"], candidate, chat_of(candidate))


def _of_recipe(lab: Lab, path: Path, overrides: list[str]) -> Sitting:
    checked = check_recipe(lab, path, overrides, lab.fleet.root)
    stages = [stage for stage in checked.stages.values() if stage.cell is checked.pipeline.cells[0]]
    sealed, first = sealed_split(stages), stages[0]
    if not (sealed and sealed.frozen and first.base_model) or first.base_model.startswith(FROM_STAGE):
        raise Blocked(
            "eval.no_data", f"{path} needs `data.eval` and `base_model` for a baseline", "Add them."
        )
    exam = read_exam(sealed.frozen, stages[-1].recipe.gates.similarity)
    return Sitting(stages[-1].recipe, path, exam, first.base_model, first.start, None, stages[-1].chat)
