"""The kinds of stage, told by a recipe's `method`. A new kind is a class here and a line of KINDS."""

from __future__ import annotations

from typing import TYPE_CHECKING

from podgate.data.methods import METHODS, TrainingMethod
from podgate.errors import UsageError
from podgate.recipes.command import Command
from podgate.recipes.source import in_cell, invalid
from podgate.workspace.documents import Written, validate

if TYPE_CHECKING:
    from podgate.recipes.pipeline import Cell
    from podgate.recipes.recipe import Recipe

NOT_OF_THE_RESULT = {"job_name", "output_dir", "telemetry_sink", "prune", "export"}


class StageKind:
    needs: tuple[str, ...] = ()  # The keys that its recipe must have.
    owns: tuple[str, ...] = ()  # Keys that other kinds refuse, and so do not inherit from the top level.
    scores = False  # It makes a reward model, so the next stage starts where this one did.

    def check(self, recipe: Recipe) -> None:
        """Raise ValueError for settings that cannot work together."""

    def effect(self, recipe: Recipe, cell: Cell, where: str) -> Written:
        """What decides its result in that cell. Cells that differ in none of it are refused."""
        return recipe.model_dump(exclude=NOT_OF_THE_RESULT)

    def fixed_output(self, recipe: Recipe, cell: Cell, where: str) -> str | None:
        """Where it writes outside its run's own folder. No two cells may share that."""
        return None


class Training(StageKind):
    """podgate's own trainer, with one of its methods."""

    def __init__(self, method: TrainingMethod) -> None:
        self.scores = method.scores
        self.owns = ("reward",) if method.is_policy else ()
        self.needs = ("base_model", "data", *(self.owns if method.reward == "must" else ()))

    def check(self, recipe: Recipe) -> None:
        resources, train = recipe.resources, recipe.train
        if not recipe.adapter and (recipe.merge or recipe.quantization != "none"):
            raise ValueError(f"`{'merge' if recipe.merge else 'quantization'}` needs an adapter")
        if recipe.quantization != "none" and resources.strategy in ("fsdp", "zero3"):
            raise ValueError("4-bit weights cannot be sharded; use the strategy ddp or zero2")
        world = resources.nodes * resources.processes_a_pod
        if train.batch_size % (unit := world * (train.micro_batch_size or 1)):
            raise ValueError(
                f"train.batch_size is {train.batch_size}, which {world} processes cannot share "
                f"in equal micro-batches; make it a multiple of {unit}"
            )

    def effect(self, recipe: Recipe, cell: Cell, where: str) -> Written:
        effect = super().effect(recipe, cell, where)
        if recipe.train.max_steps:
            del effect["train"]["epochs"]
        return effect


class Script(StageKind):
    """The lab's own script."""

    needs = owns = ("command",)
    # A script sees these only through its placeholders.
    TRAINER_ONLY = {"adapter", "train", "dtype", "quantization", "merge", "report_to"}

    def check(self, recipe: Recipe) -> None:
        if recipe.resources.nodes > 1:
            raise ValueError("a command runs on one pod, so it takes no `nodes`")

    def effect(self, recipe: Recipe, cell: Cell, where: str) -> Written:
        command = self._as_it_runs(recipe, cell, where).model_dump(exclude={"output"})
        return recipe.model_dump(exclude=NOT_OF_THE_RESULT | self.TRAINER_ONLY) | {"command": command}

    def fixed_output(self, recipe: Recipe, cell: Cell, where: str) -> str | None:
        output = self._as_it_runs(recipe, cell, where).output
        return output if output and "{output}" not in output else None

    def _as_it_runs(self, recipe: Recipe, cell: Cell, where: str) -> Command:
        """With all values in place but those that only the run knows."""
        assert recipe.command
        unknown = {name: f"{{{name}}}" for name in ("input", "output", "gpus")}
        try:
            expanded = recipe.command.expanded({**unknown, **cell.values, "seed": str(recipe.seed)})
        except UsageError as error:
            (finding,) = error.findings
            raise invalid(in_cell(where, cell.name), finding.message, finding.fix) from None
        return validate(Command, expanded, where)  # Without the cell's name, which may hold the credential.


KINDS: dict[str, StageKind] = {
    **{name: Training(method) for name, method in METHODS.items()},
    "command": Script(),
}


def owners() -> dict[str, list[str]]:
    """By each key that only some kinds take, the methods that take it."""
    keys = dict.fromkeys(key for kind in KINDS.values() for key in kind.owns)
    return {key: [method for method, kind in KINDS.items() if key in kind.owns] for key in keys}
