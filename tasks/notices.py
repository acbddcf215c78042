"""Tell the notification blocks of podgate.yaml what needs a person: once for each event."""

import asyncio
import contextlib
from typing import Any

from prefect import get_client, get_run_logger, runtime
from prefect.blocks.core import Block
from prefect.blocks.webhook import Webhook
from prefect.settings import get_current_settings

from podgate.agent.findings import Finding, by_severity, faults
from podgate.fleet.lab import Lab
from podgate.ledger.notices import Notice
from podgate.ledger.runs import Run
from podgate.report.document import printable

# Someone is watching these, or they tell of what they find by themselves.
NEVER_TOLD = ("audit", "check", "export", "resume")
MOST_CHARACTERS = 1500  # Discord takes 2,000.
# Chat services read these as mentions and links.
DEFUSED = str.maketrans({"@": "@\u200b", "<": "\u2039", ">": "\u203a", "[": "(", "]": ")"})


def own_link() -> str:
    return f"{str(get_current_settings().ui_url).rstrip('/')}/v2/runs/flow-run/{runtime.flow_run.id}"


def tell(lab: Lab, key: str, subject: str, details: list[str]) -> None:
    """Only noted here. `send_due` sends it."""
    text = printable("\n".join(details)).translate(DEFUSED)[:MOST_CHARACTERS]
    subject, body = printable(subject).translate(DEFUSED), f"{text}\n{own_link()}".strip()
    for block in lab.fleet.notify:
        lab.ledger.notices.add(Notice(key=key, block=block, subject=subject, body=body))


def tell_of_end(lab: Lab, run: Run) -> None:
    """A refusal before the gate is seen by whoever asked. A run that fails again after a resume is told again."""
    ended = run.status in ("done", "failed") or (run.status == "blocked" and lab.ledger.gates.of_run(run.id))
    routine = run.result.get("dry_run") or (run.kind == "recheck" and run.status == "done")
    if lab.fleet.notify and ended and not routine and run.kind not in NEVER_TOLD:
        tries = sum(map(len, lab.ledger.attempts.of_run(run.id).values()))
        causes = faults(run.findings)
        subject = f"{run.id} {'finished' if run.status == 'done' else 'failed'}"
        tell(lab, f"{run.id} {run.status} {tries}", subject, [f"{subject}: {run.subject}", *lines_of(causes)])


def lines_of(findings: list[Finding]) -> list[str]:
    return [f"{finding.code}: {finding.message.splitlines()[0]}" for finding in by_severity(findings)[:5]]


def send_due(lab: Lab) -> list[Finding]:
    """What cannot be sent now is sent by a later flow, for up to a day."""
    failed: dict[str, Finding] = {}
    for notice in lab.ledger.notices.due() if lab.fleet.notify else ():
        if (
            notice.block in lab.fleet.notify
            and notice.block not in failed
            and lab.ledger.notices.take(notice)
        ):
            try:
                _send(_load(notice.block), notice)
            except Exception as error:  # Its text may hold the block's address, which is a secret.
                why = "there is no such block" if isinstance(error, LookupError) else type(error).__name__
                message = f"A notice could not be sent to {notice.block}: {why}"
                fix = "Check the block in the Prefect UI. The notice is tried again."
                failed[notice.block] = Finding("notify.failed", "warning", message, fix)
                get_run_logger().warning(message)
            lab.ledger.notices.settle(notice, sent=notice.block not in failed)
    return list(failed.values())


def _load(name: str) -> Any:
    with get_client(sync_client=True) as client:
        documents = client.read_block_documents(include_secrets=False, limit=200) if "/" not in name else []
    named = [f"{d.block_type.slug}/{d.name}" for d in documents if d.name == name and d.block_type]
    for slug in named or [name]:
        with contextlib.suppress(ValueError):
            if isinstance(block := Block.load(slug), Webhook) or hasattr(block, "notify"):
                return block
    raise LookupError(name)


def _send(block: Any, notice: Notice) -> None:
    if isinstance(block, Webhook):
        asyncio.run(block.call({"subject": notice.subject, "text": notice.body})).raise_for_status()
    else:
        with block.raise_on_failure():
            block.notify(notice.body, notice.subject)
