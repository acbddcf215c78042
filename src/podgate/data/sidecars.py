"""The sidecar KEY.meta.json beside train_KEY.jsonl, and the rules that read it."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from podgate.agent import files
from podgate.agent.findings import Finding, Severity
from podgate.data.settings import DataChecks
from podgate.workspace.documents import Written
from podgate.workspace.text import read_text, unreadable

AGAIN = "Export the dataset again."
SWITCHES = ("require_validator_pass", "require_lineage_split_isolation", "reject_pending_review")
ASKING = {*SWITCHES, "tool_schema_hash", "tool_schema_path"}


def beside(file: Path) -> Path | None:
    named = re.fullmatch(r"(?:train|dev|eval)_(.+)\.jsonl(?:\.gz)?", file.name)
    sidecar = named and file.with_name(f"{named[1]}.meta.json")
    return sidecar if sidecar and sidecar.exists() else None


def line_ending_hashes(path: Path) -> list[str]:
    """Of the file with LF line ends, and with CRLF."""
    lf, crlf, carried = hashlib.sha256(), hashlib.sha256(), b""
    try:
        for chunk in files.read(str(path)):
            chunk = carried + chunk
            carried = b"\r" if chunk.endswith(b"\r") else b""
            plain = chunk[: len(chunk) - len(carried)].replace(b"\r\n", b"\n")
            lf.update(plain)
            crlf.update(plain.replace(b"\n", b"\r\n"))
    except OSError as error:
        raise unreadable(path, "file", error) from None
    lf.update(carried)
    crlf.update(carried)
    return [lf.hexdigest(), crlf.hexdigest()]


def judge(sidecar: Path | None, splits: Mapping[str, Path], rules: DataChecks) -> Iterator[Finding]:
    tool_hashes = line_ending_hashes(Path(rules.tool_schema_path)) if rules.tool_schema_path else None
    pinned = rules.tool_schema_hash and rules.tool_schema_hash.lower()
    if tool_hashes and pinned and pinned not in tool_hashes:
        message = f"{rules.tool_schema_path} does not have the pinned hash"
        yield Finding("data.inventory_changed", "error", message, AGAIN)
    if sidecar is None or not sidecar.exists():
        asked = {name: value for name, value in rules.model_dump(include=ASKING).items() if value is not None}
        if asked or sidecar:
            message = f"There is no sidecar {sidecar or 'KEY.meta.json'}, so these cannot be checked: "
            severity: Severity = "error" if any(asked.values()) or sidecar else "warning"
            yield Finding("sidecar.missing", severity, message + ", ".join(asked or ["the hashes"]), AGAIN)
        return
    try:
        meta = dict(json.loads(read_text(sidecar, "sidecar")))
    except (ValueError, TypeError, RecursionError):
        yield Finding("sidecar.missing", "error", f"{sidecar} is not a JSON object", AGAIN)
        return
    yield from _against(sidecar, meta, splits, rules, tool_hashes or ([pinned] if pinned else []))


def _against(
    sidecar: Path, meta: Written, splits: Mapping[str, Path], rules: DataChecks, tool_hashes: list[str]
) -> Iterator[Finding]:
    """Other programs write sidecars too, so each key is looked for on its own."""
    lacking = []

    def recorded(dotted: str, kind: type, switch: bool | None = None) -> Any:
        value: Any = meta
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, kind):
            return value
        message = f"{sidecar} has no `{dotted}`, so that cannot be checked"
        lacking.append(Finding("sidecar.missing", _severity(switch), message, AGAIN))
        return None

    for split, file in splits.items():
        side = file.name.partition("_")[0] if beside(file) == sidecar else split
        sha256 = recorded(f"{side}_sha256", str)
        if sha256 is not None and not _has_hash(file, sha256.lower()):
            yield Finding("data.changed", "error", f"{file} has changed since it was exported", AGAIN)
    exported = recorded("tool_schema_hash", str) if tool_hashes else None
    if exported is not None and exported.lower() not in tool_hashes:
        message = "The tool inventory has changed since the export"
        yield Finding("data.inventory_changed", "error", message, AGAIN)
    if (verdict := recorded("validator.verdict", str, rules.require_validator_pass)) not in (None, "PASS"):
        message = f"The validator's verdict in {sidecar.name} is {verdict}, not PASS"
        yield Finding("data.validator", _severity(rules.require_validator_pass), message, AGAIN)
    if recorded("contains_pending", bool, rules.reject_pending_review):
        message = f"{sidecar.name} says that rows still wait for review"
        fix = "Review them, and export again."
        yield Finding("data.pending", _severity(rules.reject_pending_review), message, fix)
    switch = rules.require_lineage_split_isolation
    train, held = (recorded(f"lineage_groups.{side}", list, switch) or () for side in ("train", "eval"))
    if shared := sorted({*map(str, train)} & {*map(str, held)}):
        message = f"{sidecar.name} lists groups on both sides: {', '.join(shared[:5])}"
        yield Finding("leakage.lineage", _severity(switch), message, AGAIN)
    yield from lacking


def _has_hash(file: Path, sha256: str) -> bool:
    return sha256 == files.sha256_of(str(file)) or sha256 in line_ending_hashes(file)


def _severity(switch: bool | None) -> Severity:
    return "warning" if switch is False else "error"
