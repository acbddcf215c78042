"""Choose how a run of SFT or DPO lays out its rows, and say why."""

import dataclasses
from typing import Any

from podgate.agent.messages import Sharing
from podgate.trainer.distributed import ranks
from podgate.trainer.distributed.exchange import as_first_says
from podgate.trainer.encoding import Item, longest
from podgate.trainer.methods import Loaded
from podgate.trainer.prefix_sharing import sharing
from podgate.trainer.prefix_sharing.passes import Layout, Planner

# Each changes the forward pass in a way that depends on the batch's shape.
SHAPED_SETTINGS = ("neftune_noise_alpha", "torch_compile", "use_liger_kernel", "padding_free")
CHECKED_ROWS_ON_A_CPU = 2


def choose(trainer: Any, loaded: Loaded) -> tuple[Planner, Sharing]:
    """The planner, and the record of the choice. Every process must ask."""
    splits = loaded.rehearsed or loaded.items
    everything = [item for items in splits.values() for item in items]
    args = trainer.args
    trees = sharing.planner_for(trainer.model, everything, args.per_device_train_batch_size, args.world_size)
    if reason := _needs_micro_batches(trainer, loaded, longest(everything)):
        return dataclasses.replace(trees, layout=Layout.IN_ORDER), _plain(reason)
    # Processes that chose differently would divide a step's rows differently.
    record = as_first_says(_record(trainer, loaded, trees, splits["train"], everything))
    layout = Layout.TREES if record["path"] == "shared" else Layout.BY_LENGTH
    return dataclasses.replace(trees, layout=layout), record


def _needs_micro_batches(trainer: Any, loaded: Loaded, width: int) -> str | None:
    if (strategy := ranks.strategy_of(loaded.manifest)) in ranks.SHARDED:
        return f"{strategy} keeps every process to the same passes"
    if trainer.aux_loss_enabled:
        return "the experts' auxiliary loss counts every token"
    if sharing.rescales_positions(trainer.model, width):
        return "the model rescales positions by a batch's length"
    named = (name for name in SHAPED_SETTINGS if getattr(trainer.args, name))
    setting = next(named, None) or trainer.setting_that_needs_batches()
    return f"{setting} needs whole batches" if setting else None


def _record(
    trainer: Any, loaded: Loaded, trees: Planner, train: list[Item], everything: list[Item]
) -> Sharing:
    settings, earlier = loaded.recipe["train"], loaded.manifest["sharing"]
    if not settings["share_prefixes"]:
        return _plain("train.share_prefixes is false")
    if earlier and earlier["path"] == "plain":
        return earlier
    if reason := sharing.obstacle(trainer.model, everything):
        return _plain(reason)
    saved = sharing.saving(trees, train, settings["batch_size"])
    if saved < sharing.LEAST_SAVING:
        return _plain("the rows have little to share")
    batches = [sharing.branching_rows(train)]
    if loaded.rehearsed:
        rows = loaded.items["train"]
        most = CHECKED_ROWS_ON_A_CPU if trainer.args.use_cpu else max(2, trees.micro)
        largest = max(trees.plan(rows, range(len(rows)), trees.processes - 1), key=lambda one: len(one.rows))
        batches.append([side for row in largest.rows[:most] for side in rows[row].sequences])
    with trainer.accelerator.autocast():
        for batch in batches:
            if reason := sharing.disagreement(trainer.model, batch, loaded.manifest["dtype"]):
                return _plain(reason)
    return {
        "path": "shared",
        "reason": f"computed once: {int(saved * 100)}% fewer tokens",
        "saved": saved,
        "tree_tokens": trees.tree_tokens,
    }


def _plain(reason: str) -> Sharing:
    return {"path": "plain", "reason": f"not used: {reason}"}
