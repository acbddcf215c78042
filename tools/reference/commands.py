"""Every command and flag."""

import argparse
from collections.abc import Iterator

from tables import table

from podgate.cli.parser import EPILOG, build_parser

EVERYWHERE = ("help", "config", "json")


def page() -> Iterator[str]:
    root = build_parser()
    yield f"## Commands\n\n{EPILOG} Every command takes:\n"
    yield _table([action for action in root._actions if action.dest in EVERYWHERE])
    yield from _commands(root)


def _commands(parser: argparse.ArgumentParser) -> Iterator[str]:
    for command in _below(parser):
        if _below(command):
            yield from _commands(command)
            continue
        own = [action for action in command._actions if action.dest not in EVERYWHERE]
        needed = [_written(action) for action in own if action.required or not action.option_strings]
        usage, summary = " ".join([command.prog, *needed]), str(command.description)
        yield f"### {command.prog}\n\n`{usage}`: {summary}.\n"
        if told := [action for action in own if action.help or action.option_strings]:
            yield _table(told)


def _below(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    groups = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    return [command for group in groups for command in group.choices.values()]


def _table(actions: list[argparse.Action]) -> str:
    rows = [[f"`{_written(action, ', ')}`", (action.help or "required") % vars(action)] for action in actions]
    return table(["Argument", "Meaning"], rows)


def _written(action: argparse.Action, between: str = "|") -> str:
    value = "|".join(action.choices) if action.choices else str(action.metavar or action.dest.upper())
    if action.option_strings:
        return between.join(action.option_strings) + ("" if action.nargs == 0 else f" {value}")
    return {"?": f"[{value}]", "+": f"{value}..."}.get(str(action.nargs), value)
