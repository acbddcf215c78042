"""Every command and flag."""

from collections.abc import Iterable, Iterator

from cyclopts import App, Argument
from tables import table

from podgate.cli.main import app


def page() -> Iterator[str]:
    yield f"## Commands\n\n{app.help_epilogue} Every command takes `--help`, and:\n"
    yield _table(
        one
        for one in app.meta.assemble_argument_collection(default_parameter=app.default_parameter)
        if one.show
    )
    yield from _commands(app, "podgate")


def _commands(parent: App, before: str) -> Iterator[str]:
    for name in sorted(name for name in parent if not name.startswith("-")):
        command, typed = parent[name], f"{before} {name}"
        if command.default_command is None:
            yield from _commands(command, typed)
            continue
        own = command.assemble_argument_collection(
            default_parameter=app.default_parameter, parse_docstring=True
        )
        usage = " ".join([typed, *(_written(one) for one in own if one.required or one.is_positional_only())])
        yield f"### {typed}\n\n`{usage}`: {command.help.splitlines()[0]}\n"
        if told := [one for one in own if one.parameter.help]:
            yield _table(told)


def _table(arguments: Iterable[Argument]) -> str:
    return table(["Argument", "Meaning"], [[f"`{_written(one)}`", _meaning(one)] for one in arguments])


def _written(argument: Argument) -> str:
    value = "|".join(argument.get_choices() or [argument.name.lstrip("-").upper().replace("-", "_")])
    if argument.is_positional_only():
        return f"{value}..." if argument.token_count()[1] else value if argument.required else f"[{value}]"
    return ", ".join(argument.names) + ("" if argument.is_flag() else f" {value}")


def _meaning(argument: Argument) -> str:
    has_default = not argument.required and argument.field_info.default not in (None, False, "")
    return f"{argument.parameter.help}" + f" (default: {argument.field_info.default})" * has_default
