"""Export: gather, split, check and publish a version."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from podgate.agent import files
from podgate.agent.findings import Finding, demote, examples, faults
from podgate.data import checking, judging, splitting, versions
from podgate.data.settings import DataGates
from podgate.data.sides import SIDES, Row, Side
from podgate.data.sources import Gathered, Sources
from podgate.data.versions import Version
from podgate.errors import Blocked
from podgate.ledger.ledger import Ledger
from podgate.report.document import count

BRIDGES = "bridges two splits"


@dataclass
class Export:
    """Without a version, the findings say why not."""

    version: Version | None
    account: dict[str, Any]
    findings: list[Finding]


def export(
    root: Path,
    ledger: Ledger,
    name: str,
    sources: Sources,
    rules: DataGates,
    eval_share: float,
    allow: Sequence[str],
) -> Export:
    gathered = sources.gather()
    findings = demote(judging.row_findings(gathered.problems), set(allow) - checking.NEVER_ALLOWED)
    if not gathered.rows:
        findings.append(
            Finding("data.too_few", "error", "No row is left to export", "The counts say where they went.")
        )
    if faults(findings):
        return Export(None, _account(gathered), findings)
    # One at a time for each name, since each inherits from the one before.
    with versions.staging(root, name) as draft, FileLock(versions.folder_of(root, name) / ".lock"):
        known = any(entry.name == name for entry in ledger.datasets.all())
        last = versions.find_version(root, ledger, name) if known else None
        try:
            findings += splitting.split(
                gathered.rows, last.rows() if last else [], eval_share, rules.similarity
            )
        except Blocked as conflict:
            return Export(None, _account(gathered), findings + conflict.findings)
        findings += _set_bridges_aside(gathered)
        by_side = {
            side: sorted(
                (row for row in gathered.rows if row.side == side),
                key=lambda row: (row.identity, row.record.line()),
            )
            for side in SIDES
        }
        for side, rows in by_side.items():
            files.write_atomically(str(draft.file(side)), (row.record.stored() for row in rows), mode=0o444)
        paths: dict[str, Path] = {
            side: draft.file(side) for side in SIDES if by_side[side] or side == "train"
        }
        report = checking.check(paths, rules, allow, names={side: f"<{side}>" for side in paths})
        findings += [_at_sources(finding, by_side) for finding in report.findings]
        account = {**_account(gathered), "leakage": report.leakage, "splits": report.as_json()["splits"]}
        if faults(findings):
            return Export(None, _account(gathered), findings)
        digests = {f"{side}_digest": split.scan.digest for side, split in report.splits.items()}
        version = versions.publish(
            draft, {**digests, **_sidecar(draft, sources, gathered, by_side, findings)}
        )
        inventory = str(sources.tools) if sources.tools else None
        ledger.datasets.add(name, version.id, inventory, list(map(str, sources.paths)))
    for side, split in account["splits"].items():
        split["file"] = str(version.file(side))
        del split["problems"]  # Those of the draft, which the findings give at their sources.
    return Export(version, account, findings)


def _set_bridges_aside(gathered: Gathered) -> list[Finding]:
    bridges = [row.place for row in gathered.rows if row.side is None]
    if not bridges:
        return []
    gathered.rows = [row for row in gathered.rows if row.side]
    gathered.set_aside[BRIDGES] = len(bridges)
    message = examples(
        f"Set aside, for joining two sides of the last version: {count(len(bridges), 'new row')}", bridges
    )
    return [
        Finding(
            "split.bridge", "warning", message, "Reword them, or export under a new name to split afresh."
        )
    ]


def _at_sources(finding: Finding, by_side: dict[Side, list[Row]]) -> Finding:
    """The checks saw the draft's lines, and the user must be told their own."""

    def place(match: re.Match[str]) -> str:
        rows = next(rows for side, rows in by_side.items() if side == match[1])
        return (
            " and ".join(rows[int(line) - 1].place for line in (match[2], match[3]) if line)
            or f"the {match[1]} split"
        )

    message = re.sub(r"<(train|dev|eval)>(?::(\d+)(?: and line (\d+))?)?", place, finding.message)
    return Finding(finding.code, finding.severity, message, finding.fix)


def _account(gathered: Gathered) -> dict[str, Any]:
    return {
        "rows_in": len(gathered.rows) + gathered.set_aside.total(),
        "rows_out": len(gathered.rows),
        "set_aside": dict(gathered.set_aside),
        "problems": gathered.problems.examples,
        "redacted": dict(gathered.redacted),
        "balance": _balance(gathered.rows),
        "sources": gathered.sources,
    }


def _balance(rows: list[Row]) -> dict[str, dict[str, int]]:
    found: dict[str, Counter[str]] = {"decision": Counter(), "tool": Counter(), "role": Counter()}
    for record in (row.record for row in rows):
        for key in {"decision", "role"} & record.extra.keys():
            found[key][str(record.extra[key])] += 1
        if record.shape == "capture" and record.extra["decision"] == "call":
            found["tool"][json.loads(record.messages[-1]["content"])["tool"]] += 1
        turns = record.messages + record.chosen
        found["tool"].update(
            {call["function"]["name"] for turn in turns for call in turn.get("tool_calls", ())}
        )
    return {key: dict(sorted(counts.items())) for key, counts in found.items() if counts}


def _sidecar(
    draft: Version,
    sources: Sources,
    gathered: Gathered,
    by_side: dict[Side, list[Row]],
    findings: list[Finding],
) -> dict[str, Any]:
    account = _account(gathered)
    del account["problems"]  # They name paths of this machine, and a version is passed on.
    return {
        "method": sources.method,
        "tool_schema_hash": gathered.inventory.hashes[0] if gathered.inventory else None,
        **{f"{side}_count": len(rows) for side, rows in by_side.items()},
        **{f"{side}_sha256": files.sha256_of(str(draft.file(side))) for side in SIDES},
        "decision_balance": account["balance"].get("decision", {}),
        "contains_pending": False,
        "validator": {"verdict": "PASS", "warnings": sorted({finding.code for finding in findings})},
        **account,
        "lineage_groups": {
            side: sorted({row.record.group or "" for row in rows} - {""}) for side, rows in by_side.items()
        },
    }
