"""Check data with a model's own tokenizer, through the trainer's encoder on a pod."""

from podgate.agent.findings import Finding
from podgate.agent.messages import ProbeReport, Sample
from podgate.data.checking import Report
from podgate.fleet.lab import Lab
from podgate.fleet.managed import trainer_venv
from podgate.fleet.pods import Pod
from podgate.report.document import Section
from podgate.report.outcome import Outcome, contained
from podgate.training.probe import probe

SHOWN_CHARACTERS = 1500


@contained
def check_tokens(lab: Lab, pod: Pod, report: Report, model: str, max_length: int) -> Outcome:
    """The eval split is sealed, so it does not travel. Nor does a credential."""
    sent = {name: split for name, split in report.splits.items() if name != "eval"}
    if any(finding.code == "data.credential" and finding.severity == "error" for finding in report.findings):
        message = "Rows with a credential are not sent to a pod"
        return Outcome(findings=[Finding("data.untokenized", "unknown", message, "Remove it first.")])
    if any("text" in split.scan.kinds for split in sent.values()):
        message = "Plain text has no turns, so it cannot be checked with a chat template"
        return Outcome(findings=[Finding("data.untokenized", "unknown", message, "Leave --model out.")])
    lab.report("checking the tokens")
    frozen = {name: split.frozen for name, split in sent.items() if split.frozen}
    request = {"base_model": model, "max_length": max_length}
    answer = probe(lab, lab.link(pod), trainer_venv(lab, pod)[0], request, frozen)
    data = {"tokens": answer["tokens"], "sample": answer["sample"]}
    return Outcome(data, sample_section(answer["sample"]), problems_of(answer, pod.name))


def problems_of(answer: ProbeReport, pod: str) -> list[Finding]:
    found = [Finding(severity="error", pod=pod, **complaint) for complaint in answer["problems"]]
    return found + [Finding(severity="warning", pod=pod, **complaint) for complaint in answer["warnings"]]


def sample_section(sample: Sample | None) -> list[Section]:
    """A row as the model sees it. Of a long stretch, the two ends are enough."""
    if not sample:
        return []
    limit = SHOWN_CHARACTERS // 2 // len(sample["parts"])
    parts = (
        (text if len(text) <= 2 * limit else f"{text[:limit]} … {text[-limit:]}", trained)
        for text, trained in sample["parts"]
    )
    shown = "".join(f"⟦{text}⟧" if trained else text for text, trained in parts)
    return [
        Section(
            heading=f"Line {sample['line']} as the model sees it, with ⟦trained tokens⟧",
            lines=shown.split("\n"),
        )
    ]
