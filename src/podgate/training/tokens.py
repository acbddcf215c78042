"""Check data with a model's own tokenizer, through the trainer's encoder on a pod."""

from typing import Any

from podgate.agent.findings import Finding, Severity
from podgate.data.checking import Report
from podgate.fleet.lab import Lab
from podgate.fleet.managed import Tell, trainer_venv
from podgate.report.document import Section
from podgate.training.probe import probe

SHOWN_CHARACTERS = 1500


def check_tokens(
    lab: Lab, pod: str | None, report: Report, model: str, max_length: int, tell: Tell
) -> tuple[dict[str, Any], list[Finding]]:
    """The eval split is sealed, so it does not travel. Nor does a credential."""
    link = lab.link(lab.fleet.pod(pod) if pod else lab.fleet.select(None)[0])
    if any(finding.code == "data.credential" and finding.severity == "error" for finding in report.findings):
        return {}, [
            Finding(
                "data.untokenized",
                "unknown",
                "Rows with a credential are not sent to a pod",
                "Remove it first.",
            )
        ]
    sent = {name: split for name, split in report.splits.items() if name != "eval"}
    if any("text" in split.scan.kinds for split in sent.values()):
        message = "Plain text has no turns, so it cannot be checked with a chat template"
        return {}, [Finding("data.untokenized", "unknown", message, "Leave --model out.")]
    frozen = {name: split.frozen for name, split in sent.items() if split.frozen}
    answer = probe(
        lab, link, trainer_venv(link, tell=tell)[0], {"base_model": model, "max_length": max_length}, frozen
    )
    return {key: answer.get(key) for key in ("tokens", "sample")}, problems_of(answer, link.pod.name)


def problems_of(answer: dict[str, Any], pod: str) -> list[Finding]:
    kinds: dict[str, Severity] = {"problems": "error", "warnings": "warning"}
    return [
        Finding(found["code"], severity, found["message"], found["fix"], pod)
        for key, severity in kinds.items()
        for found in answer[key]
    ]


def sample_section(sample: dict[str, Any] | None) -> list[Section]:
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
