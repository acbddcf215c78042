"""Tool-call captures: reading them, validating them against their tools, and making rows of them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from podgate.agent import files
from podgate.data.reading import MAX_ROW
from podgate.data.records import BadRow, Record, UserRow
from podgate.data.shapes import decode
from podgate.data.tools import Tool, Toolset, is_tool, tools_block
from podgate.errors import UsageError
from podgate.workspace.text import read_text

VERSIONS = ("toolcaller-v0", "toolcaller-v1", "toolcaller-v2")
REASONS = {
    "call": (),
    "no_tool": (),
    "clarify": ("missing_required_argument", "ambiguous_target", "ambiguous_intent"),
    "unsupported": ("no_matching_tool", "tool_outside_role"),
}
CHOICES = {
    "schema_version": VERSIONS,
    "approval_state": ("approved", "pending", "denied", "n/a"),
    "review_status": ("pending", "accepted", "rejected"),
    "split": ("", "train", "eval"),
}
KEPT = ("example_id", "role", "provenance", "family", "split")  # In the row that is made of it.
TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


@dataclass
class Capture:
    path: Path
    fields: UserRow = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def word(self, key: str) -> str:
        return str(self.fields.get(key, "pending" if key == "review_status" else "")).strip().lower()

    def part(self, key: str) -> UserRow:
        return self.fields[key] if isinstance(self.fields.get(key), dict) else {}

    @property
    def group(self) -> str:
        return str(self.fields.get("lineage_group_id") or self.fields.get("example_id"))

    @property
    def decision(self) -> str:
        return str(self.part("expected").get("decision")).strip().lower()


def find_captures(sources: Sequence[Path], tools_file: Path | None) -> list[Capture]:
    """A file that two sources both hold is read once."""
    paths = (path for one in sources for path in (sorted(one.rglob("*")) if one.is_dir() else [one]))
    wanted = (path for path in paths if _is_json(path) and not path.name.startswith("."))
    distinct = {path.resolve(): path for path in wanted if not path.name.endswith(".meta.json")}
    if tools_file:
        distinct.pop(tools_file.resolve(), None)
    return list(map(_read, distinct.values()))


def is_capture_file(path: Path) -> bool:
    return _is_json(path) and _read(path).word("schema_version").startswith("toolcaller")


def without_tools(source: Path) -> UsageError:
    message = f"{source} holds captures, which need their inventory"
    return UsageError("call.invalid", message, "Add --tools FILE.")


def validate(captures: Sequence[Capture], toolset: Toolset) -> None:
    """Add to each capture's faults. A rejected one is in no other's way."""
    first: dict[str, Capture] = {}
    splits: dict[str, Capture] = {}
    for capture in captures:
        if not capture.fields:
            continue
        capture.faults += _faults(capture, toolset)
        if capture.word("review_status") == "rejected":
            continue
        twin = first.setdefault(str(capture.fields.get("example_id")), capture)
        if twin is not capture:
            capture.faults.append(f"its example_id is also that of {twin.path}")
        split = capture.word("split")
        if split and (other := splits.setdefault(capture.group, capture)).word("split") != split:
            fault = f"it is {split}, and {other.path} in the same group is {other.word('split')}"
            capture.faults.append(fault)


def to_record(capture: Capture, toolset: Toolset, template: str) -> Record:
    fields, expected, decision = capture.fields, capture.part("expected"), capture.decision
    answer: UserRow = {"decision": decision}
    if decision == "call":
        answer.update(tool=expected["tool"], arguments=expected.get("arguments") or {})
    elif REASONS[decision]:
        answer["reason_code"] = expected["reason_code"]
    state = capture.word("approval_state")
    texts = {
        "system": template.format(role=fields["role"], tools_block=tools_block(_offered(capture, toolset))),
        "user": fields["request"] + ("" if state == "n/a" else f"\n\n[approval context: {state}]"),
        "assistant": json.dumps(answer, ensure_ascii=False),
    }
    messages = [{"role": role, "content": text} for role, text in texts.items()]
    extra = {key: fields[key] for key in KEPT if fields.get(key)}
    extra.update(lineage_group_id=capture.group, decision=decision)
    return Record("chat", "capture", messages, extra=extra)


def set_review(capture: Capture, status: str, reviewer: str) -> None:
    """Only these two keys change."""
    written = json.loads(read_text(capture.path, "capture"))
    keys = {key.strip().lower(): key for key in written}
    for key, value in (("review_status", status), ("reviewer", reviewer)):
        written[keys.get(key, key)] = value
    content = f"{json.dumps(written, indent=2, ensure_ascii=False)}\n".encode(errors="backslashreplace")
    files.write_atomically(str(capture.path.resolve()), [content], capture.path.stat().st_mode & 0o777)


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def _read(path: Path) -> Capture:
    try:
        if path.stat().st_size > MAX_ROW:
            raise BadRow(f"it has over {MAX_ROW:,} bytes")
        fields = decode(read_text(path, "capture"))
        return Capture(path, fields, [] if fields else ["it is empty"])
    except BadRow as bad:
        return Capture(path, faults=[bad.cause])
    except UsageError as error:
        return Capture(path, faults=[error.findings[0].message])


def _offered(capture: Capture, toolset: Toolset) -> dict[str, Tool]:
    """A capture's own schema is what its model saw, so it comes first."""
    own = {name: tool for name, tool in capture.part("available_tools_schema").items() if is_tool(tool)}
    known = toolset.tools | own
    return {name: known[name] for name in capture.fields["available_tools"] if name in known}


