"""The frozen set of tools, which its users know as the tool inventory, and the system prompt that offers them."""

import json
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podgate.data.sidecars import line_ending_hashes
from podgate.errors import UsageError
from podgate.workspace.text import read_text

Tool = dict[str, Any]  # As the user described it.
TEMPLATE = """\
You work as {role}. Decide what to do about the user's request. Your tools:
{tools_block}

Reply with one JSON object and nothing else:
{{"decision": "call", "tool": NAME, "arguments": {{...}}}} to use a tool,
{{"decision": "no_tool"}} if none is needed,
{{"decision": "clarify", "reason_code": CODE}} if the request lacks something, or
{{"decision": "unsupported", "reason_code": CODE}} if none of your tools can do it."""


@dataclass(frozen=True)
class Toolset:
    hashes: list[str]  # With LF line ends, which is the hash that is recorded, and with CRLF.
    tools: dict[str, Tool]
    held_out: set[str]


def load_toolset(path: Path) -> Toolset:
    tools: dict[str, Tool] = {}
    held_out = set()
    try:
        written = json.loads(read_text(path, "tool inventory"))
        for family in written["families"] if isinstance(written, dict) else [{"tools": written}]:
            for tool in family["tools"]:
                if tool["name"] in tools or not is_tool(tool):
                    raise ValueError(f"the tool {tool['name']} is listed twice, or is malformed")
                tools[tool["name"]] = tool
                held_out |= {tool["name"]} if family.get("held_out") else set()
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"there is no {error}" if isinstance(error, KeyError) else str(error)
        fix = "It is a JSON list of {name, description, parameters, required}, or {families: [{held_out, tools}]}."
        raise UsageError("config.invalid", f"{path} is no tool inventory: {cause}", fix) from None
    return Toolset(line_ending_hashes(path), tools, held_out)


def is_tool(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return False
    parameters, required = tool.get("parameters") or {}, tool.get("required") or []
    is_described = isinstance(parameters, dict) and all(isinstance(p, dict) for p in parameters.values())
    return is_described and isinstance(required, list)


def load_template(path: Path | None) -> str:
    """Every character counts, a last newline too. Only CRLF is read as LF."""
    text = TEMPLATE if path is None else read_text(path, "system template")
    fix = "Its fields are {role} and {tools_block}. Double every other brace."
    try:
        parts = list(string.Formatter().parse(text))
    except ValueError as error:
        raise UsageError("config.invalid", f"{path}: {error}", fix) from None
    for _, name, spec, conversion in parts:
        if name not in (None, "role", "tools_block") or spec or conversion:
            raise UsageError("config.invalid", f"{path} has the unknown field {{{name}}}", fix)
    return text


def tools_block(offered: dict[str, Tool]) -> str:
    lines = []
    for name, tool in offered.items():
        lines.append(f"- {name}: {tool.get('description', '')}")
        for argument, about in (tool.get("parameters") or {}).items():
            required = ", required" if argument in (tool.get("required") or ()) else ""
            kind, description = about.get("type", "string"), about.get("description", "")
            lines.append(f"    - {argument} ({kind}{required}): {description}")
        lines += [] if tool.get("parameters") else ["    (no parameters)"]
    return "\n".join(lines)
