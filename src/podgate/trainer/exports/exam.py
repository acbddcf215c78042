"""A quantized export on the sealed set, marked as an evaluation marks the trained model."""

from typing import Any

from podgate.agent.messages import EvaluationRequest, MarkedRow, MeasuredSubject
from podgate.trainer.encoding import Prompt, read_rows
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.exports import Export, Refused, Runtime
from podgate.trainer.scoring import marking, measuring
from podgate.trainer.scoring.marking import SealedRow


def of_original(job: Export, model: Any) -> MeasuredSubject:
    request, items = _sealed(job)
    return measuring.measure_one(job.request["subject"]["name"], model, job.tokenizer, items, request)


def of_export(job: Export, runtime: Runtime) -> MeasuredSubject:
    """Only its answers are marked: a chat API gives no loss on a row's own."""
    request, items = _sealed(job)
    results = [MarkedRow(line=item.row["line"], scores={}) for item in items]
    refused: dict[int, Refused] = {}

    def answer(prompt: Prompt, limit: int) -> list[int]:
        job.progress.beat()
        try:
            said = runtime.answer(prompt, limit)
        except Refused as reason:
            refused[prompt.row["line"]] = reason
            return job.stops[:1]
        ids: list[int] = job.tokenizer(said.text, add_special_tokens=False)["input_ids"]
        return ids + job.stops[:1] if said.stopped or not ids else ids

    def answerer(prompts: list[Prompt], limits: list[int], stops: list[int]) -> list[list[int]]:
        return list(map(answer, prompts, limits))

    asked = [pair for pair in zip(items, results, strict=True) if pair[0].is_asked]
    latency = measuring.ask(answerer, job.stops, job.tokenizer, asked, request) if asked else None
    if refused:
        line, reason = next(iter(refused.items()))
        message = f"{runtime.name} refused {len(refused)} of the sealed rows, first line {line}: {reason}"
        job.warn("export.refused", message, "They are marked as empty answers.")
    if altered := [item.row["line"] for item, _ in asked if _is_altered(runtime, item.prompt, refused)]:
        message = f"{runtime.name} rewrites the tools of {len(altered)} of the sealed rows, first line {altered[0]}."
        job.warn("export.tool_order", message, "Its score there shows that as well as the quantization.")
    return MeasuredSubject(name=job.request["name"], rows=results, latency=latency)


def _is_altered(runtime: Runtime, prompt: Prompt, refused: dict[int, Refused]) -> bool:
    """The proof has only the run's own tools, and the sealed rows may have others."""
    is_doubtful = prompt.row.get("tools") and prompt.row["line"] not in refused
    return bool(is_doubtful and runtime.tokens(prompt) != prompt.input_ids)


def _sealed(job: Export) -> tuple[EvaluationRequest, list[SealedRow]]:
    request = job.request["exam"]
    assert request
    rows = list(read_rows(request["data"]))
    return request, marking.items_of(Encoder(job.tokenizer), rows, has_function=bool(request["function"]))
