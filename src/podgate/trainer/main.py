"""The trainer's command line."""

from __future__ import annotations

import argparse
import atexit
import gc
import json
import os
import signal
import sys
import traceback
from pathlib import Path

from podgate.agent.files import read_json, write_json
from podgate.trainer.evaluate import evaluate
from podgate.trainer.probe import probe
from podgate.trainer.problems import Problem, as_problem
from podgate.trainer.train import rehearse, train

RUNS = {"train": train, "rehearse": rehearse}


def main() -> None:
    arguments = _parser().parse_args()
    # The libraries read these when they are first imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(200_000)  # At the usual 700, a fifth of the imports' time goes to looking for garbage.
    atexit.register(gc.freeze)
    try:
        if arguments.command in RUNS:
            RUNS[arguments.command](arguments.run_dir.absolute(), arguments.node)
        elif arguments.command == "evaluate":
            evaluate(arguments.folder.absolute())
        else:
            write_json(os.path.abspath(arguments.result), probe(read_json(arguments.request)))
    except KeyboardInterrupt:
        sys.exit("Cancelled.")
    except Exception as error:
        if not isinstance(error, Problem):
            traceback.print_exc()
        sys.exit(str(as_problem(error)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="podgate.trainer")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in RUNS:
        command = commands.add_parser(name)
        command.add_argument("run_dir", type=Path)
        command.add_argument("--node", type=json.loads)
    commands.add_parser("evaluate").add_argument("folder", type=Path)
    command = commands.add_parser("probe")
    command.add_argument("request")
    command.add_argument("result")
    return parser


if __name__ == "__main__":
    main()
