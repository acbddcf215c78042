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
NO_ANSWER = hashlib.sha256().digest()[:8]


class Prompt(NamedTuple):
    whole: bytes  # Of all turns through the last of the user's, and the tools, ignoring case and spacing.
    earlier: list[bytes]  # The same through each earlier turn of the user's: a chat teaches those too.
    request: str  # The words of the user's turns.
    turns: int


def prompt_of(record: Record) -> Prompt:
    messages = record.messages
    asking = [number for number, message in enumerate(messages, 1) if message["role"] == "user"]
    turns = asking[-1] if asking else len(messages)
    tools = json.dumps(record.tools, sort_keys=True, default=str) if record.tools else ""
    digest, digests, asked = hashlib.sha256(tools.encode()), [], []
    for message in messages[:turns]:
        role = message["role"]
        text = (_shared_plain if role == "system" else plain)(message["content"])
        if text or "tool_calls" in message:
            digest.update(f"\0{role}\0{text}\0{_calls(message)}".encode(errors="replace"))
        if role == "user":
            digests.append(digest.digest()[:8])
            asked.append(text)
    text = " ".join(asked)
    words = text.encode().translate(SPACE_OUT).decode().split() if text.isascii() else WORD.findall(text)
    whole = digests.pop() if digests else digest.digest()[:8]
    return Prompt(whole, digests, " ".join(words) or text, turns)


def answer_of(messages: list[Message]) -> bytes:
    if not messages:
        return NO_ANSWER
    text = "\0".join([message["content"].strip() + _calls(message) for message in messages])
    return hashlib.sha256(text.encode(errors="replace")).digest()[:8]


def plain(text: str) -> str:
    return " ".join((text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold().split())


_shared_plain = functools.lru_cache(256)(plain)


def _calls(message: Message) -> str:
    """Without their ids, which differ between two recordings of the same thing."""
    if "tool_calls" not in message:
        return ""
    return json.dumps([call["function"] for call in message["tool_calls"]], sort_keys=True)
