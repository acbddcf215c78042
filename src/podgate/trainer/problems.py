"""Why a training cannot start or go on, in words for its user."""


class Problem(Exception):
    def __init__(self, code: str, message: str, fix: str) -> None:
        super().__init__(f"{message} {fix}")
        self.code = code
        self.message = message
        self.fix = fix

    def as_json(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message, "fix": self.fix}


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def explain(error: Exception) -> str:
    """One line with the cause and, where it is known, the mend."""
    if isinstance(error, Problem):
        return str(error)
    text = str(error).lower()
    if isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text:
        return (
            "The pod ran out of memory. Lower train.micro_batch_size, "
            "set train.gradient_checkpointing to true, or choose a smaller model."
        )
    if "no space left on device" in text or "disk quota exceeded" in text:
        return "The pod's disk is full. Free some space, or raise train.save_steps to save fewer checkpoints."
    return f"{one_line(error)} (the log has the traceback)"
