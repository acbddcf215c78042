"""Recognise a row's shape by its keys, and make it a record."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any

from podgate.data import rollouts
from podgate.data.columns import Columns, mapped, suggested
from podgate.data.messages import (
    DROPPED,
    REASONING,
    check_order,
    lower_keys,
    number_of,
    read_message,
    read_messages,
    structured,
    text_of,
)
from podgate.data.records import BadRow, Message, NotARow, Record, UserRow

MAX_DEPTH = 64
# A table's header has one of these.
KEYS = {"messages", "conversations", "prompt", "prompt_messages", "instruction", "chosen", "text"}
# Benchmarks have no common shape. Of theirs, only the question is needed.
QUESTIONS = ("question", "problem", "query", "input")
# Other programs' names for a key. One counts only where the row lacks podgate's own.
OTHER_NAMES = {
    "chosen": ("preferred_output", "chosen_messages", "chosen_response", "response_chosen"),
    "rejected": ("non_preferred_output", "rejected_messages", "rejected_response", "response_rejected"),
    "system": ("system_prompt",),
    "label": ("kto_tag",),
}
THEIRS = {name for names in OTHER_NAMES.values() for name in names}
THOUGHTS = (*REASONING, "cot", "complex_cot", "chain_of_thought", "rationale")
MESSAGES = re.compile(r"""\s*(\[?)\s*\{\s*["'](role|from|content|value)["']""", re.I)
ROLE = re.compile(r"""["'](?:role|from)["']: *["'](?:system|user|human|assistant|gpt)""")
SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")


def _no_repeats(pairs: list[tuple[str, Any]]) -> UserRow:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        raise BadRow(f"the key {next(key for key in found if keys.count(key) > 1)[:30]!r} is given twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_no_repeats)


def decode(raw: Any) -> UserRow:
    """`raw` is a row's JSON, a table's row, or the reason why there is none."""
    if isinstance(raw, Exception):
        raise raw
    row = raw
    if isinstance(raw, str):
        try:
            row = _DECODER.decode(raw)
        except RecursionError:
            row = None
        except ValueError as error:
            where = ""
            if isinstance(error, json.JSONDecodeError):
                where = f", at line {error.lineno}" if "\n" in raw.strip() else f", at column {error.colno}"
            where += "; it is written as Python prints it, so save it with json.dumps" * raw.startswith("{'")
            raise BadRow(f"not JSON ({getattr(error, 'msg', 'a number is too long')}{where})") from None
        if raw.count("[") + raw.count("{") > MAX_DEPTH and (row is None or _too_deep([row])):
            raise BadRow(f"nested more than {MAX_DEPTH} deep")
    if not isinstance(row, dict):
        raise BadRow("not an object")
    return lower_keys(row)


def parse(raw: Any, as_question: bool = False, columns: Columns | None = None) -> Record:
    row = decode(raw)
    row, displaced = mapped(row, columns) if columns else (row, {})
    if rollouts.is_rollout(row):
        return rollouts.record_of(rollouts.branch_of(row))
    if as_question:
        return _question(row)
    _rename(row)
    tools = structured(row.pop("tools", None) or row.pop("functions", None), "`tools`") or None
    if not isinstance(tools, list | None):
        raise BadRow("`tools` is not a list")
    asked = row.get("prompt")
    shape, messages = _conversation(row)
    if "chosen" in row or "rejected" in row:
        record = _preference(row, messages, whole=shape in ("chat", "sharegpt"))
    elif shape == "text":
        record = Record("text", shape, messages)
    elif not messages:
        raise _unknown(row)
    elif (reward := _reward(row)) is not None:
        check_order(messages, answered=False)
        record = Record("reward", "reward", messages, reward=reward)
    else:
        check_order(messages, answered=shape != "prompt")
        record = Record("prompt" if shape == "prompt" else "chat", shape, messages)
    _finish_messages(record, row)
    row.update(displaced)
    record.tools = tools
    record.plain_prompt = shape.startswith("prompt") and {"role": "user", "content": asked} in messages
    record.extra = {key: value for key, value in row.items() if value != "" and value == value}  # Not NaN.
    return record


def _rename(row: UserRow) -> None:
    for ours, names in OTHER_NAMES.items() if not THEIRS.isdisjoint(row) else ():
        if ours not in row and (theirs := _first(row, names)):
            row[ours] = row.pop(theirs)
            if theirs == "kto_tag":  # Unlike a label, it is never a class.
                row[ours] = {"0": False, "1": True}.get(str(row[ours]), row[ours])
    if "chosen" not in row and "rejected" not in row:
        return
    if "chosen" not in row and "messages" in row:  # The chat is the chosen side.
        row["chosen"] = row.pop("messages")
        if isinstance(row["chosen"], list) and not isinstance(row["rejected"], list):
            row["messages"], row["chosen"] = row["chosen"][:-1], row["chosen"][-1:]
    if isinstance(row.get("input"), dict) and "messages" in row["input"]:  # As OpenAI takes preferences.
        row.update({key: value for key, value in lower_keys(row.pop("input")).items() if key not in row})
    asked = next(filter(row.get, QUESTIONS), None)
    if asked and KEYS.isdisjoint(row.keys() - {"chosen", "text"}):
        row["prompt"] = row.pop(asked)


def _finish_messages(record: Record, row: UserRow) -> None:
    """A row's reasoning is that of its last answer."""
    last = record.messages[-1]
    is_answer = last["role"] == "assistant" and not record.chosen
    if not row.keys().isdisjoint(THOUGHTS) and is_answer and last.keys().isdisjoint(REASONING):
        for key in THOUGHTS:
            if isinstance(row.get(key), str) and row[key].strip() not in last["content"]:
                record.messages[-1] = {**last, "reasoning_content": row.pop(key)}
                break
    for turn in record.turns:
        record.dropped += turn.pop(DROPPED, ())


def _conversation(row: UserRow) -> tuple[str, list[Message]]:
    """Takes the keys that it reads out of the row."""
    pairs = "chosen" in row or "rejected" in row
    if "prompt_messages" in row and pairs:
        row.pop("messages", None)  # The prompt and the chosen side once more.
        return "prompt", _with_system(row, read_messages(row.pop("prompt_messages"), "prompt_messages"))
    for key, shape in (("messages", "chat"), ("conversations", "sharegpt")):
        if key in row:
            return shape, _with_system(row, read_messages(row.pop(key), key))
    if "instruction" in row:
        key = _first(row, ("output", "response", "completion", "answer"))
        answer = [] if pairs or (not key and "reward" in row) else _turns(row.pop(key, ""), "assistant")
        return "alpaca", _with_system(row, [*_asked(row, text_of(row.pop("instruction"))), *answer])
    if "prompt" in row:
        messages = _turns(asked := row.pop("prompt"), "user")
        messages = _with_system(row, _asked(row, asked) if messages[0]["content"] is asked else messages)
        if "completion" in row:
            return "prompt-completion", messages + _turns(row.pop("completion"), "assistant")
        if not pairs and (other := _first(row, ("response", "output"))):
            mend = f"if that is the answer to train on, map it, as with --column completion={other}"
            raise BadRow(f"`prompt` is followed by `{other}`; {mend}")
        return "prompt", messages
    if "text" in row and not pairs:
        text = text_of(row.pop("text"))
        if not text.strip():
            raise BadRow("the text is empty", "data.empty_answer")
        return "text", [_said("user", text)]
    return "", []


def _preference(row: UserRow, prompt: list[Message], whole: bool) -> Record:
    if not {"chosen", "rejected"} <= row.keys():
        raise BadRow("a preference needs both `chosen` and `rejected`")
    chosen = _turns(row.pop("chosen"), "assistant", dialogue=not prompt)
    rejected = _turns(row.pop("rejected"), "assistant", dialogue=not prompt)
    if _flat(chosen) == _flat(rejected):
        raise BadRow("chosen and rejected are the same", "data.same_sides")
    if not prompt and len(chosen) == len(rejected) == 1:  # Two texts that begin alike.
        start = _whole_words(os.path.commonprefix([chosen[0]["content"], rejected[0]["content"]]))  # noqa: RUF071
        prompt = [_said("user", start)]
        chosen = [_said("assistant", chosen[0]["content"][len(start) :].lstrip())]
        rejected = [_said("assistant", rejected[0]["content"][len(start) :].lstrip())]
    elif not prompt or chosen[0]["role"] in ("system", "user"):  # Each side is a whole chat.
        shared = _shared_turns(prompt, chosen, rejected)
        system = [message for message in prompt[:1] if message["role"] == "system" != chosen[0]["role"]]
        prompt, chosen, rejected = system + chosen[:shared], chosen[shared:], rejected[shared:]
    elif whole and prompt[-len(chosen) :] == chosen:
        prompt = prompt[: -len(chosen)]
    for side in (chosen, rejected):
        check_order(prompt + side, answered=True)
        if all(turn["role"] != "assistant" or turn.get("weight") == 0 for turn in side):
            raise BadRow("a side is marked as not to be trained", "data.empty_answer")
    return Record("preference", "preference", _with_system(row, prompt), chosen, rejected)


def _shared_turns(prompt: list[Message], chosen: list[Message], rejected: list[Message]) -> int:
    """How many turns two whole chats begin with alike. A prompt beside them must say nothing else."""
    differing = (n for n, (a, b) in enumerate(zip(chosen, rejected, strict=False)) if a != b)
    shared = next(differing, min(len(chosen), len(rejected)) - 1)
    if not any(message["role"] == "user" for message in chosen[:shared]):
        raise BadRow("chosen and rejected do not begin with the same prompt")
    begun = "\n".join(message["content"] for message in chosen[:shared])
    for one in prompt[:shared] if _flat(prompt) in (_flat(chosen), _flat(rejected)) else prompt:
        is_compared = one["role"] != "system" or chosen[0]["role"] == "system"
        if is_compared and one["content"].strip() not in begun:
            raise BadRow("the prompt is not the one that chosen and rejected begin with")
    return shared


def _reward(row: UserRow) -> float | None:
    if "reward" not in row:
        label = str(row.get("label")).strip().lower()
        if label in ("0", "1"):
            cause = "`label` is 0 or 1, which may be a class; write true or false for a reward, or rename it"
            raise BadRow(cause)
        if label not in ("true", "false"):
            return None
        del row["label"]
        return float(label == "true")
    return number_of(row.pop("reward"), "the reward")


def _turns(given: Any, role: str, dialogue: bool = False) -> list[Message]:
    """Text, one message or several. In a table's cell, messages are JSON."""
    if isinstance(given, str) and (start := MESSAGES.match(given)):
        try:
            return _turns(structured(given, "a prompt or an answer"), role)
        except BadRow:
            if start[1] and ROLE.search(given):
                raise  # Any other is an answer that happens to be JSON.
    if isinstance(given, dict):
        return [read_message(given)]
    if isinstance(given, list):
        return read_messages(given, "a prompt or an answer")
    parts = SPEAKER.split(text_of(given)) if dialogue else []
    if len(parts) > 3 and not parts[0].strip():
        spoken = zip(parts[1::2], parts[2::2], strict=True)
        return [_said("user" if who == "Human" else "assistant", text) for who, text in spoken]
    return [_said(role, given)]


def _asked(row: UserRow, request: str) -> list[Message]:
    """A request as text, after the row's history and with its input and context."""
    keys = [key for key in ("input", "context") if isinstance(row.get(key), str | int | float)]
    more = [text_of(row.pop(key)) for key in keys]
    return [*_history(row.pop("history", None)), _said("user", "\n\n".join(filter(None, [request, *more])))]


def _history(given: Any) -> list[Message]:
    pairs = structured(given or [], "`history`")
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise BadRow("`history` is not a list of [question, answer] pairs")
    return [turn for asked, answer in pairs for turn in (_said("user", asked), _said("assistant", answer))]


def _with_system(row: UserRow, messages: list[Message]) -> list[Message]:
    if "system" not in row or not (system := text_of(row.pop("system"))):
        return messages
    if messages[0]["role"] != "system":
        return [_said("system", system), *messages]
    if messages[0]["content"] != system:
        raise BadRow("`system` and the first message are two different system prompts")
    return messages


def _question(row: UserRow) -> Record:
    """Whatever is wrong with a benchmark's answers, its prompts can still have leaked."""
    key = "" if "instruction" in row else _first(row, QUESTIONS)
    asked = row.get("prompt") or (key and row[key])
    is_alone = asked and KEYS.isdisjoint(row.keys() - {"prompt", "chosen"})
    messages = _turns(asked, "user") if is_alone else _conversation(row)[1]
    return Record("prompt", "prompt", messages) if messages else parse(row)


def _unknown(row: UserRow) -> Exception:
    if str(row.get("schema_version")).startswith("toolcaller"):
        return BadRow("this is a capture; check its folder, with --tools")
    if not any(value != "" for value in row.values()):
        return NotARow("empty row")
    return BadRow(f"no known shape has the keys {', '.join(list(row)[:6])[:100]}; {_way_on(row)}")


def _way_on(row: UserRow) -> str:
    for key, value in row.items():
        if key and isinstance(value, list) and value and isinstance(value[0], dict):
            if {"role", "from"}.isdisjoint(value[0]):
                return f"if the rows are in `{key}`, save that list alone"
            return f"map it, as with --column messages={key}"
    return suggested(row)


def _first(row: UserRow, keys: Iterable[str]) -> str:
    """The first of the keys that the row has, or else an empty one."""
    return next((key for key in keys if key in row), "")


def _said(role: str, content: Any) -> Message:
    return {"role": role, "content": text_of(content)}


def _whole_words(text: str) -> str:
    return text[: max(0, *map(text.rfind, " \n"))].rstrip()


def _flat(messages: list[Message]) -> list[Message]:
    return [{**message, "content": message["content"].strip()} for message in messages]


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in inner if isinstance(child, dict | list)]
    return bool(level)
