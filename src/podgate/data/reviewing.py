"""Look over folders of captures, without exporting them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from podgate.agent.findings import Finding
from podgate.data import captures, judging, tools
from podgate.data.captures import Capture
from podgate.data.scanning import Tally
from podgate.data.summaries import CaptureSummary
from podgate.errors import UsageError
from podgate.workspace.text import unreadable


def validated(sources: Sequence[Path], tools_file: Path | None) -> list[Capture]:
    for source in sources:
        if not source.exists():
            raise unreadable(source, "folder", FileNotFoundError())
    found = captures.find_captures(sources, tools_file)
    if not found:
        message = f"There is no .json capture in {', '.join(map(str, sources))}"
        raise UsageError("file.missing", message, "Check the path.")
    if tools_file:
        captures.validate(found, tools.load_toolset(tools_file))
    return found


def check_captures(source: Path, tools_file: Path | None) -> tuple[CaptureSummary, list[Finding]]:
    if tools_file is None:
        raise captures.without_tools(source)
    found, problems = validated([source], tools_file), Tally()
    for capture in found:
        if capture.faults and capture.word("review_status") != "rejected":
            problems.add("capture.invalid", f"{capture.path}: {'; '.join(capture.faults)}")
    valid = [capture for capture in found if not capture.faults]
    of_group = {capture.group: capture.word("split") for capture in valid if capture.word("split")}
    counts: CaptureSummary = {
        "total": len(found),
        "valid": len(valid),
        "problems": problems.examples,
        "review": dict(Counter(capture.word("review_status") for capture in found if capture.fields)),
        "split": dict(Counter(of_group.get(capture.group, "none") for capture in valid)),
        "decision": dict(Counter(capture.decision for capture in valid)),
        "tool_schema_hash": tools.load_toolset(tools_file).hashes[0],
    }
    return counts, list(judging.row_findings(problems))
