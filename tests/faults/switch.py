"""Count operations across processes, and say which one is to fail."""

import fcntl
import json
import os
import signal
import sys

_open = open  # The pod wraps the built-in one.


class Switch:
    """An operation is (seam, name, ordinal). `case` in the folder names one and a mode, and `fired` says it was met."""

    def __init__(self, folder):
        self.folder = folder

    def arm(self, case):
        (self.folder / "fired").unlink(missing_ok=True)
        (self.folder / "trace").write_text("")
        (self.folder / "case").write_text(json.dumps(case))

    @property
    def fired(self):
        return (self.folder / "fired").exists()

    @property
    def operations(self):
        return [tuple(json.loads(line)[:3]) for line in (self.folder / "trace").read_text().splitlines()]

    def meet(self, seam, name, poll=None):
        """The mode in which this operation fails, if it does. Those with the same `poll` count once."""
        with _open(self.folder / "trace", "a+") as trace:
            fcntl.flock(trace, fcntl.LOCK_EX)
            try:
                trace.seek(0)
                start = json.dumps([seam, name])[:-1]
                polls = [json.loads(line)[3] for line in trace if line.startswith(start)]
                if poll is not None and poll in polls:
                    return None
                operation = [seam, name, len(polls) + 1]
                trace.write(json.dumps([*operation, poll]) + "\n")
                trace.flush()
            finally:
                fcntl.flock(trace, fcntl.LOCK_UN)  # Closing would not do it if another thread has forked.
        case = json.loads((self.folder / "case").read_text())
        if not case or case[:3] != operation:
            return None
        _open(self.folder / "fired", "w").close()
        return case[3]


def strike(mode, work, error):
    """Do the work, or fail before it, die before it, or fail after it."""
    if mode == "death":
        os.kill(os.getpid(), signal.SIGKILL)
    if mode == "error":
        raise error
    result = work()
    if mode == "lost":
        raise error
    return result


def callers():
    """podgate's frames on this stack, innermost first, each with a name such as `jobs.start`."""
    frame, found = sys._getframe(1), []
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("podgate.") and not frame.f_code.co_name.startswith("<"):
            found.append((f"{module.rpartition('.')[2]}.{frame.f_code.co_name}", frame))
        frame = frame.f_back
    return found
