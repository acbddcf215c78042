"""Put the sealed rows to several models, and measure each answer. The controller does the statistics."""

import functools
import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from peft import PeftModel

from podgate.agent.messages import EvaluationReport, EvaluationRequest, MarkedRow, MeasuredSubject, Subject
from podgate.trainer import devices
from podgate.trainer.attempt import verified_result
from podgate.trainer.encoding import Prompt, chat, in_parts, longest, read_rows
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.models import base_model, model_files
from podgate.trainer.prefix_sharing.sharing import log_probabilities
from podgate.trainer.problems import Problem
from podgate.trainer.progress import Progress
from podgate.trainer.scoring import Samples, marking
from podgate.trainer.scoring.generation import greedy
from podgate.trainer.scoring.marking import SealedRow
from podgate.trainer.scoring.reward_function import FunctionReward

# Beyond the longest expected answer: room for a few words or a code fence around the JSON.
SPARE_TOKENS = 16
# For an answer that is cut off after it has begun to reason, unless max_new_tokens allows more.
REASONING_TOKENS = 4096
TIMED_ROWS = 3
SCORED_AT_ONCE = 64
KEPT_CHARACTERS = 400
# From prompts, their limits and the stop tokens, to answers as `greedy` gives them.
Answerer = Callable[[list[Prompt], list[int], list[int]], list[list[int]]]


def measure(request: EvaluationRequest, progress: Progress) -> EvaluationReport:
    dtype, rows = devices.usual_dtype(request["device"]), list(read_rows(request["data"]))
    progress.note(max_steps=len(request["subjects"]))
    report = EvaluationReport(format=1, scorer=marking.SCORER, dtype=dtype, subjects={})
    for number, (role, subject) in enumerate(request["subjects"].items()):
        progress.enter(status="loading_model", step=number)
        model, tokenizer = load(subject, dtype, request["device"], progress)
        progress.enter(status="evaluating")
        items = marking.items_of(Encoder(tokenizer), rows, has_function=bool(request["function"]))
        with model.get_input_embeddings().register_forward_hook(lambda *_: progress.beat()):
            report["subjects"][role] = measure_one(subject["name"], model, tokenizer, items, request)
        del model  # Two may not fit.
        gc.collect()
    return report


def measure_one(
    name: str, model: Any, tokenizer: Any, items: list[SealedRow], request: EvaluationRequest
) -> MeasuredSubject:
    """max_length has no say here: a sealed row is measured whole, or if the model cannot read it, not at all."""
    context = base_model.context_of(model.config)
    read = [item for item in items if longest([item.prompt, *item.sides]) <= context]
    if not read:
        message = f"Every sealed row is longer than the {context} tokens that {name} reads."
        raise Problem("eval.no_measure", message, "Seal shorter rows, or name a model with a longer context.")
    results = [one for part in in_parts(read, SCORED_AT_ONCE) for one in _likelihoods(model, part)]
    asked = [pair for pair in zip(read, results, strict=True) if pair[0].is_asked]
    answerer, stops = functools.partial(_greedy, model), model.generation_config.eos_token_id
    latency = ask(answerer, stops, tokenizer, asked, request) if asked else None
    marked = {result["line"]: result for result in results}
    lines = [item.row["line"] for item in items]
    rows = [marked.get(line) or MarkedRow(line=line, scores={}, too_long=True) for line in lines]
    return MeasuredSubject(name=name, rows=rows, latency=latency)


def weights_of(subject: Subject, progress: Progress) -> Path:
    if subject["model"]:
        return verified_result(subject["model"], "model")
    pin = subject["base_model"]
    assert pin
    is_pinned = pin["revision"] or pin["digest"]
    return model_files.fetch(pin if is_pinned else model_files.pin(pin["name"], None)[0], progress)


def load(subject: Subject, dtype: str, device: str, progress: Progress) -> tuple[Any, Any]:
    folder = weights_of(subject, progress)
    progress.note(status="loading_model")
    model = base_model.load_weights(folder, dtype, device, quantized=subject["quantized"])
    if subject["adapter"]:
        adapter = verified_result(subject["adapter"], "adapter")
        model = PeftModel.from_pretrained(model, adapter, torch_device=device)
    return model.eval(), chat.load_tokenizer(subject["name"], folder, subject.get("chat"))[0]


def _likelihoods(model: Any, items: list[SealedRow]) -> Iterator[MarkedRow]:
    sums = iter(log_probabilities(model, [side for item in items for side in item.sides]))
    for item in items:
        result, own = MarkedRow(line=item.row["line"], scores={}), [next(sums) for _ in item.sides]
        if not all(map(math.isfinite, own)):
            message = f"The model's loss on the row at line {item.row['line']} is not finite."
            raise Problem("eval.not_finite", message, "The model is broken, or overflows in this dtype.")
        if own:
            result["tokens"] = item.sides[0].labelled
            result["scores"]["loss"] = -own[0] / result["tokens"]
        if own[1:]:
            result["scores"]["preference_accuracy"] = float(own[0] > own[1])
        yield result


def _greedy(model: Any, prompts: list[Prompt], limits: list[int], stops: list[int]) -> list[list[int]]:
    return greedy(model, [prompt.input_ids for prompt in prompts], limits, stops)


def ask(
    answerer: Answerer,
    own_stops: Any,
    tokenizer: Any,
    asked: list[tuple[SealedRow, MarkedRow]],
    request: EvaluationRequest,
) -> float:
    """Adds the marks of the model's answers to the results. Returns the seconds that one answer takes."""
    items = [item for item, _ in asked]
    prompts = [item.prompt for item in items]
    ends = (item.answer[-1] for item in items if item.answer)
    stops = sorted({*chat.stop_tokens(tokenizer, own_stops), *ends})
    limits = [max(len(item.answer) + SPARE_TOKENS, request["max_new_tokens"]) for item in items]
    if request["function"] or any(item.decision for item in items):
        # A wrong answer may be as long as any right one, and must not be cut into a malformed one.
        limits = [max(limits)] * len(limits)
    answers, seconds = answerer(prompts, limits, stops), []
    unfinished = [
        row
        for row, (item, ids) in enumerate(zip(items, answers, strict=True))
        if ids[-1] not in stops and item.reader.reasons(item.prompt, ids)
    ]
    for row in unfinished:
        limits[row] = max(limits[row], REASONING_TOKENS)
    longer = answerer([prompts[row] for row in unfinished], [limits[row] for row in unfinished], stops)
    for row, ids in zip(unfinished, longer, strict=True):
        answers[row] = ids
    for (item, result), ids in zip(asked, answers, strict=True):
        marked = marking.mark(item, ids, tokenizer, cut=ids[-1] not in stops)
        result.update({**marked, "scores": {**result["scores"], **marked["scores"]}})
        result["answer"] = result["answer"][:KEPT_CHARACTERS]
    for row in range(0, len(asked), math.ceil(len(asked) / TIMED_ROWS)):
        began = time.monotonic()
        answerer(prompts[row : row + 1], limits[row : row + 1], stops)
        seconds.append(time.monotonic() - began)
    if name := request["function"]:
        assert request["script"]
        samples = Samples([item.prompt for item in items], answers)
        function = FunctionReward(name, request["script"], tokenizer, {"train": samples.prompts})
        for (item, result), score in zip(asked, function(samples), strict=True):
            if score is None:  # Left out, a row could hide a failure of one model and not of the other.
                message = f"{name} gave no score for the row at line {item.row['line']}."
                raise Problem("reward.invalid", message, "In an evaluation, every row needs a number.")
            result["scores"]["score"] = score
    return statistics.median(seconds)
