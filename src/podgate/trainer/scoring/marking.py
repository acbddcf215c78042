"""What each sealed row expects, and the marks of a model's answer to it."""

import json
import re
from dataclasses import dataclass
from typing import Any

from podgate.agent.messages import MarkedRow
from podgate.trainer.encoding import Example, Prompt, Row
from podgate.trainer.encoding.encoder import Encoder, unencodable
from podgate.trainer.encoding.template import Unencodable
from podgate.trainer.problems import Problem
from podgate.trainer.scoring import answers
from podgate.trainer.scoring.answers import Answer
from podgate.trainer.scoring.replies import Reader

CALL, NO_TOOL = "call", "no_tool"
# Marks of another version are not comparable with these. The first had no number, and read only JSON calls.
SCORER = 2


@dataclass
class SealedRow:
    row: Row
    prompt: Prompt
    answer: list[int]  # Empty if the row has none to go by.
    sides: list[Example]  # The row's answer, and for a preference the rejected one.
    reader: Reader
    is_asked: bool = False
    decision: str | None = None

    @property
    def expected(self) -> Answer:
        return self.reader.expected((self.answer and self.prompt.answer) or {})


def items_of(encoder: Encoder, rows: list[Row], *, has_function: bool) -> list[SealedRow]:
    """Of rows with logged rewards, only the best rewarded have an answer to go by."""
    best = max((row["reward"] for row in rows if "reward" in row), default=None)
    reader = Reader(encoder.tokenizer)
    items = [_item(encoder, reader, row, row.get("reward", best) == best) for row in rows]
    calls_tools = any(item.answer and (item.expected.decision or item.row.get("tools")) for item in items)
    for item in items:
        if calls_tools and item.answer:
            item.decision = item.expected.decision or NO_TOOL
        item.is_asked = has_function or bool(item.decision) or len(item.sides) == 1
    if not any(item.is_asked or item.sides for item in items):
        raise Problem(
            "eval.no_measure",
            "The sealed rows have no answers to compare with.",
            "Name a promotion.function.",
        )
    misread = [item for item in items if item.answer and not _has_full_marks(item, encoder.tokenizer)]
    if misread and not has_function:
        raise Problem(
            "eval.unreadable",
            f"The scorer cannot read answers as this chat template writes them: the row at line {misread[0].row['line']} "
            f"would not get full marks for its own, {encoder.tokenizer.decode(misread[0].answer)[-200:]!r}.",
            "Score with `promotion: {metric: score, function: FILE.py:NAME}`, or name another chat_template.",
        )
    for item in items if misread else ():  # Then only the function's score is given.
        item.decision = None
    return items


def mark(item: SealedRow, ids: list[int], tokenizer: Any, *, cut: bool = False) -> MarkedRow:
    reply, own = item.reader.read(item.prompt, ids, cut=cut), item.reader.read(item.prompt, item.answer)
    expected, given = item.expected, reply.answer
    made, due = (_calls(one) for one in (given, expected))
    is_same = reply.text == own.text and answers.same_calls(made, _calls(own.answer)) and not cut
    said = reply.text if reply.text and not made else tokenizer.decode(ids, skip_special_tokens=True).strip()
    marked = MarkedRow(line=item.row["line"], answer=said, cut=cut, scores={})
    if item.answer and (own.text or _calls(own.answer)):
        marked["scores"]["exact_match"] = float(is_same)
    if item.decision is None:
        return marked
    # Where the rows decline in prose, so may the model. Where they decide in JSON, prose decides nothing.
    in_prose = given.form == "text" and expected.form != "json"
    decided = given.decision or (NO_TOOL if in_prose else None)
    if given.form == "json" and expected.form == "native" and decided == CALL:
        decided = None  # No server would take it for a call.
    invented = [call for call in made if not _is_offered(call.tool, item, due)]
    scores = {
        "decision_accuracy": decided == item.decision,
        "fabricated_calls": bool(invented or (made and not due)),
    }
    if expected.valid_json:
        scores["valid_json"] = given.valid_json
    if due:
        right = decided == CALL and sorted(str(c.tool) for c in made) == sorted(str(c.tool) for c in due)
        scores.update(right_tool=right, exact_arguments=right and answers.same_calls(made, due))
    marked["scores"].update({name: float(value) for name, value in scores.items()})
    return {**marked, "expected": item.decision, "decided": decided}


def _calls(first: Answer) -> list[Answer]:
    return [one for one in (first, *first.others) if one.decision == CALL]


def _has_full_marks(item: SealedRow, tokenizer: Any) -> bool:
    scores = mark(item, item.answer, tokenizer)["scores"]
    return all(value == (name != "fabricated_calls") for name, value in scores.items())


def _is_offered(tool: str | None, item: SealedRow, due: list[Answer]) -> bool:
    """In the row's list of tools, or if it has none, anywhere in its prompt."""
    if any(call.tool == tool for call in due):
        return True
    if tools := item.row.get("tools"):
        return f'"name": {json.dumps(tool)}' in json.dumps(tools)
    word = re.compile(rf"(?<!\w){re.escape(tool or '')}(?!\w)")
    return bool(tool) and any(word.search(message["content"]) for message in item.prompt.messages)


def _item(encoder: Encoder, reader: Reader, row: Row, is_good: bool) -> SealedRow:
    try:
        if "text" in row and "messages" not in row:
            raise Unencodable("plain text has no turns")
        prompt = encoder.prompt(row)
        if prompt.answer is None or prompt.answer.get("weight") == 0 or not is_good:
            return SealedRow(row, prompt, [], [], reader)
        return SealedRow(row, prompt, encoder.question(row).answer, encoder.as_shaped(row).sequences, reader)
    except Unencodable as reason:
        raise unencodable("eval", [row["line"]], reason) from reason
