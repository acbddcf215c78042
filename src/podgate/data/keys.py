"""Every key of a row is used, is known to be metadata, or is named before the gate."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from podgate.data.messages import REASONING, is_false
from podgate.data.records import BadRow, Message, Record, UserRow, canonical

UNUSED = "data.unused_key"
UNHONOURED = "data.unhonoured"
NOT_TEXT = "data.not_text"
MARKERS = "data.template_markers"
# What a row is or where it came from, and not what it says.
METADATA = re.compile(
    r"(.*_)?(id|ids|idx|index|uuid|hash|digest|version|source|category|type|model|date|time|timestamp|at|status|by)"
    r"|family|decision|role|provenance|split|meta|metadata|tags?|lang|language|license|topic|domain|dataset|subset"
    r"|url|author|reviewer|difficulty|line|plain_prompt|__index_level_0__|unnamed: 0"
)
MEDIA = re.compile(r"(image|img|video|audio)s?(_(url|path|file)s?)?")
# podgate trains every row alike, so a key of these kinds passes only where it changes nothing.
WEIGHTS = re.compile(r"((sample|loss|example|row)_)?weights?|loss_scale|train|trainable")
MASKS = re.compile(r"labels|(loss|completion|assistant)_masks?|train_details?|loss_weight_tokens")
CONTEXTS = ("context", "passage", "passages", "document", "documents", "history")
VERDICT = re.compile(r"good|bad|yes|no|(un)?desirable|chosen|rejected|accepted|-1|[01]\.0")
OF_A_MESSAGE = {"role", "content", "tool_calls", "tool_call_id", "name", "weight", *REASONING}
MARKER = re.compile(
    r"<\|im_start\|>\s*(?:system|user|assistant)|<\|start_header_id\|>|<start_of_turn>|<\|turn>|\[/?INST\]"
    r"|<\|(?:system|user|assistant|start)\|>|<\uff5c(?:User|Assistant)\uff5c>"
    r"|(?:<\|(?:im_end|eot_id|endoftext|end|end_of_text)\|>|<end_of_turn>|(?<!<s>)</s>)(?=\s*$)"
)


def problems_of(record: Record, line: bytes) -> Iterator[tuple[str, str]]:
    """A code and a cause for each thing in the row that training would not take as it is meant."""
    turns = record.turns
    for key, value in record.extra.items():
        if not _is_metadata(key) and (code := _judged(key, value, record, turns)):
            yield code, key
    for key in record.dropped:
        yield UNUSED, key
    for turn in [turn for turn in turns if len(turn) > 2]:
        for key in sorted(turn.keys() - OF_A_MESSAGE):
            if not _is_metadata(key) and (code := _judged(key, turn[key], record, turns)):
                yield code, f"{key} of a message"
        is_answer = turn["role"] == "assistant"
        if "weight" in turn and not is_false(turn["weight"]) and (turn["weight"] != 1 or not is_answer):
            yield UNHONOURED, f"a weight of {str(turn['weight'])[:20]} on a turn by the {turn['role']}"
    if b"<" in line or (b"I" in line and b"INST]" in line):  # One byte is found many times faster.
        found = next(filter(None, (MARKER.search(turn["content"]) for turn in turns)), None)
        if found and not (found[0] == "</s>" and "<s>" in found.string[1:]):  # That one is HTML.
            yield MARKERS, found[0]


@functools.lru_cache(1024)
def _is_metadata(key: str) -> bool:
    return bool(METADATA.fullmatch(key))


def _judged(key: str, value: Any, record: Record, turns: list[Message]) -> str | None:
    if value in ("", [], {}, "[]"):
        return None
    if MEDIA.fullmatch(key):
        return NOT_TEXT
    if WEIGHTS.fullmatch(key):
        return None if str(value).strip().lower() in ("1", "1.0", "true") else UNHONOURED
    if MASKS.fullmatch(key):
        return None if value == "default" else UNHONOURED if key != "loss_weight_tokens" else UNUSED
    if isinstance(value, str) and len(value) > 8 and any(value.strip() in turn["content"] for turn in turns):
        return None  # A copy of what is trained, as the `prompt` beside many chats is.
    is_verdict = key == "label" and record.kind == "chat" and VERDICT.fullmatch(str(value).strip().lower())
    return UNHONOURED if is_verdict or (key in CONTEXTS and record.kind != "text") else UNUSED


def retyped(extra: UserRow) -> UserRow:
    """The other keys that are not digested as written. A table cannot tell 7 from "7", so a digest does not either."""
    return {key: typed for key, value in extra.items() if (typed := _typed(value)) is not value}


def _typed(given: Any) -> Any:
    if isinstance(given, str) and (given[:1] in "-0123456789[{" or given.lower() in ("true", "false")):
        with contextlib.suppress(ValueError, RecursionError, BadRow):
            canonical(value := json.loads(given.lower() if given.isalpha() else given))
            given = value
    return int(given) if isinstance(given, float) and given.is_integer() else given
