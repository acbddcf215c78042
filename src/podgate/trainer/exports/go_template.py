"""An Ollama template that writes what a Jinja chat template writes.

Jinja is not translated. It is run on conversations of marks, and what it puts around them is kept: the
opening, up to the first turn's text, and then the text between each kind of turn and the next. A template
that depends on more than that comes out wrong, and the proof says so.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from podgate.trainer.encoding import Message
from podgate.trainer.encoding.template import MARK, Template, Unencodable, normalised
from podgate.trainer.exports import go_json
from podgate.trainer.exports.go_json import Known, as_trained, literal, quoted
from podgate.trainer.prefix_sharing.passes import common_start

# A turn is a letter: system, user, assistant, tool, a call, and `+` a further call in the same message.
ROLES = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
KINDS = {**ROLES, "c": "call", "+": "further call", "$": "answer"}
TRIED = (
    "u",
    "uau",
    "uct",
    "uctau",
    "uctct",
    "uctu",
    "ucu",
    "uc+tt",
    "ua+t",
    "uasu",
    "usu",
    "us",
    "uaus",
    "uat",
)
ARGUMENTS = {"key": f"{MARK}value"}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": MARK, "parameters": {"type": "object", "properties": {}}},
    }
    for name in ("first", "second")
]
INDENTS = (None, 2, 4)
# The tabs show whether the template trims a text, and the quotes whether it writes it as JSON.
SLOT = re.compile(
    rf'"\\t{MARK}(?P<json>[suat])\\t"|(?P<left>\t?){MARK}(?P<kind>[suatcAT])(?P<indent>\d?)(?P<right>\t?)'
)
TRIMS = {
    "left": '{{ if and . (eq (index . 0) 9 10 11 12 13 32) }}{{ template "left" slice . 1 }}{{ else }}{{ . }}{{ end }}',
    "right": "{{ if and . (eq (index . (len (slice . 1))) 9 10 11 12 13 32) }}"
    '{{ template "right" slice . 0 (len (slice . 1)) }}{{ else }}{{ . }}{{ end }}',
    "both": '{{ if and . (eq (index . 0) 9 10 11 12 13 32) }}{{ template "both" slice . 1 }}'
    '{{ else }}{{ template "right" . }}{{ end }}',
}


class Slot(NamedTuple):
    before: str  # The text since the slot before.
    kind: str  # A turn's letter, `A` for a call's arguments, `T` for a tool, or `$` for the end.
    style: str = ""  # The Go template that writes its value, if it is not written as it is.


class GoTemplate:
    def __init__(self, template: Template, known: Known, start: str) -> None:
        """`start` is the token that Ollama itself puts in front."""
        self._template, self.known, self._start = template, known, start
        self._openings: dict[
            tuple[bool, bool, str], list[Slot]
        ] = {}  # By system prompt, tools and first turn.
        self._steps: dict[tuple[str, str], Slot] = {}
        for system, tools, first in itertools.product((True, False), (True, False), "ua"):
            turns = "s" * system + first + "u" * (first == "a")
            slots = self._slots(turns, tools)
            kinds = "".join(slot.kind for slot in slots)
            opening = slots[: kinds.find(first) + 1]
            # Tools must stand side by side, before the first turn's text.
            if (
                kinds.replace("TT", "", tools) == f"{turns}$"
                and kinds[: len(opening)].count("T") == 2 * tools
            ):
                self._openings[system, tools, first] = opening
        self._has_tools = any(tools for _, tools, _ in self._openings)
        for turns in TRIED:
            slots = self._slots(turns, self._has_tools and bool({*"c+"} & {*turns}))
            slots = [slot for slot in slots if slot.kind != "T"]
            kinds = re.sub("([c+])", r"\1A", turns) + "$"
            if "".join(slot.kind for slot in slots) == kinds.replace("+", "c"):
                for step, slot in zip(itertools.pairwise(kinds), slots[1:], strict=True):
                    self._steps.setdefault(step, slot)

    def lacks(self, messages: list[Message], has_tools: bool) -> str | None:
        """The first thing in a conversation that it cannot write."""
        kinds = "".join(_kinds(messages[:-1] if messages[-1]["role"] == "assistant" else messages))
        system, kinds = kinds.startswith("s"), kinds.removeprefix("s") + "$"
        if (system, has_tools, kinds[0]) not in self._openings:
            return "tools" if has_tools else "the start of a conversation"
        for step in itertools.pairwise(kinds):
            if step not in self._steps:
                return (
                    "tool calls"
                    if {*step} & {*"c+A"}
                    else f"{KINDS.get(step[1], 'other')} after {KINDS.get(step[0], 'other')} turns"
                )
        return None

    def default_system(self) -> str:
        """The system prompt that the template gives a conversation without one. It is in the openings as well."""
        given, bare = (self._openings.get((system, False, "u"), []) for system in (True, False))
        if len(given) != 2 or len(bare) != 1:
            return ""
        text = bare[0].before.removeprefix(given[0].before).removesuffix(given[1].before)
        is_plain = text == text.strip() and text.replace("\n", "").isprintable() and '"' not in text
        return text if is_plain and all(self._is_default(text, *key[1:]) for key in self._openings) else ""

    def text(self) -> str:
        lines = [
            '{{- $last := "" }}{{ $system := "" }}{{ $hasSystem := false }}',
            "{{- range $at, $message := .Messages }}",
        ]
        if ("u", "c") in self._steps:
            call, said = self._steps["u", "c"].before, self._steps.get(("u", "a"), Slot("", "")).before
            tag = call[common_start(call, said) :].partition("{")[0].strip() or "{"
            lines.append("{{- /* Ollama reads from this how a call begins. */}}")
            lines.append(f"{{{{- if and false .ToolCalls }}}}{tag} {{{{ end }}}}")
        lines.append(
            '{{- if and (eq $at 0) (eq .Role "system") }}{{ $system = .Content }}{{ $hasSystem = true }}'
        )
        lines += ["{{- else if $last }}", "  {{- if or .Content (not .ToolCalls) }}"]
        lines += self._choice([step for step in self._steps if step[1] in ROLES], ".Content")
        lines.append("  {{- end }}")
        lines += self._calls()
        # When a conversation outgrows the context, Ollama cuts it anywhere. Turns that cannot open one go too.
        firsts = " ".join(quoted(ROLES[first]) for first in sorted({key[2] for key in self._openings}))
        lines += [f"{{{{- else if and (eq .Role {firsts}) (not .ToolCalls) }}}}", "  {{- if false }}"]
        for (system, tools, first), slots in self._openings.items():
            tests = [
                _is("$hasSystem", system),
                *[_is("$.Tools", tools)] * self._has_tools,
                f'(eq .Role "{ROLES[first]}")',
            ]
            lines.append(f"  {{{{- else if and {' '.join(tests)} }}}}{_opening(slots)}")
        lines += [
            f"  {{{{- else }}}}{_refusal('such a start')}{{{{ end }}}}{{{{ $last = .Role }}}}",
            "{{- end }}{{ end }}",
        ]
        lines.append('{{- if eq $last "" "assistant" }}')  # An answer that the user has begun is left open.
        for (last, kind), slot in self._steps.items():
            if kind == "$":
                lines.append(f'{{{{- else if eq $last "{_name(last)}" }}}}{literal(slot.before)}')
        lines.append(f"{{{{- else }}}}{_refusal('such an end')}{{{{ end }}}}")
        return self._with_definitions("\n".join(lines))

    def _calls(self) -> list[str]:
        if ("c", "A") not in self._steps:
            return [f"  {{{{- if .ToolCalls }}}}{_refusal('tool calls')}{{{{ end }}}}"]
        lines = [
            "  {{- range $number, $call := .ToolCalls }}{{ $further := or $number $message.Content }}",
            "    {{- if false }}",
        ]
        for (last, kind), slot in self._steps.items():
            if kind in "c+":
                test = f'and (eq $last "{_name(last)}") {_is("$further", kind == "+")}'
                lines.append(f"    {{{{- else if {test} }}}}{literal(slot.before)}")
        lines.append(f"    {{{{- else }}}}{_refusal('a call here')}{{{{ end }}}}")
        between = literal(self._steps["c", "A"].before)
        written = f'{{{{- .Function.Name }}}}{between}{{{{ template "arguments" .Function }}}}{{{{ $last = "call" }}}}'
        return [*lines, f"    {written}", "  {{- end }}"]

    def _choice(self, steps: list[tuple[str, str]], value: str) -> list[str]:
        lines = ["    {{- if false }}"]
        for last, kind in steps:
            test = f'and (eq $last "{_name(last)}") (eq .Role "{ROLES[kind]}")'
            slot = self._steps[last, kind]
            lines.append(f"    {{{{- else if {test} }}}}{literal(slot.before)}{_value(slot, value)}")
        return [
            *lines,
            f"    {{{{- else }}}}{_refusal('this order of turns')}{{{{ end }}}}{{{{ $last = .Role }}}}",
        ]

    def _with_definitions(self, text: str) -> str:
        """Only those that it uses. Each comes before any that it uses itself."""
        definitions = {f"tool{indent or ''}": self.known.tool(indent) for indent in INDENTS}
        definitions["arguments"] = self.known.arguments()
        definitions |= {f"json{indent or ''}": go_json.respacing(indent) for indent in INDENTS}
        for name in ("both", "left", "right"):
            definitions[name] = f'\n{{{{- define "{name}" }}}}{TRIMS[name]}{{{{ end }}}}'
        for name, definition in definitions.items():
            text += definition * (f'{{{{ template "{name}" ' in text)
        return text

    def _is_default(self, text: str, tools: bool, first: str) -> bool:
        given, bare = (self._openings.get((system, tools, first), []) for system in (True, False))
        filled = "".join(slot.before + (text if slot.kind == "s" else slot.kind) for slot in given)
        return filled == "".join(slot.before + slot.kind for slot in bare)

    def _slots(self, turns: str, tools: bool) -> list[Slot]:
        """Empty if the template refuses such a conversation."""
        text = ""
        with contextlib.suppress(Unencodable):
            text = self._template.render(_conversation(turns), TOOLS if tools else None, prompt=True)
        text = text.removeprefix(self._start).replace(as_trained(ARGUMENTS), f"{MARK}A0")
        for tool, indent in itertools.product(TOOLS, INDENTS):
            text = text.replace(as_trained(tool, indent), f"{MARK}T{indent or 0}")
        slots, end = [], 0
        for found in SLOT.finditer(text):
            before, kind, style = text[end : found.start()], found["json"] or found["kind"], ""
            end = found.end()
            if found["json"]:
                style = "json"
            elif kind in ROLES:
                style = {(0, 0): "both", (0, 1): "left", (1, 0): "right"}.get(
                    (len(found["left"]), len(found["right"])), ""
                )
            else:  # Any tab beside it is the template's own.
                before, end = before + found["left"], end - len(found["right"])
                style = f"tool{found['indent'].strip('0')}" if kind == "T" else ""
            slots.append(Slot(before, kind, style))
        slots.append(Slot(text[end:], "$"))
        return [] if any(MARK in slot.before for slot in slots) else slots


def _conversation(turns: str) -> list[Message]:
    messages: list[dict[str, Any]] = []
    for turn in turns:
        if turn in ROLES:
            messages.append({"role": ROLES[turn], "content": f"\t{MARK}{turn}\t"})
            continue
        if turn == "c":
            messages.append({"role": "assistant", "content": ""})
        messages[-1].setdefault("tool_calls", []).append({"name": f"{MARK}c", "arguments": ARGUMENTS})
    return list(map(normalised, messages))


def _kinds(messages: list[Message]) -> Iterator[str]:
    letters = {role: letter for letter, role in ROLES.items()}
    for message in messages:
        calls = message.get("tool_calls", [])
        if has_text := bool(message["content"] or not calls):
            yield letters.get(message["role"], "?")
        yield from ("+A" if number or has_text else "cA" for number in range(len(calls)))


def _opening(slots: list[Slot]) -> str:
    text, tools = "", 0
    for slot in slots:
        tools += slot.kind == "T"
        if slot.kind != "T":
            text += literal(slot.before) + _value(slot, "$system" if slot.kind == "s" else ".Content")
        elif tools == 1:
            text += literal(slot.before)
        else:  # What stands before the second tool separates any two.
            between = f"{{{{ if $number }}}}{literal(slot.before)}{{{{ end }}}}"
            text += f"{{{{ range $number, $tool := $.Tools }}}}{between}{_value(slot, '$tool')}{{{{ end }}}}"
    return text


def _value(slot: Slot, value: str) -> str:
    return f'{{{{ template "{slot.style}" {value} }}}}' if slot.style else f"{{{{ {value} }}}}"


def _name(kind: str) -> str:
    return "call" if kind == "A" else ROLES[kind]


def _is(test: str, wanted: bool) -> str:
    return test if wanted else f"(not {test})"


def _refusal(what: str) -> str:
    """A Go template cannot raise. Calling a string fails, with that string in the error."""
    return f'{{{{ call "The model was trained with a chat template that cannot write {what}" }}}}'
