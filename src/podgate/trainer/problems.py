"""Why a training cannot start or go on, in words for its user."""

from __future__ import annotations

from podgate.agent import messages
from podgate.agent.run_folder import NO_CUDA
from podgate.trainer.distributed import ranks

# torch.save reports a short write in the last two ways, without the system's reason.
DISK_FULL = ("no space left on device", "disk quota exceeded", "file write failed", "unexpected pos")
PEER_GONE = ("connection closed by peer", "connection reset by peer", "remote process exited")


class Problem(Exception):
    def __init__(self, code: str, message: str, fix: str) -> None:
        super().__init__(f"{message} {fix}")
        self.code = code
        self.message = message
        self.fix = fix

    def __reduce__(self) -> tuple[type[Problem], tuple[str, str, str]]:
        return Problem, (self.code, self.message, self.fix)

    def as_json(self) -> messages.Complaint:
        return {"code": self.code, "message": self.message, "fix": self.fix}

    def as_progress(self) -> messages.Progress:
        return {
            "status": NO_CUDA if self.code == NO_CUDA else "failed",
            "error": str(self),
            "code": self.code,
        }


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def diverged(message: str) -> Problem:
    return Problem(
        "train.diverged",
        message,
        "Lower train.learning_rate or add train.warmup_steps; at step 1, suspect the base model or the dtype.",
    )


def as_problem(error: Exception) -> Problem:
    """The cause and, where it is known, the mend."""
    if isinstance(error, Problem):
        return error
    text = f"{error} {error.__context__}".lower()
    if isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text:
        return Problem(
            "train.out_of_memory",
            "The pod ran out of memory.",
            "Lower train.micro_batch_size, set train.gradient_checkpointing to true, or choose a smaller model.",
        )
    if any(sign in text for sign in DISK_FULL):
        return Problem(
            "train.disk_full",
            "The pod's disk is full.",
            "Free some space and resume the run, or lower train.save_total_limit.",
        )
    if ranks.is_launched() and isinstance(error, RuntimeError) and any(sign in text for sign in PEER_GONE):
        return Problem("nodes.lost", "Another process of the run has ended.", "Resume the run.")
    return Problem("train.crashed", one_line(error), "(the log has the traceback)")
