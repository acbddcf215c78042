"""Put the sealed rows to several models, and measure each answer. The controller does the statistics."""

from __future__ import annotations

import gc
import math
import statistics
import time
from pathlib import Path
from typing import Any

from podgate.agent.files import holds, write_json
from podgate.agent.run_folder import EXAM, MEASURED
from podgate.trainer import base_model, chat, devices, libraries, marking
from podgate.trainer.attempt import read_document, verified_result
from podgate.trainer.encoding import Encoder, read_rows
from podgate.trainer.marking import Item
from podgate.trainer.problems import Problem
from podgate.trainer.progress import Progress

# Beyond the longest expected answer: room for a few words or a code fence around the JSON.
SPARE_TOKENS = 16
# For an answer that is cut off after it has begun to reason, unless max_new_tokens allows more.
REASONING_TOKENS = 4096
TIMED_ROWS = 3
SCORED_AT_ONCE = 64
KEPT_CHARACTERS = 400


def evaluate(folder: Path) -> None:
    request = read_document(folder / EXAM)
    progress = Progress(folder, request["track"])
    with progress.to_the_end():
        for problem in libraries.unfit(libraries.installed()):
            raise problem
        if not holds(request["data"], request["sha256"]):
            raise Problem("data.changed", f"{request['data']} is not the sealed set.", "Run it again.")
        devices.claim(request["device"])
        dtype, rows = devices.usual_dtype(request["device"]), list(read_rows(request["data"]))
        progress.note(max_steps=len(request["subjects"]))
        measured = {}
        for number, (role, subject) in enumerate(request["subjects"].items()):
            progress.enter("loading_model", step=number)
            model, tokenizer = _load(subject, dtype, request["device"], progress)
            progress.enter("evaluating")
            with model.get_input_embeddings().register_forward_hook(lambda *_: progress.beat()):
                measured[role] = {"name": subject["name"], **_measure(model, tokenizer, rows, request)}
            del model  # Two may not fit.
            gc.collect()
        told = {"format": 1, "scorer": marking.SCORER, "dtype": dtype, "subjects": measured}
        write_json(str(folder / MEASURED), told)


def _load(subject: dict[str, Any], dtype: str, device: str, progress: Progress) -> tuple[Any, Any]:
    pin = subject["base_model"]
    if subject["model"]:
        folder = verified_result(subject["model"], "model")
    else:
        is_pinned = pin["revision"] or pin["digest"]
        folder = base_model.fetch(pin if is_pinned else base_model.pin(pin["name"], None)[0], progress)
    progress.note(status="loading_model")
    model = base_model.load_weights(folder, dtype, device, quantized=subject["quantized"])
    if subject["adapter"]:
        from peft import PeftModel

        adapter = verified_result(subject["adapter"], "adapter")
        model = PeftModel.from_pretrained(model, adapter, torch_device=device)
    return model.eval(), chat.load_tokenizer(subject["name"], folder, subject.get("chat"))[0]


def _measure(
    model: Any, tokenizer: Any, rows: list[dict[str, Any]], request: dict[str, Any]
) -> dict[str, Any]:
    items = marking.items_of(Encoder(tokenizer), rows, has_function=bool(request["function"]))
    results: list[dict[str, Any]] = [{"line": item.row["line"], "scores": {}} for item in items]
    _likelihoods(model, items, results)
    asked = [(item, result) for item, result in zip(items, results, strict=True) if item.is_asked]
    if not asked:
        return {"rows": results, "latency": None}

    from podgate.trainer.generation import greedy

    prompts = [item.prompt.input_ids for item, _ in asked]
    ends = (item.answer[-1] for item, _ in asked if item.answer)
    stops = sorted({*chat.stop_tokens(tokenizer, model.generation_config.eos_token_id), *ends})
    limits = [max(len(item.answer) + SPARE_TOKENS, request["max_new_tokens"]) for item, _ in asked]
    if request["function"] or any(item.decision for item in items):
        # A wrong answer may be as long as any right one, and must not be cut into a malformed one.
        limits = [max(limits)] * len(limits)
    answers, seconds = greedy(model, prompts, limits, stops), []
    unfinished = [
        row
        for row, ((item, _), ids) in enumerate(zip(asked, answers, strict=True))
        if ids[-1] not in stops and item.reader.reasons(item.prompt, ids)
    ]
    for row in unfinished:
        limits[row] = max(limits[row], REASONING_TOKENS)
    longer = greedy(model, [prompts[row] for row in unfinished], [limits[row] for row in unfinished], stops)
    for row, ids in zip(unfinished, longer, strict=True):
        answers[row] = ids
    for (item, result), ids in zip(asked, answers, strict=True):
        marked = marking.mark(item, ids, tokenizer, cut=ids[-1] not in stops)
        result.update({**marked, "scores": {**result["scores"], **marked["scores"]}})
        result["answer"] = result["answer"][:KEPT_CHARACTERS]
    for row in range(0, len(asked), math.ceil(len(asked) / TIMED_ROWS)):
        began = time.monotonic()
        greedy(model, prompts[row : row + 1], limits[row : row + 1], stops)
        seconds.append(time.monotonic() - began)
    if request["function"]:
        _score(tokenizer, request, asked, answers)
    return {"rows": results, "latency": statistics.median(seconds)}


def _likelihoods(model: Any, items: list[Item], results: list[dict[str, Any]]) -> None:
    from podgate.trainer.sharing import log_probabilities

    for first in range(0, len(items), SCORED_AT_ONCE):
        part = items[first : first + SCORED_AT_ONCE]
        sums = iter(log_probabilities(model, [side for item in part for side in item.sides]))
        for item, result in zip(part, results[first:], strict=False):
            own = [next(sums) for _ in item.sides]
            if not all(map(math.isfinite, own)):
                message = f"The model's loss on the row at line {item.row['line']} is not finite."
                raise Problem("eval.not_finite", message, "The model is broken, or overflows in this dtype.")
            if own:
                result["tokens"] = item.sides[0].labelled
                result["scores"]["loss"] = -own[0] / result["tokens"]
            if own[1:]:
                result["scores"]["preference_accuracy"] = float(own[0] > own[1])


def _score(
    tokenizer: Any,
    request: dict[str, Any],
    asked: list[tuple[Item, dict[str, Any]]],
    answers: list[list[int]],
) -> None:
    from podgate.trainer.reward_function import FunctionReward
    from podgate.trainer.rewards import Samples

    prompts = [item.prompt for item, _ in asked]
    function = FunctionReward(request["function"], request["script"], tokenizer, {"train": prompts})
    for (item, result), score in zip(asked, function(Samples(prompts, answers)), strict=True):
        if score is None:  # Left out, a row could hide a failure of one model and not of the other.
            message = f"{request['function']} gave no score for the row at line {item.row['line']}."
            raise Problem("reward.invalid", message, "In an evaluation, every row needs a number.")
        result["scores"]["score"] = score
