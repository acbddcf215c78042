"""PPO's clipped update on logged answers and their rewards.

The logs do not say how likely each token was, so the stage's starting policy stands in for the one that wrote them.
"""

import statistics
from typing import Any

import torch
from torch import Tensor

from podgate.trainer.encoding import Scored, in_parts
from podgate.trainer.methods import Loaded
from podgate.trainer.methods.ppo import maths
from podgate.trainer.methods.ppo.clipped import ClippedTrainer
from podgate.trainer.scoring import rewards


class LoggedTrainer(ClippedTrainer):
    def __init__(self, loaded: Loaded, args: Any, callbacks: list[Any]) -> None:
        super().__init__(loaded, args, callbacks)
        logged = [item.reward for item in (loaded.rehearsed or loaded.items)["train"]]
        rewards.require_different(logged)
        self._baseline, self._spread = statistics.fmean(logged), statistics.pstdev(logged)
        self._kl = 0.0

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        self._kl = 0.0
        [tokens] = self.summed(_tokens(inputs))
        parts = list(in_parts(inputs, self.args.per_device_train_batch_size))
        loss = self.backward(model, parts, lambda part: self._loss(model, part), tokens)
        self.step_metrics = {"kl": self.summed(self._kl)[0] / tokens}
        return loss

    def dev_loss(self) -> float:
        items, total = self.loaded.items["dev"], 0.0
        own = items[self.args.process_index :: self.args.world_size]
        for part in in_parts(own, self.args.per_device_eval_batch_size):
            self.beat_on_dev()
            with torch.no_grad():
                total += self._loss(self.model, part).item()
        return self.summed(total)[0] / _tokens(items)

    def _loss(self, model: Any, items: list[Scored]) -> Tensor:
        examples = [item.example for item in items]
        reference = self.reference_log_probs(examples)
        log_probs, _ = self.run(model, examples)
        earned = [item.reward for item in items for _ in range(item.example.labelled)]
        advantages = log_probs.new_tensor([(reward - self._baseline) / self._spread for reward in earned])
        kl = maths.logged_kl(log_probs, reference).sum()
        self._kl += kl.item()
        policy = maths.policy_loss(log_probs, reference, advantages, self.args.cliprange).sum()
        loss: Tensor = policy + self.args.kl_coef * kl
        return loss


def _tokens(items: list[Scored]) -> int:
    return sum(item.example.labelled for item in items)
