"""`completion`."""

import argparse
from pathlib import Path

import shtab

from podgate.cli.output import Outcome
from podgate.cli.parser import build_parser


def completion(arguments: argparse.Namespace) -> Outcome:
    parser = build_parser()
    _offer_files(parser)
    script = shtab.complete(parser, arguments.shell)
    if not arguments.json:
        print(script)
    return Outcome({"script": script})


def _offer_files(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _offer_files(command)
        elif action.type is Path or action.metavar in ("FILE", "SOURCE"):
            vars(action)["complete"] = shtab.FILE
