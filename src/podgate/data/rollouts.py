"""Agent rollouts: a branch as a chat, and branches as SFT, DPO and PPO records."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from podgate.data.messages import check_order, number_of, read_message, text_of
from podgate.data.methods import EXPORTED, METHODS
from podgate.data.records import BadRow, Kind, Message, NotARow, Record, UserRow

if TYPE_CHECKING:
    Method = str
else:
    Method = Literal[*EXPORTED]
OUTCOMES = {"pass": 1, "fail": 0, "unknown": None}


@dataclass(frozen=True)
class Branch:
    rollout: str
    index: int
    task: str
    turns: list[Message]  # All that follows the task.
    outcome: int | None
    total: float
    attested: bool
    source: str
    split: str | None

    def record(self, kind: Kind, method: Method) -> Record:
        task_hash = hashlib.sha256(self.task.encode(errors="replace")).hexdigest()[:16]
        provenance = {"source": self.source, "rollout_id": self.rollout, "task_hash": task_hash}
        extra = {"schema_version": f"{method}/v1", "lineage_group_id": self.rollout, "provenance": provenance}
        asked = [{"role": "user", "content": self.task}]
        record = Record(kind, "rollout", asked if kind == "preference" else asked + self.turns, extra=extra)
        record.reward = float(self.outcome or 0) if kind == "reward" else None
        record.extra.update({"split": self.split} if self.split else {})
        return record


@dataclass
class _Step:
    """A call of a tool with its result, each as the runner wrote it."""

    name: Any
    arguments: Any
    result: Any = None
    error: Any = None
    id: Any = None


def is_rollout(row: UserRow) -> bool:
    is_on_the_wire = str(row.get("schema_version")).startswith("rollout-wire")
    return is_on_the_wire or "fork_map" in row or "branch_index" in row


def branch_of(row: UserRow) -> Branch:
    if "branch_index" not in row and "fork_map" in row:
        raise NotARow("fork map")
    for key in ("rollout_id", "task", "branch_index"):
        if row.get(key, "") == "":
            raise BadRow(f"a rollout's branch has no `{key}`")
    index, provenance = str(row["branch_index"]).strip().removesuffix(".0"), row.get("provenance")
    if not re.fullmatch(r"-?[0-9]{1,18}", index):
        raise BadRow("`branch_index` is not a whole number")
    verdicts = row.get("verifier_results")
    return Branch(
        rollout=str(row["rollout_id"]),
        index=int(index),
        task=text_of(row["task"]),
        turns=[
            *_tool_turns(row.get("tool_call_sequence", [])),
            {"role": "assistant", "content": text_of(row.get("final_answer"))},
        ],
        outcome=_outcome(row),
        total=number_of(row.get("total_score", 0), "`total_score`"),
        attested=not verdicts or (isinstance(verdicts, list) and any(map(_is_attested, verdicts))),
        source=str(provenance.get("source") or "rollout") if isinstance(provenance, dict) else "rollout",
        split=row.get("split"),
    )


def record_of(branch: Branch) -> Record:
    """A branch as `data check` sees it. It is no chat to train on, since it may have failed."""
    if branch.outcome is None:
        raise NotARow("unknown outcome")
    record = branch.record("reward", "ppo")
    check_order(record.messages, answered=True)
    return record


def select(branches: list[Branch], method: Method, attested: bool) -> Iterator[tuple[Branch, Record | str]]:
    """For each branch of one rollout: its record, or why it has none. A pair is counted at its winner."""
    known, kind = [], METHODS[method].exports[0]
    for branch in branches:
        if attested and not branch.attested:
            yield branch, "not attested"
        elif branch.outcome is None:
            yield branch, "unknown outcome"
        elif not branch.turns[-1]["content"].strip():
            yield branch, "no final answer"
        elif kind == "preference":
            known.append(branch)
        elif kind == "reward":
            yield branch, branch.record("reward", method)
        else:
            yield branch, branch.record("chat", method) if branch.outcome else "did not score 1"
    known.sort(key=lambda branch: (_score(branch), -branch.index))
    if known and _score(known[0]) < _score(known[-1]) and known[0].turns != known[-1].turns:
        worst, *between, best = known
        pair = best.record("preference", method)
        pair.chosen, pair.rejected = best.turns, worst.turns
        yield best, pair
        yield worst, "rejected side of a pair"
        yield from ((branch, "neither best nor worst") for branch in between)
    else:
        yield from ((branch, "no better and worse branch") for branch in known)


def _score(branch: Branch) -> tuple[int | None, float]:
    return branch.outcome, branch.total


def _outcome(row: UserRow) -> int | None:
    score = number_of(row["objective_score"], "`objective_score`") if "objective_score" in row else None
    status = str(row.get("objective_status", "")).strip().lower()
    if score not in (0, 1, None):
        raise BadRow(f"`objective_score` is {str(score)[:20]!r}, not 0 or 1", "data.bad_reward")
    if status and status not in OUTCOMES:
        raise BadRow(f"`objective_status` is {status[:20]!r}, not pass, fail or unknown")
    if status in ("pass", "fail") and score not in (None, OUTCOMES[status]):
        raise BadRow(f"`objective_score` is {score}, and `objective_status` is {status}")
    # Some runners score 0 when they do not know, so the status comes first.
    return OUTCOMES[status] if status else None if score is None else int(score)


def _is_attested(verdict: Any) -> bool:
    if not isinstance(verdict, dict) or not isinstance(verdict.get("signer"), dict):
        return False
    return bool(verdict["signer"].get("key_id")) and verdict.get("evidence_source") == "attested"


def _tool_turns(sequence: Any) -> Iterator[Message]:
    for number, step in enumerate(_steps(sequence)):
        identity, result = str(step.id or f"call_{number}"), step.result
        call = {"id": identity, "name": step.name, "arguments": step.arguments}
        yield read_message({"role": "assistant", "tool_calls": [call]})
        if step.error:
            result = {"error": step.error, **({} if result is None else {"result": result})}
        if not isinstance(result, str):
            result = json.dumps(result, ensure_ascii=False, sort_keys=True)
        yield {"role": "tool", "tool_call_id": identity, "name": step.name, "content": result}


def _steps(sequence: Any) -> list[_Step]:
    """In the order of the calls."""
    if not isinstance(sequence, list) or not all(isinstance(item, dict) for item in sequence):
        raise BadRow("`tool_call_sequence` is not a list of objects")
    steps: list[_Step] = []
    waiting: dict[str, _Step] = {}
    for item in sequence:
        data = item["data"] if isinstance(item.get("data"), dict) else {}
        call = str(data.get("callId"))
        if "event" not in item:
            arguments = item.get("arguments") or item.get("args")
            steps.append(_Step(item.get("tool_name"), arguments, item.get("result"), item.get("error")))
        elif item["event"] == "tool_call" and call not in waiting:
            waiting[call] = _Step(data.get("toolName"), data.get("args"), id=data.get("callId"))
            steps.append(waiting[call])
        elif item["event"] == "tool_result" and call in waiting:
            step = waiting.pop(call)
            step.result, step.error = data.get("output"), data.get("error")
        elif item["event"] in ("tool_call", "tool_result"):
            raise BadRow(f"the tool events with callId {call[:30]!r} are not one call and then its result")
    if waiting:
        raise BadRow(f"the tool call {next(iter(waiting))[:30]!r} has no result")
    return steps
