"""What a run has measured so far. Each checkpoint holds a copy, so it covers every attempt."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from podgate.agent.files import read_json, write_atomically, write_json
from podgate.agent.run_folder import LOSSES
from podgate.trainer.distributed import ranks

NAME = "podgate_history.json"
FORMAT = 1


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    dev_losses: list[tuple[int, float]] = field(default_factory=list)
    # What else a method measures at each step, such as its reward.
    metrics: dict[str, list[float | None]] = field(default_factory=dict)
    seconds: float = 0.0
    epoch: float = 0.0
    max_steps: int | None = None
    # Steps that changed the weights: float16 skips those whose gradients overflow.
    updates: int = 0
    # Of the sealed checkpoints, the one with the lowest dev loss.
    best_step: int | None = None

    @property
    def step(self) -> int:
        return len(self.losses)

    def dev_loss(self, step: int | None) -> float | None:
        return next((loss for at, loss in self.dev_losses if at == step), None)

    def best_with_present(self) -> int | None:
        """The best step if the present one competes too. It wins a tie."""
        present, best = self.dev_loss(self.step), self.dev_loss(self.best_step)
        return self.step if present is not None and (best is None or present <= best) else self.best_step

    def save(self, checkpoint: Path) -> None:
        write_json(str(checkpoint / NAME), {"format": FORMAT, **asdict(self)})

    @classmethod
    def load(cls, checkpoint: Path) -> Self:
        saved = read_json(str(checkpoint / NAME))
        del saved["format"]
        return cls(**{**saved, "dev_losses": [tuple(pair) for pair in saved["dev_losses"]]})


class LossLog:
    """losses.jsonl, from which a live or failed run shows its losses."""

    def __init__(self, run_dir: Path, history: History) -> None:
        self._path = run_dir / LOSSES if ranks.rank() == 0 else None
        if self._path is None:
            return
        entries = [(step, "loss", loss) for step, loss in enumerate(history.losses, 1)]
        entries += [(step, "eval_loss", loss) for step, loss in history.dev_losses]
        entries += [
            (step, name, value)
            for name, values in history.metrics.items()
            for step, value in enumerate(values, 1)
            if value is not None
        ]
        entries.sort(key=lambda entry: entry[0])
        write_atomically(str(self._path), (_line(*entry) for entry in entries))

    def append(self, step: int, key: str, loss: float) -> None:
        if self._path:
            with self._path.open("ab") as log:
                log.write(_line(step, key, loss))


def _line(step: int, key: str, loss: float) -> bytes:
    return json.dumps({"step": step, key: loss if math.isfinite(loss) else None}).encode() + b"\n"
