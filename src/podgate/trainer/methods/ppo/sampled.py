"""PPO on the policy's own samples. A step is one rollout, and several passes over it."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import gather_object
from safetensors.torch import load_file, save_file
from torch import Tensor

from podgate.trainer.encoding import IGNORED, Example, Prompt, in_parts
from podgate.trainer.methods import Loaded
from podgate.trainer.methods.base import AlsoSave
from podgate.trainer.methods.ppo import maths
from podgate.trainer.methods.ppo.clipped import ClippedTrainer
from podgate.trainer.methods.ppo.policy import ValueHead
from podgate.trainer.methods.sampling import RequireRewards, Sampler
from podgate.trainer.scoring import Samples

# In checkpoints only: it matches none of output.WEIGHT_FILES.
VALUE_HEAD = "value_head.safetensors"
# Advantages that differ by less than this are rounding errors, which whitening must not blow up.
LEAST_SPREAD = 1e-4


@dataclass
class Experience:
    """A micro-batch of a rollout. Each tensor has the sampled tokens, row after row."""

    examples: list[Example]
    counted: Tensor  # False for the tokens of a sample without a reward.
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor
    kl: Tensor


class SampledTrainer(ClippedTrainer):
    def __init__(self, loaded: Loaded, args: Any, callbacks: list[Any]) -> None:
        self._sampler = Sampler(loaded)
        self.value_head = ValueHead(loaded.model.get_output_embeddings().weight.shape[1]).to(args.device)
        if loaded.resumed:
            self.value_head.load_state_dict(load_file(loaded.resumed / VALUE_HEAD))
        saving = AlsoSave(VALUE_HEAD, lambda path: save_file(self.value_head.state_dict(), path))
        super().__init__(loaded, args, [saving, *callbacks, RequireRewards()])

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        self.model.eval()
        examples, scores = self._sample(inputs)
        size = self.args.per_device_train_batch_size
        rollout = list(map(self._experience, in_parts(examples, size), in_parts(scores, size)))
        tokens = self._whiten(rollout)
        kl, sampled = self.summed(
            sum(part.kl.sum().item() for part in rollout), sum(len(part.kl) for part in rollout)
        )
        self.step_metrics["kl"] = kl / sampled

        losses = []
        for done in range(self.args.num_ppo_epochs):
            if done:  # The last pass's update is made by the Trainer, which also moves the schedule on.
                self._update(model)
            self.optimizer.zero_grad()  # type: ignore[union-attr]
            losses.append(self.backward(model, rollout, lambda part: self._loss(model, part), tokens))
            for weight in self.value_head.parameters():  # It is outside the model, and so outside DDP.
                weight.grad = self.accelerator.reduce(weight.grad, "mean")
        return torch.stack(losses).mean()

    def dev_loss(self) -> float:
        return self._sampler.dev_loss(self, self.model)

    def create_optimizer(self, model: Any = None) -> Any:
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(model)
        if is_new:
            head = list(self.value_head.parameters())
            optimizer.add_param_group(
                {"params": head, "lr": self.args.value_learning_rate, "weight_decay": 0.0}
            )
        return optimizer

    def _sample(self, prompts: list[Prompt]) -> tuple[list[Example], list[float | None]]:
        answers = self._sampler.answers(self, self.model, prompts, self.args.temperature)
        logged: list[tuple[str, float]] = []
        samples = Samples(
            prompts, answers, self.state, lambda name, value: logged.append((name, float(value)))
        )
        scores = self._sampler.reward(samples)
        everyones = [score for score in gather_object(scores) if score is not None]

        metrics = defaultdict(list)
        for name, value in gather_object(logged):
            metrics[name].append(value)
        metrics["reward"] = everyones
        self.step_metrics = {name: statistics.fmean(values) for name, values in metrics.items() if values}
        if everyones and not self.value_head.bias.any():
            # From 0, the head would spend its first hundreds of steps on the reward's offset.
            self.value_head.bias.data.fill_(self.step_metrics["reward"])

        examples = [
            Example(prompt.input_ids + answer, [IGNORED] * len(prompt.input_ids) + answer)
            for prompt, answer in zip(prompts, answers, strict=True)
        ]
        penalties = [
            self.args.missing_eos_penalty * (answer[-1] not in self._sampler.stops) for answer in answers
        ]
        return examples, [
            None if score is None else score - penalty
            for score, penalty in zip(scores, penalties, strict=True)
        ]

    def _experience(self, examples: list[Example], scores: list[float | None]) -> Experience:
        args, lengths = self.args, [example.labelled for example in examples]
        reference = self.reference_log_probs(examples)
        with torch.no_grad():
            log_probs, hidden = self.run(self.model, examples)
            values = self.value_head(hidden)
        rows = zip(
            scores, log_probs.split(lengths), reference.split(lengths), values.split(lengths), strict=True
        )
        estimates = [
            maths.gae(
                maths.token_rewards(score or 0.0, own, theirs, args.kl_coef), value, args.gamma, args.lam
            )
            for score, own, theirs, value in rows
        ]
        advantages, returns = map(torch.cat, zip(*estimates, strict=True))
        counted = torch.tensor([score is not None for score in scores]).repeat_interleave(
            torch.tensor(lengths)
        )
        kl = maths.sampled_kl(log_probs, reference)
        return Experience(examples, counted.to(args.device), log_probs, values, advantages, returns, kl)

    def _whiten(self, rollout: list[Experience]) -> float:
        """Gives the advantages of all processes a mean of 0 and a spread of 1. Returns their number."""
        own = torch.cat([part.advantages[part.counted] for part in rollout]).double()
        count, total, squares = self.summed(len(own), own.sum().item(), own.square().sum().item())
        if count > 1:
            mean = total / count
            spread = math.sqrt(max(squares / count - mean**2, 0.0)) + LEAST_SPREAD
            for part in rollout:
                part.advantages = (part.advantages - mean) / spread
        return count

    def _loss(self, model: Any, part: Experience) -> Tensor:
        args = self.args
        log_probs, hidden = self.run(model, part.examples)
        policy = maths.policy_loss(log_probs, part.log_probs, part.advantages, args.cliprange)
        value = maths.value_loss(self.value_head(hidden), part.values, part.returns, args.cliprange_value)
        loss: Tensor = (policy + args.vf_coef * value)[part.counted].sum()
        return loss

    def _update(self, model: Any) -> None:
        if self.args.max_grad_norm > 0:
            self.accelerator.clip_grad_norm_(model.parameters(), self.args.max_grad_norm)
        self.optimizer.step()  # type: ignore[union-attr]
