"""An archive plan as people read it."""

import os
from collections.abc import Mapping

import humanize

from podgate.agent.archive.entries import FATES
from podgate.agent.archive.planning import Root, Summary
from podgate.report.document import Section, count, facts

COLUMNS = {"archive": "Archive", "already": "Already there", "discard": "Discard", "keep": "Keep"}
DISCARDED = {
    "bytecode": "of bytecode",
    "named": "named by --discard",
    "venv": "of a venv's scaffolding and index packages",
}
PROOFS = {"read": "every byte is read back and hashed", "listing": "the archive's listed hashes are trusted"}
# With more roots than this on a pod, those in one folder share a row.
ROWS = 12


def size(number: float) -> str:
    return humanize.naturalsize(number).replace(" Bytes", " B").replace(" Byte", " B")


def plan_sections(retire: bool, summaries: Mapping[str, Summary], archive: str, proof: str) -> list[Section]:
    if not summaries:
        return []
    sections = [facts("", {"Archive": archive, "Proof": PROOFS[proof]})]
    for pod, summary in summaries.items():
        roots = summary["roots"]
        fates = [fate for fate in FATES if fate == "archive" or any(root["fates"][fate][0] for root in roots)]
        common = os.path.commonpath([os.path.dirname(root["path"]) for root in roots])
        lines = [f"In {common}:" if len(roots) > 1 else f"{roots[0]['path']} goes to {roots[0]['base']}"]
        if summary["discarded"]:
            kinds = ", ".join(f"{number:,} {DISCARDED[why]}" for why, number in summary["discarded"].items())
            lines.insert(0, f"Files deleted with no copy: {kinds}.")
        lines[:0] = [f"--discard {glob} names {', '.join(paths)}" for glob, paths in summary["named"].items()]
        copied = sum(summary["sends"][name] for name in summary["same_volume"])
        heading = f"{pod}: frees {size(max(0, summary['freed'] - copied))}" if retire else pod
        rows = [
            [name, *(_cell(group, fate) for fate in fates)] for name, group in _rows(roots, common).items()
        ]
        if len(rows) > 1:
            rows.append(["In all", *(_cell(roots, fate) for fate in fates)])
        lines += _why_it_frees(summary, copied) if retire else []
        sections.append(
            Section(
                heading=heading, lines=lines, columns=["Path", *map(COLUMNS.__getitem__, fates)], rows=rows
            )
        )
    return sections


def _why_it_frees(summary: Summary, copied: int) -> list[str]:
    """The sum that leads from the table to the heading."""
    going = sum(root["fates"][fate][1] for root in summary["roots"] for fate in FATES if fate != "keep")
    space = summary["space"]
    terms = {
        "plus {} for whole blocks": space["blocks"],
        "less {} of holes or compression": space["holes"],
        "less {} shared by hard links": space["linked"],
        "less {} copied to the same disk": copied,
    }
    told = ", ".join(term.format(size(number)) for term, number in terms.items() if number)
    return (
        [f"Freed: the {size(going)} that go, {told}."]
        if size(going) != size(summary["freed"] - copied)
        else []
    )


def _rows(roots: list[Root], common: str) -> dict[str, list[Root]]:
    groups: dict[str, list[Root]] = {}
    for root in roots:
        groups.setdefault(root["path"] if len(roots) <= ROWS else os.path.dirname(root["path"]), []).append(
            root
        )
    return {
        f"{len(group)} in {os.path.relpath(key, common)}/"
        if group[1:]
        else os.path.relpath(group[0]["path"], common): group
        for key, group in groups.items()
    }


def _cell(roots: list[Root], fate: str) -> str:
    files, total = (sum(root["fates"][fate][n] for root in roots) for n in (0, 1))
    return f"{count(files, 'file')}, {size(total)}" if files else "-"
