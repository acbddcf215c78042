"""A local pod whose file operations can fail: FOLDER LISTENING_DESCRIPTOR.

It has the agent imported, and forks for each call, which then runs the real bootstrap.
"""

import ctypes
import errno
import gc
import importlib
import json
import os
import pkgutil
import re
import select
import signal
import socket
import sys
import time
from pathlib import Path

from faults.files import watch_files
from faults.switch import Switch, callers, strike

import podgate.agent
from podgate.agent import claims, commands, locks, supervisor, work

REPEATED = {"work.add", "supervisor._beat"}
# Only the first of these is counted in a call: they come with every lock, or with each file of a scratch tree.
BULK = ("locks.", "code.preview")

FOLDER = Path(sys.argv[1])
SWITCH, OPEN = Switch(FOLDER), open
condition = {}


def operate(kind, do, target=None):
    names = [name for name, _ in callers()]
    if not names or names[0].startswith(("hub.", "serve.")) or "watchdog.check" in names:
        return do()
    if kind == "write" and "quota" in condition and str(target).startswith(condition["quota"]):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
    own = [name for name in names if not name.startswith(("files.", "serve.", "hashing."))] or names
    poll = os.getpid() if REPEATED & set(names) or own[0].startswith(BULK) else None
    mode = SWITCH.meet("file", f"{kind} in {' < '.join([*dict.fromkeys([names[0], *own[:2]])])}", poll)
    return strike(mode, do, OSError(errno.EIO, os.strerror(errno.EIO)))


def run_watched(argv, *args, real=commands.run, **kwargs):
    """In a job, a run of git or uv is one operation."""
    if "work.perform" not in dict(callers()):
        return real(argv, *args, **kwargs)
    try:
        return operate(os.path.basename(argv[0]), lambda: real(argv, *args, **kwargs))
    except OSError:
        return real(["false"], *args, **kwargs)


def perform_noted(call, folder):
    with OPEN(FOLDER / "jobs", "a") as jobs:
        jobs.write(f"{os.getpid()} {folder}\n")
    return work.perform(call, folder)


def answer(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    for descriptor in (0, 1):
        os.dup2(connection.fileno(), descriptor)
    connection.close()
    condition.update(json.loads((FOLDER / "condition").read_text()))
    if "clock" in condition:
        real = time.time
        time.time = lambda: real() + condition["clock"]
    if condition.get("unlink_early"):
        importlib.import_module("faults.sabotage").unlink_before_the_receipt()
    size = int(re.search(rb"read\((\d+)\)", sys.stdin.buffer.readline())[1])
    exec(sys.stdin.buffer.read(size), {"__name__": "__main__"})


def main():
    for module in pkgutil.walk_packages(podgate.agent.__path__, "podgate.agent."):
        importlib.import_module(module.name)
    for name in (
        "podgate.uploader.hub",
        "podgate.uploader.s3",
        "boto3",
        "httpcore2",
        "h11",
        "encodings.idna",
        "encodings.cp437",
    ):
        if importlib.util.find_spec(name):
            importlib.import_module(name)
    supervisor.perform = perform_noted
    supervisor.delegate = lambda call, _: perform_noted(call, os.getcwd())
    locks.FOLDER, claims.TICKET_SECONDS = str(FOLDER / "world/locks"), 1
    watch_files(operate)
    commands.run = run_watched
    ctypes.CDLL(None).prctl(supervisor.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[2])) as listener:
        while select.select([sys.stdin, listener], [], [])[0] == [listener]:  # Until the bench is gone.
            connection, _ = listener.accept()
            if os.fork() == 0:
                try:
                    listener.close()
                    answer(connection)
                finally:
                    os._exit(1)
            connection.close()


if __name__ == "__main__":
    main()
