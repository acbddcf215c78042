"""What makes two prompts the same: whole, or in their request alone."""

import functools
import hashlib
import json
import re
import unicodedata
from typing import NamedTuple

from podgate.data.records import Message, Record

# Chinese, Japanese, Thai, Lao, Burmese and Khmer are written without spaces, so there each character is a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(f"[{UNSPACED}]|[^\\W{UNSPACED}]+")
SPACE_OUT = bytes(
    byte if chr(byte).isalnum() or byte == ord("_") else ord(" ") for byte in range(128)
) + bytes(128)


class Prompt(NamedTuple):
    whole: bytes  # Of all turns through the last of the user's, and the tools, ignoring case and spacing.
    earlier: list[bytes]  # The same through each earlier turn of the user's: a chat teaches those too.
    request: str  # The words of the user's turns.
    turns: int


def prompt_of(record: Record) -> Prompt:
    messages = record.messages
    turns = max(
        (n for n, message in enumerate(messages, 1) if message["role"] == "user"), default=len(messages)
    )
    digest = hashlib.sha256(
        json.dumps(record.tools, sort_keys=True, default=str).encode() if record.tools else b""
    )
    digests, asked = [], []
    for message in messages[:turns]:
        text = (_shared_plain if message["role"] == "system" else plain)(message["content"])
        if text or "tool_calls" in message:
            digest.update(f"\0{message['role']}\0{text}\0{_calls(message)}".encode(errors="replace"))
        if message["role"] == "user":
            digests.append(digest.digest()[:8])
            asked.append(text)
    text = " ".join(asked)
    words = text.encode().translate(SPACE_OUT).decode().split() if text.isascii() else WORD.findall(text)
    return Prompt(
        digests[-1] if digests else digest.digest()[:8], digests[:-1], " ".join(words) or text, turns
    )


def answer_of(messages: list[Message]) -> bytes:
    text = "\0".join(f"{message['content'].strip()}{_calls(message)}" for message in messages)
    return hashlib.sha256(text.encode(errors="replace")).digest()[:8]


def plain(text: str) -> str:
    return " ".join((text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold().split())


_shared_plain = functools.lru_cache(256)(plain)


def _calls(message: Message) -> str:
    """Without their ids, which differ between two recordings of the same thing."""
    return (
        json.dumps([call["function"] for call in message["tool_calls"]], sort_keys=True)
        if "tool_calls" in message
        else ""
    )
