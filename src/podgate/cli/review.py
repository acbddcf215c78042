"""Accept and reject captures, by name or one by one at a terminal."""

import json
from collections import Counter
from pathlib import Path

from podgate.agent.findings import Finding
from podgate.cli.context import is_interactive, login_name
from podgate.cli.output import out
from podgate.data import captures, reviewing, tables
from podgate.data.captures import Capture
from podgate.errors import UsageError
from podgate.report import terminal
from podgate.report.document import Section, facts
from podgate.report.outcome import Outcome

ANSWERS = {"a": "accepted", "r": "rejected", "s": "pending", "": "pending", "q": None}


def review_captures(
    sources: list[Path],
    tools: Path | None,
    accept: list[str],
    reject: list[str],
    rest: str | None,
    by: str | None,
) -> Outcome:
    """`rest` is the status for all pending ones that are not named."""
    found = reviewing.validated(sources, tools)
    pending = [capture for capture in found if capture.fields and capture.word("review_status") == "pending"]
    named = {**dict.fromkeys(accept, "accepted"), **dict.fromkeys(reject, "rejected")}
    if unknown := set(named) - {_id(capture) for capture in found} or set(accept) & set(reject):
        message = f"Not one capture, or not one decision: {', '.join(unknown)}"
        raise UsageError("call.invalid", message, "Give each example_id once.")
    asks = is_interactive() and not named and not rest
    waiting = set(map(id, pending))
    done, findings = Counter[str](), []
    for capture in found:
        status = named.get(_id(capture)) or (id(capture) in waiting and (_ask(capture) if asks else rest))
        if status is None and asks:
            break
        if status == "accepted" and capture.faults:
            message = f"{capture.path} was not accepted: {'; '.join(capture.faults)}"
            findings.append(Finding("capture.invalid", "error", message, "Correct it, or reject it."))
        elif status in ("accepted", "rejected"):
            captures.set_review(capture, status, by or login_name())
            done[status] += 1
            capture.fields["review_status"] = status
    left = [capture for capture in pending if capture.word("review_status") == "pending"]
    rows = [[_id(c), str(c.fields.get("request"))[:80], c.decision] for c in left[:50]]
    closing = [f"{tables.counted(done) or 'Nothing was decided'}; {len(left):,} still pending."]
    closing += (
        ["Decide with --accept ID, --reject ID, --accept-all or --reject-all, or at a terminal."]
        if left
        else []
    )
    data = {"accepted": done["accepted"], "rejected": done["rejected"], "pending": list(map(_id, left))}
    sections = [Section(columns=["Pending", "Request", "Decision"], rows=rows)] if left else []
    return Outcome(data, sections, findings, closing).judged()


def _id(capture: Capture) -> str:
    return str(capture.fields.get("example_id"))


def _ask(capture: Capture) -> str | None:
    """None ends the review."""
    told = {key.capitalize(): capture.fields.get(key) for key in ("role", "request", "available_tools")}
    told.update(
        Expected=json.dumps(capture.part("expected"), ensure_ascii=False),
        Faults="; ".join(capture.faults) or None,
    )
    terminal.show(out, [facts(str(capture.path), told)])
    while True:
        try:
            typed = input("[a]ccept, [r]eject, [s]kip or [q]uit: ").strip().lower()[:1]
        except (EOFError, KeyboardInterrupt):
            return None
        if typed in ANSWERS:
            return ANSWERS[typed]
