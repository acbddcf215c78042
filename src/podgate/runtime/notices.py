"""Tell the notification blocks of podgate.yaml what needs a person: once for each event."""

import asyncio
import contextlib
from typing import Any

from prefect import get_client
from prefect.blocks.core import Block
from prefect.blocks.webhook import Webhook

from podgate.errors import log
from podgate.fleet.lab import Lab
from podgate.ledger.notices import Notice

MOST_CHARACTERS = 1500  # Discord takes 2,000.
# Chat services read these as mentions and links.
DEFUSED = str.maketrans({"@": "@\u200b", "<": "\u2039", ">": "\u203a", "[": "(", "]": ")"})


def note(lab: Lab, key: str, subject: str, text: str, link: str) -> None:
    """`send_due` sends it."""
    subject, body = subject.translate(DEFUSED), f"{text.translate(DEFUSED)[:MOST_CHARACTERS]}\n{link}".strip()
    for block in lab.fleet.notify:
        lab.ledger.notices.add(Notice(key=key, block=block, subject=subject, body=body))


def send_due(lab: Lab) -> None:
    """What cannot be sent now is sent by a later flow, for up to a day."""
    working = set(lab.fleet.notify)
    for notice in lab.ledger.notices.due() if working else ():
        if notice.block in working and lab.ledger.notices.take(notice):
            try:
                _send(_load(notice.block), notice)
            except Exception as error:  # Its text may hold the block's address, which is a secret.
                why = "there is no such block" if isinstance(error, LookupError) else type(error).__name__
                log.warning(
                    "notify.failed: a notice could not be sent to %s: %s. It is tried again",
                    notice.block,
                    why,
                )
                working.remove(notice.block)
            lab.ledger.notices.settle(notice, sent=notice.block in working)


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
