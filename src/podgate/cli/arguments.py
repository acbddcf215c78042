"""The parser that podgate's commands are declared with."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from podgate.errors import UsageError


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could mean another flag tomorrow.
        super().__init__(**options, allow_abbrev=False)
        # Suppressed defaults let these stand before or after the command.
        self.add_argument(
            "--config", type=Path, metavar="FILE", default=argparse.SUPPRESS, help="the podgate.yaml to use"
        )
        self.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object"
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError("call.invalid", message, f"See `{self.prog} --help`.")

    def add_commands(self) -> None:
        self._commands = self.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(self, name: str, handler: str, summary: str) -> "Parser":
        """`handler` is module:function in this package."""
        parser = self._commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(handler=handler)
        return parser

    def flag(self, name: str, summary: str) -> None:
        self.add_argument(name, action="store_true", help=summary)

    def add_pods(self) -> None:
        summary = "names or tags of pods (default: all)"
        self.add_argument("--pods", "--tag", type=names_list, action="extend", metavar="A,B", help=summary)

    def add_allow(self) -> None:
        summary = "only warn of this finding, on the record"
        self.add_argument(
            "--allow", type=names_list, action="extend", default=[], metavar="CODE", help=summary
        )

    def add_detach(self) -> None:
        self.flag("--detach", "after the approval, leave the run to the worker and return")


def names_list(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:  # An empty shell variable must not come to mean every pod.
        raise argparse.ArgumentTypeError("name at least one")
    return names


def person(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("the name is empty")
    return text.strip()
