"""Export: gather, split, check and publish a version."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from podgate.agent import files
from podgate.agent.findings import Finding, demote, examples, faults
from podgate.data import checking, judging, places, splitting, versions
from podgate.data.selecting import Selection
from podgate.data.settings import DataChecks
from podgate.data.sides import SIDES, Row
from podgate.data.sources import Gathered, Sources
from podgate.data.summaries import ExportSummary
from podgate.data.versions import Version
from podgate.errors import Blocked
from podgate.ledger.ledger import Ledger
from podgate.report.document import count

BRIDGES = "bridges two splits"


@dataclass
class Export:
    """Without a version, the findings say why not."""

    version: Version | None
    account: ExportSummary
    findings: list[Finding]
    inherited: int = 0  # The rows that keep the side which the last version gave them.


def export(
    root: Path,
    ledger: Ledger,
    name: str,
    sources: Sources,
    rules: DataChecks,
    selection: Selection,
    allow: Sequence[str],
) -> Export:
    gathered = sources.gather()
    findings = demote(judging.row_findings(gathered.problems), set(allow) - checking.NEVER_ALLOWED)
    if not gathered.rows:
        fix = "The counts say where they went."
        findings.append(Finding("data.too_few", "error", "No row is left to export", fix))
    if faults(findings):
        return Export(None, _summary(gathered), findings)
    selection.before_the_split(gathered)
    # One at a time for each name, since each inherits from the one before.
    with versions.staging(root, name) as draft, FileLock(versions.folder_of(root, name) / ".lock"):
        known = any(entry.name == name for entry in ledger.datasets.all())
        earlier = versions.find_version(root, ledger, name).rows() if known else []
        try:
            findings += splitting.split(
                gathered.rows,
                earlier,
                selection.eval_share,
                rules.similarity,
                selection.dev_share,
                selection.seed,
            )
        except Blocked as conflict:
            return Export(None, _summary(gathered), findings + conflict.findings)
        findings += _set_bridges_aside(gathered)
        selection.after_the_split(gathered)
        by_side = _write_sides(draft, gathered.rows)
        paths = {str(side): draft.file(side) for side in SIDES if by_side[side] or side == "train"}
        report = checking.check(paths, rules, allow, names={side: f"<{side}>" for side in paths})
        findings += [_at_sources(finding, by_side) for finding in report.findings]
        if faults(findings):
            return Export(None, _summary(gathered), findings)
        version = versions.publish(draft, _contents(draft, sources.method, gathered, report, findings))
        places.remember(version, by_side)
        tools = str(sources.tools) if sources.tools else None
        ledger.datasets.add(name, version.id, tools, list(map(str, sources.paths)))
    summary = _summary(gathered)
    summary["leakage"], summary["splits"] = report.leakage, report.as_json()["splits"]
    for side, split in summary["splits"].items():
        split["file"] = str(version.file(side))
        del split["problems"]  # Those of the draft, which the findings give at their sources.
    return Export(version, summary, findings, sum(bool(row.inherited) for row in gathered.rows))


def _set_bridges_aside(gathered: Gathered) -> list[Finding]:
    bridges = [row.place for row in gathered.rows if row.side is None]
    if not bridges:
        return []
    gathered.rows = [row for row in gathered.rows if row.side]
    gathered.set_aside[BRIDGES] = len(bridges)
    heading = f"Set aside, for joining two sides of the last version: {count(len(bridges), 'new row')}"
    fix = "Reword them, or export under a new name to split afresh."
    return [Finding("split.bridge", "warning", examples(heading, bridges), fix)]


def _write_sides(draft: Version, rows: list[Row]) -> dict[str, list[Row]]:
    ordered = sorted(rows, key=lambda row: (row.identity, row.record.line()))
    by_side = {str(side): [row for row in ordered if row.side == side] for side in SIDES}
    for side, own in by_side.items():
        files.write_atomically(str(draft.file(side)), (row.record.stored() for row in own), mode=0o444)
    return by_side


def _at_sources(finding: Finding, by_side: dict[str, list[Row]]) -> Finding:
    """The checks saw the draft's lines, and the user must be told their own."""

    def place(match: re.Match[str]) -> str:
        places = (by_side[match[1]][int(line) - 1].place for line in (match[2], match[3]) if line)
        return " and ".join(places) or f"the {match[1]} split"

    message = re.sub(r"<(train|dev|eval)>(?::(\d+)(?: and line (\d+))?)?", place, finding.message)
    return Finding(finding.code, finding.severity, message, finding.fix)


def _summary(gathered: Gathered) -> ExportSummary:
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
        calls = (call for turn in record.messages + record.chosen for call in turn.get("tool_calls", ()))
        found["tool"].update({call["function"]["name"] for call in calls})
    return {key: dict(sorted(counts.items())) for key, counts in found.items() if counts}


def _contents(
    draft: Version, method: str, gathered: Gathered, report: checking.Report, findings: list[Finding]
) -> dict[str, object]:
    """Without the rows' problems: they name paths of this machine, and a version is passed on."""
    account = _summary(gathered)
    groups = {side: [row.record.group or "" for row in gathered.rows if row.side == side] for side in SIDES}
    return {
        **{f"{side}_digest": split.scan.digest for side, split in report.splits.items()},
        "method": method,
        "tool_schema_hash": gathered.toolset.hashes[0] if gathered.toolset else None,
        **{f"{side}_count": len(groups[side]) for side in SIDES},
        **{f"{side}_sha256": files.sha256_of(str(draft.file(side))) for side in SIDES},
        "decision_balance": account["balance"].get("decision", {}),
        "contains_pending": False,
        "validator": {"verdict": "PASS", "warnings": sorted({finding.code for finding in findings})},
        **{key: value for key, value in account.items() if key != "problems"},
        "lineage_groups": {side: sorted(set(groups[side]) - {""}) for side in SIDES},
    }
