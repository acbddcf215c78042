"""SFTTrainer's loss, with less work on a CPU.

On a GPU, TRL runs the output layer only where there is a label. On a CPU it runs it at every position,
which for a small model with a large vocabulary costs nearly as much as all the other layers.
Here it runs only where some row has a label, and the start that the rows share runs once.
"""

from __future__ import annotations

from typing import Any

from torch.nn.functional import cross_entropy
from trl.trainer.sft_trainer import SFTTrainer

from podgate.trainer.encoding import IGNORED
from podgate.trainer.prefix import selects_logits, shared_start


class CpuTrainer(SFTTrainer):
    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if return_outputs or self.aux_loss_enabled or not selects_logits(model):
            usual: Any = super().compute_loss
            return usual(model, inputs, return_outputs, num_items_in_batch)

        targets = inputs["labels"][:, 1:]
        labelled = targets != IGNORED
        positions = labelled.any(dim=0).nonzero().flatten()
        shared, cache = shared_start(model, inputs["input_ids"].tolist(), limit=int(positions[0]))
        logits = model(
            input_ids=inputs["input_ids"][:, shared:],
            attention_mask=inputs["attention_mask"],
            logits_to_keep=positions - shared,
            cache=cache,
            use_cache=cache is not None,
        ).logits
        total = cross_entropy(
            logits.flatten(0, 1).float(),
            targets[:, positions].flatten(),
            ignore_index=IGNORED,
            reduction="sum",
        )
        return total / (labelled.sum() if num_items_in_batch is None else num_items_in_batch)
