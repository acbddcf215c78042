"""Record each step of any Trainer, and end the run when it diverges or collapses."""

import math
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerState

from podgate.agent.collapse import fell_to_zero_at
from podgate.trainer.distributed import ranks
from podgate.trainer.history import History, LossLog
from podgate.trainer.problems import diverged
from podgate.trainer.progress import Progress

# float16 finds its loss scale by overflowing: it skips the step, and halves a scale that starts at 2**16.
OVERFLOWS_IN_A_ROW = 20
ZEROS_IN_A_ROW = 5
# What Trainers log beside the loss, and the name under which it is kept.
METRICS = {"reward": "reward", "kl": "kl", "rewards/margins": "margin", "rewards/accuracies": "accuracy"}
METRICS |= {"margin": "margin", "accuracy": "accuracy"}  # As RewardTrainer names them.


class Recorder(TrainerCallback):
    """Trainer logs and evaluates a step before it saves it, so nothing of a diverged step is saved."""

    def __init__(self, run_dir: Path, progress: Progress, history: History) -> None:
        self.history = history
        self.last_step_seconds = 0.0
        self._progress = progress
        self._log = LossLog(run_dir, history)
        self._step_began = 0.0
        self._overflows = 0
        self._first: tuple[int, float, float] | None = (
            None  # This process's first step, its end and its tokens.
        )
        if history.step:
            progress.note(
                step=history.step,
                max_steps=history.max_steps,
                epoch=history.epoch,
                loss=history.losses[-1],
                eval_loss=history.dev_losses[-1][1] if history.dev_losses else None,
            )

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.history.max_steps = state.max_steps
        self._progress.enter(status="training", max_steps=state.max_steps)

    def on_step_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._progress.note(status="training")
        self._step_began = time.monotonic()

    def on_substep_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._progress.beat()

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._progress.beat()

    def on_prediction_step(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._progress.note(status="evaluating")
        self._progress.beat()

    def on_log(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if "loss" in logs:
            self._record_step(state, logs, may_overflow=args.fp16 and not args.use_cpu)
        elif "eval_loss" in logs:
            self._record_dev(state.global_step, logs["eval_loss"])

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if not self.history.updates:
            raise diverged("The gradients overflowed float16 at every step, so nothing was learned.")

    def _record_step(self, state: TrainerState, logs: dict[str, float], *, may_overflow: bool) -> None:
        # Reading the loss has waited for the GPU, and the step's checkpoint is not yet being written.
        self.last_step_seconds = time.monotonic() - self._step_began
        step, loss, norm, rate = state.global_step, logs["loss"], logs["grad_norm"], logs["learning_rate"]
        metrics = {
            ours: float(logs[theirs]) for theirs, ours in METRICS.items() if logs.get(theirs) is not None
        }
        more = "".join(f" {name}={value:.4g}" for name, value in metrics.items())
        _say(f"step {step}/{state.max_steps} loss={loss:.6g} lr={rate:.3g}{more}")
        for name, value in {"loss": loss, **metrics}.items():
            self._log.append(step, name, value)
        self._note_pace(state, logs)
        self._progress.note(step=step, epoch=state.epoch, loss=loss if math.isfinite(loss) else None, lr=rate)
        if not math.isfinite(loss):
            raise diverged(f"The loss is {loss} at step {step}.")
        self._overflows = 0 if math.isfinite(norm) else self._overflows + 1
        if self._overflows > (OVERFLOWS_IN_A_ROW if may_overflow else 0):
            raise diverged(f"The gradient norm is {norm} at step {step}.")
        # A policy's loss may well be 0, and so may a hinge loss once every pair is in the right order.
        may_be_zero = metrics.keys() & {"reward", "kl"} or metrics.get("accuracy") == 1
        if not (loss or may_be_zero) and (
            since := fell_to_zero_at([*self.history.losses, loss], ZEROS_IN_A_ROW)
        ):
            raise diverged(f"The loss jumped to exactly 0 at step {since}, and has stayed there.")
        self.history.losses.append(loss)
        for name in {*self.history.metrics, *metrics}:
            finite = math.isfinite(metrics.get(name, math.nan))
            self.history.metrics.setdefault(name, [None] * (step - 1)).append(
                metrics[name] if finite else None
            )
        self.history.seconds += self.last_step_seconds
        self.history.epoch = state.epoch or 0.0
        self.history.updates += math.isfinite(norm)

    def _note_pace(self, state: TrainerState, logs: dict[str, float]) -> None:
        """By the clock, so that the time left has the evaluations and checkpoints in it. The first step warms up."""
        step, now, tokens = state.global_step, time.monotonic(), logs.get("num_tokens", 0)
        first, since, before = self._first = self._first or (step, now, tokens)
        a_step = (now - since) / (step - first) if step > first else self.last_step_seconds
        counted = (tokens - before) / (now - since) if tokens > before else None
        self._progress.note(
            tokens_a_second=logs.get("tokens_a_second", counted),
            seconds_left=a_step * (state.max_steps - step),
        )

    def _record_dev(self, step: int, loss: float) -> None:
        _say(f"step {step} eval_loss={loss:.6g}")
        self._log.append(step, "eval_loss", loss)
        if not math.isfinite(loss):
            raise diverged(f"The loss is {loss} on the dev data at step {step}.")
        self.history.dev_losses.append((step, loss))
        self._progress.note(eval_loss=loss)


def _say(line: str) -> None:
    if ranks.rank() == 0:
        print(line, flush=True)
