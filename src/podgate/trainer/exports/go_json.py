"""JSON in a Go template, as Jinja's `tojson` writes it.

Go's has no spaces, escapes <, > and &, and sorts keys. Spaces and escapes can be put right for any value.
The order is lost before a template sees it, so that of the run's own tools and calls is written out.
"""

import contextlib
import json
from collections.abc import Iterable
from typing import Any

from podgate.trainer.encoding import Message

MOST_TOOLS = 256
# One byte at a time. $skip is the rest of an escape, and $last the byte before.
RESPACED = r"""
{{- define "NAME" }}{{ $all := json . }}{{ $quoted := false }}{{ $skip := "" }}{{ $pad := "\n" }}{{ $last := "" }}
{{- range $at := len $all }}{{ $rest := slice $all $at }}{{ $c := slice $rest 0 1 }}
  {{- if $skip }}{{ $skip = slice $skip 1 }}
  {{- else if eq $c "\\" }}{{ $escape := slice $rest 0 2 }}{{ if eq $escape "\\u" }}{{ $escape = slice $rest 0 6 }}{{ end }}
    {{- if eq $escape "\\u003c" }}<{{ else if eq $escape "\\u003e" }}>{{ else if eq $escape "\\u0026" }}&
    {{- else }}{{ $escape }}{{ end }}{{ $skip = slice $escape 1 }}
  {{- else if $quoted }}{{ $c }}{{ $quoted = ne $c "\"" }}
  {{- else }}BREAKS{{ $c }}{{ $quoted = eq $c "\"" }}{{ $last = $c }}
    {{- if eq $c ":" }} {{ else if eq $c "," }}COMMA{{ end }}
  {{- end }}
{{- end }}{{ end }}"""
BREAKS = """{{ $opened := eq $last "{" "[" }}{{ $closes := eq $c "}" "]" }}
    {{- if and $opened (not $closes) }}{{ $pad = print $pad STEP }}{{ $pad }}
    {{- else if and $closes (not $opened) }}{{ $pad = print "\\n" (slice $pad SKIPPED) }}{{ $pad }}{{ end }}"""


def quoted(text: str) -> str:
    """As a Go string. A Modelfile drops characters that cannot be printed."""
    plain = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in plain)


def literal(text: str) -> str:
    return f"{{{{ {quoted(text)} }}}}" if text else ""


def as_trained(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def respacing(indent: int | None = None) -> str:
    """Defines the template `jsonINDENT`."""
    breaks = (
        BREAKS.replace("STEP", quoted(" " * indent)).replace("SKIPPED", str(indent + 1)) if indent else ""
    )
    text = RESPACED.replace("NAME", f"json{indent or ''}").replace("BREAKS", breaks)
    return text.replace("COMMA", "{{ $pad }}" if indent else " ")


class Known:
    """The tools of a run's rows, and the order in which its calls give their arguments."""

    def __init__(self) -> None:
        self.tools: dict[str, Any] = {}  # By what Ollama makes of each.
        self._orders: dict[str, dict[str, None]] = {}

    def add(self, tools: list[Any], messages: Iterable[Message]) -> None:
        for tool in tools if len(self.tools) < MOST_TOOLS else ():
            with contextlib.suppress(KeyError, TypeError, AttributeError):  # Ollama does not take it either.
                self.tools.setdefault(_in_ollama(tool), tool)
        for call in (call["function"] for message in messages for call in message.get("tool_calls", [])):
            if isinstance(call["arguments"], dict) and (
                call["name"] in self._orders or len(self._orders) < MOST_TOOLS
            ):
                own = self._orders.get(call["name"], {})
                # The call with the most arguments says most about their order.
                first, second = sorted([own, dict.fromkeys(call["arguments"])], key=len, reverse=True)
                self._orders[call["name"]] = first | second

    def tool(self, indent: int | None) -> str:
        """Defines the template `toolINDENT`."""
        choices = "".join(
            f"\n{{{{- else if eq $tool {quoted(seen)} }}}}{literal(as_trained(tool, indent))}"
            for seen, tool in self.tools.items()
        )
        return (
            f'\n{{{{- define "tool{indent or ""}" }}}}{{{{ $tool := json . }}}}{{{{ if false }}}}{choices}'
            f'\n{{{{- else }}}}{{{{ template "json{indent or ""}" . }}}}{{{{ end }}}}{{{{ end }}}}'
        )

    def arguments(self) -> str:
        """Defines the template `arguments`, of a call's function."""
        each = (
            '{{ range $key, $value := .Arguments }}{{ if WHICH }}{{ $comma }}{{ $comma = ", " }}'
            '{{ template "json" $key }}: {{ template "json" $value }}{{ end }}{{ end }}'
        )
        choices = ""
        for name, order in self._orders.items():
            if list(order) != sorted(order):
                tests = [
                    *(f"eq $key {quoted(key)}" for key in order),
                    f"not (eq $key {' '.join(map(quoted, order))})",
                ]
                choices += f"\n{{{{- else if eq .Name {quoted(name)} }}}}"
                choices += "".join(each.replace("WHICH", test) for test in tests)
        start = '\n{{- define "arguments" }}{{ $comma := "" }}{{ "{" }}{{ if false }}'
        return (
            start + choices + "\n{{- else }}" + each.replace("WHICH", "true") + '{{ end }}{{ "}" }}{{ end }}'
        )


def _in_ollama(tool: Any) -> str:
    """What `json` gives for it in a template. If this is ever wrong, the proof shows it."""
    function = tool["function"]
    given = function.get("parameters") or {}
    properties = given.get("properties")
    parameters = {
        "type": given.get("type", ""),
        **{key: _sorted(given[key]) for key in ("$defs", "items") if given.get(key) is not None},
        **({"required": given["required"]} if given.get("required") else {}),
        "properties": properties and {name: _property(properties[name]) for name in sorted(properties)},
    }
    seen = {
        "name": function["name"],
        "description": function.get("description") or "",
        "parameters": parameters,
    }
    text = json.dumps(
        {"type": tool.get("type", ""), "function": seen}, ensure_ascii=False, separators=(",", ":")
    )
    return text.translate({ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"})


def _property(given: dict[str, Any]) -> dict[str, Any]:
    kind, inner = given.get("type"), given.get("properties")
    kept = {
        "anyOf": list(map(_property, given.get("anyOf") or [])) or None,
        "type": kind[0] if isinstance(kind, list) and len(kind) == 1 else kind or None,
        "items": _sorted(given.get("items")),
        "description": given.get("description") or None,
        "enum": _sorted(given.get("enum")) or None,
        "properties": inner and {name: _property(inner[name]) for name in inner},
        "required": given.get("required") or None,
    }
    return {key: value for key, value in kept.items() if value is not None}


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return list(map(_sorted, value)) if isinstance(value, list) else value
