"""The sidecar KEY.meta.json beside train_KEY.jsonl, and the gates that read it."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from podgate.agent import files
from podgate.agent.findings import Finding, Severity
from podgate.data.settings import DataGates
from podgate.workspace.text import read_text, unreadable

AGAIN = "Export the dataset again."
ASKING = {
    "require_validator_pass",
    "require_lineage_split_isolation",
    "reject_pending_review",
    "tool_schema_hash",
    "tool_schema_path",
}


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


def judge(sidecar: Path | None, splits: Mapping[str, Path], gates: DataGates) -> Iterator[Finding]:
    inventory = line_ending_hashes(Path(gates.tool_schema_path)) if gates.tool_schema_path else None
    pinned = gates.tool_schema_hash and gates.tool_schema_hash.lower()
    if inventory and pinned and pinned not in inventory:
        yield Finding(
            "data.inventory_changed",
            "error",
            f"{gates.tool_schema_path} does not have the pinned hash",
            AGAIN,
        )
    if sidecar is None or not sidecar.exists():
        asked = {name: value for name, value in gates.model_dump(include=ASKING).items() if value is not None}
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
    yield from _Fields(sidecar, meta).judge(splits, gates, inventory or (pinned and [pinned]) or None)


class _Fields:
    def __init__(self, path: Path, meta: dict[str, Any]) -> None:
        self._path, self._meta = path, meta
        self._lacking: list[Finding] = []

    def judge(
        self, splits: Mapping[str, Path], gates: DataGates, inventory: list[str] | None
    ) -> Iterator[Finding]:
        for split, file in splits.items():
            split = file.name.partition("_")[0] if beside(file) == self._path else split
            recorded = self._get(f"{split}_sha256", str, None)
            if recorded is not None and recorded.lower() not in (
                files.sha256_of(str(file)),
                *line_ending_hashes(file),
            ):
                yield Finding("data.changed", "error", f"{file} has changed since it was exported", AGAIN)
        if (
            inventory
            and (recorded := self._get("tool_schema_hash", str, None)) is not None
            and recorded.lower() not in inventory
        ):
            yield Finding(
                "data.inventory_changed", "error", "The tool inventory has changed since the export", AGAIN
            )
        verdict = self._get("validator.verdict", str, gates.require_validator_pass)
        if verdict not in (None, "PASS"):
            message = f"The validator's verdict in {self._path.name} is {verdict}, not PASS"
            yield Finding("data.validator", _severity(gates.require_validator_pass), message, AGAIN)
        if self._get("contains_pending", bool, gates.reject_pending_review):
            message = f"{self._path.name} says that rows still wait for review"
            yield Finding(
                "data.pending",
                _severity(gates.reject_pending_review),
                message,
                "Review them, and export again.",
            )
        switch = gates.require_lineage_split_isolation
        train, held = (
            set(map(str, self._get(f"lineage_groups.{side}", list, switch) or ()))
            for side in ("train", "eval")
        )
        if shared := sorted(train & held):
            message = f"{self._path.name} lists groups on both sides: {', '.join(shared[:5])}"
            yield Finding("leakage.lineage", _severity(switch), message, AGAIN)
        yield from self._lacking

    def _get(self, dotted: str, kind: type, switch: bool | None) -> Any:
        value: Any = self._meta
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, kind):
            return value
        message = f"{self._path} has no `{dotted}`, so that cannot be checked"
        self._lacking.append(Finding("sidecar.missing", _severity(switch), message, AGAIN))
        return None


def _severity(switch: bool | None) -> Severity:
    return "warning" if switch is False else "error"
