"""Check data with a model's own tokenizer, through the trainer's encoder on a pod."""

import dataclasses
import re
from collections.abc import Iterable

from podgate.agent.findings import Finding
from podgate.agent.messages import ProbeReport, RowCounts, Sample
from podgate.data.checking import Report
from podgate.fleet.lab import Lab
from podgate.fleet.managed import trainer_venv
from podgate.fleet.pods import Pod
from podgate.report.document import Section
from podgate.report.outcome import Outcome, contained
from podgate.training.probe import probe

SHOWN_CHARACTERS = 1500
CUT_OFF = "data.cut_off"
# As the trainer names rows.
ROWS = re.compile(
    r"(?P<start>\d (?P<split>train|dev) rows? \()lines? (?P<lines>\d+(?:, \d+)*)(?P<more>, \.\.\.)?"
)


@contained
def check_tokens(lab: Lab, pod: Pod, report: Report, model: str, max_length: int) -> Outcome:
    if reason := unsendable(report, has_recipe=False):
        return Outcome(findings=[reason])
    lab.report("checking the tokens")
    request = {"base_model": model, "max_length": max_length}
    answer = probe(lab, lab.link(pod), trainer_venv(lab, pod)[0], request, report.trained)
    data = {"tokens": answer["tokens"], "sample": answer["sample"]}
    findings = for_the_user(lab, problems_of(answer, pod.name), report)
    return Outcome(data, sample_section(answer["sample"], report), findings)


def unsendable(report: Report, has_recipe: bool) -> Finding | None:
    if any(finding.code == "data.credential" and finding.severity == "error" for finding in report.findings):
        message = "Rows with a credential are not sent to a pod"
        return Finding("data.untokenized", "unknown", message, "Remove it first.")
    trained = (split for name, split in report.splits.items() if name != "eval")
    if not has_recipe and any("text" in split.scan.kinds for split in trained):
        message = "Plain text has no turns, so it cannot be checked with a chat template"
        return Finding("data.untokenized", "unknown", message, "Leave --model out.")
    return None


def problems_of(answer: ProbeReport, pod: str) -> list[Finding]:
    found = [Finding(severity="error", pod=pod, **complaint) for complaint in answer["problems"]]
    return found + [Finding(severity="warning", pod=pod, **complaint) for complaint in answer["warnings"]]


def for_the_user(lab: Lab, findings: Iterable[Finding], report: Report | None) -> list[Finding]:
    """The pod knows only the frozen copies, and nothing of what was allowed."""

    def in_their_files(rows: re.Match[str]) -> str:
        assert report
        lines = list(map(int, rows["lines"].split(", ")))
        return rows["start"] + report.splits[rows["split"]].origin.in_words(lines, bool(rows["more"]))

    told = []
    for finding in findings:
        message = ROWS.sub(in_their_files, finding.message) if report else finding.message
        if finding.code == CUT_OFF and finding.severity == "error" and CUT_OFF in lab.fleet.policy.allow:
            message += (
                f"\nAllowing {CUT_OFF} changes nothing, since it does not say what becomes of those rows."
            )
        # What is wrong with rows is so on every pod, and is told once.
        pod = "" if finding.code.startswith("data.") else finding.pod
        told.append(dataclasses.replace(finding, message=message, pod=pod))
    return told


def too_long_in_words(counts: RowCounts) -> str:
    told = {"dropped": counts["dropped"], "cut": counts["cut"]}
    return ", ".join(f"{number:,} {what}" for what, number in told.items() if number)


def sample_section(sample: Sample | None, report: Report | None) -> list[Section]:
    """A train row as the model sees it. Of a long stretch, the two ends are enough."""
    if not (sample and report):
        return []
    limit = SHOWN_CHARACTERS // 2 // len(sample["parts"])
    parts = (
        (text if len(text) <= 2 * limit else f"{text[:limit]} … {text[-limit:]}", trained)
        for text, trained in sample["parts"]
    )
    shown = "".join(f"⟦{text}⟧" if trained else text for text, trained in parts)
    file, line = report.splits["train"].origin.place(sample["line"])
    heading = f"Line {line} of {file} as the model sees it, with ⟦trained tokens⟧"
    return [Section(heading=heading, lines=shown.split("\n"))]
