"""When any Trainer saves and evaluates, and the sealing and pruning of what it saves.

A checkpoint is enough to finish the run on another pod. So if an earlier one has a lower dev loss,
it carries a copy of that one's weights.
"""

import shutil
from pathlib import Path
from typing import Any

from accelerate.utils import wait_for_everyone
from transformers import TrainerCallback, TrainerState

from podgate.agent import run_folder, seals
from podgate.agent.files import holds, read_text
from podgate.agent.messages import Pin
from podgate.trainer import output
from podgate.trainer.attempt import Attempt, damaged_checkpoint, verified_checkpoint
from podgate.trainer.distributed import ranks
from podgate.trainer.distributed.exchange import as_first_says, gather_files
from podgate.trainer.history import History
from podgate.trainer.progress import Progress

SAVE_EVERY_SECONDS = 15 * 60
# Two folders deep, because Trainer loads an adapter in a subfolder as a second adapter.
CARRIED = Path("best", "weights")


class Checkpoints(TrainerCallback):
    def __init__(
        self, attempt: Attempt, base: Pin, resumed: Path | None, history: History, progress: Progress
    ) -> None:
        self._folder = attempt.folder / run_folder.CHECKPOINTS
        self._manifest = attempt.manifest
        self._fingerprint = attempt.manifest["fingerprint"]
        self._settings = attempt.recipe["train"]
        self._has_dev = bool(attempt.manifest["data"].get("dev"))
        self._base = base
        self._history = history
        self._progress = progress
        self._newest, self._newest_step = resumed, history.step
        self._saved_at_seconds = history.seconds
        if resumed and resumed.parent.resolve() == self._folder.resolve():
            progress.note(checkpoint=resumed.name)

    def best_weights(self) -> Path:
        """The verified folder with the weights of the history's best step."""
        verified_checkpoint(str(self._newest))
        return self._best()

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if not state.is_world_process_zero:
            return
        for step, path in seals.checkpoints_in(str(self._folder)):
            # One that is newer than where this attempt starts may have been passed over as damaged.
            if not (seals.whole(path) if step > state.global_step else seals.read(path)):
                self._remove(Path(path))

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        step, last = state.global_step, state.global_step >= state.max_steps
        save_steps = run_folder.every(self._settings["save_steps"], state.max_steps)
        eval_steps = run_folder.every(self._settings["eval_steps"], state.max_steps)
        due = step % save_steps == 0 if save_steps else self._time_is_up() and not last
        if self._has_dev:
            scheduled = step % eval_steps == 0 if eval_steps else due
            # A save by the clock would hardly ever meet eval_steps, and so could never be chosen.
            control.should_evaluate = last or scheduled or (due and not save_steps)
        if due:
            free = state.is_world_process_zero and self._remove(self._folder / f"checkpoint-{step}")
            control.should_save = as_first_says(free)
            self._progress.note(status="saving")

    def on_evaluate(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if control.should_save:
            self._progress.note(status="saving")

    def on_save(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        step, history = state.global_step, self._history
        folder = self._folder / f"checkpoint-{step}"
        history.best_step = history.best_with_present()
        wait_for_everyone()
        gather_files(folder, self._manifest)
        if ranks.rank() and not ranks.local_rank():
            shutil.rmtree(folder, ignore_errors=True)
        if state.is_world_process_zero:
            if history.best_step not in (None, step):
                self._carry_best(folder / CARRIED)
            history.save(folder)
            output.name_base(folder, self._base)
            output.seal(folder, self._fingerprint, step)
            self._progress.enter(status="saving", checkpoint=folder.name)
            self._prune(step)
        self._newest, self._newest_step, self._saved_at_seconds = folder, step, history.seconds
        self._progress.beat()

    def _time_is_up(self) -> bool:
        return as_first_says(self._history.seconds - self._saved_at_seconds >= SAVE_EVERY_SECONDS)

    def _best(self) -> Path:
        assert self._newest is not None
        return self._newest if self._history.best_step == self._newest_step else self._newest / CARRIED

    def _carry_best(self, target: Path) -> None:
        source, newest = self._best(), str(self._newest)
        seal = seals.read(newest)
        if seal is None:
            raise damaged_checkpoint(newest)
        target.mkdir(parents=True)
        for name, sha256 in seal["files"].items():
            file = Path(newest, name)
            if file.parent != source or not output.is_weight_file(file.name):
                continue
            if not file.is_file() or not holds(str(shutil.copyfile(file, target / file.name)), sha256):
                raise damaged_checkpoint(newest)

    def _prune(self, newest: int) -> None:
        limit = self._settings["save_total_limit"]
        if not limit:
            return
        ours = [
            (step, path)
            for step, path in seals.checkpoints_in(str(self._folder))
            if step <= newest and (seal := seals.read(path)) and seal["fingerprint"] == self._fingerprint
        ]
        for step, path in ours[:-limit]:
            if step != self._history.best_step:
                self._remove(Path(path))

    def _remove(self, folder: Path) -> bool:
        """False if it stays, because the controller is uploading it."""
        if not folder.exists():
            return True
        if folder.name in (read_text(str(self._folder.parent / run_folder.HELD)) or "").split():
            return False
        output.remove(folder)
        return True