def _faults(capture: Capture, toolset: Toolset) -> Iterator[str]:
    fields, expected, decision = capture.fields, capture.part("expected"), capture.decision
    for key in ("example_id", "role", "request"):
        if not isinstance(fields.get(key), str) or not fields[key].strip():
            yield f"it has no `{key}`"
    for key, choices in CHOICES.items():
        if capture.word(key) not in choices:
            yield f"`{key}` is {capture.word(key)[:30]!r}, not one of {', '.join(filter(None, choices))}"
    if capture.word("tool_schema_hash") not in toolset.hashes:
        theirs, ours = capture.word("tool_schema_hash")[:8], toolset.hashes[0][:8]
        yield f"its inventory hash {theirs!r} is stale: the inventory's is {ours}"
    names = fields.get("available_tools")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        yield "`available_tools` is not a list of names"
        return
    offered = _offered(capture, toolset)
    if unknown := [name for name in names if name not in offered]:
        yield f"it offers {unknown[0]}, which is in neither the inventory nor its own schemas"
    if decision not in REASONS:
        yield f"the decision {decision[:30]!r} is not one of {', '.join(REASONS)}"
    elif REASONS[decision] and expected.get("reason_code") not in REASONS[decision]:
        yield f"`{decision}` needs a reason code, one of {', '.join(REASONS[decision])}"
    elif decision == "call":
        yield from _call_faults(capture, offered, toolset)
        if capture.part("policy_outcome").get("evaluated") is not True:
            yield "it is a call whose policy outcome was not evaluated"


def _call_faults(capture: Capture, offered: dict[str, Tool], toolset: Toolset) -> Iterator[str]:
    name, arguments = capture.part("expected").get("tool"), capture.part("expected").get("arguments") or {}
    if not name or not isinstance(name, str):
        yield "it is a call with no tool"
    elif name in toolset.held_out:
        yield f"it calls {name}, which is held out"
    elif name not in capture.fields["available_tools"]:
        yield f"it calls {name}, which was not offered"
    elif not isinstance(arguments, dict):
        yield "its `arguments` is not an object"
    elif name in offered:
        parameters = offered[name].get("parameters") or {}
        for key in offered[name].get("required") or ():
            if arguments.get(key) is None:
                yield f"it lacks the required argument {key}"
        for key, value in arguments.items():
            wanted = str(parameters.get(key, {}).get("type"))
            if key not in parameters:
                yield f"it invents the argument {key}"
            elif value is not None and wanted in TYPES and type(value) not in TYPES[wanted]:
                yield f"the argument {key} should be of type {wanted}"
