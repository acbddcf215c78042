"""Count the right decisions of the base model and of the trained one, by greedy generation."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from podgate.trainer import base_model, devices
from podgate.trainer.answers import decision_in, score
from podgate.trainer.attempt import verified_result
from podgate.trainer.encoding import Encoder, Question, read_rows, unencodable
from podgate.trainer.problems import Problem
from podgate.trainer.turns import Unencodable

BATCH_TOKENS = 8192
# Beyond the longest expected answer: room for a few words or a code fence around the JSON.
SPARE_TOKENS = 16


def evaluate(request: dict[str, Any]) -> dict[str, Any]:
    device, dtype, trained = request["device"], request["dtype"], Path(request["adapter"])
    if not trained.is_dir():
        raise Problem("model.unknown", f"There is no folder {trained}.", "Name a finished run's output.")
    devices.claim(device)
    earlier = request.get("model")
    folder = verified_result(earlier, "model") if earlier else base_model.fetch(request["base_model"])
    tokenizer = base_model.load_tokenizer(request["base_model"]["name"], folder)
    questions, expected = _exam(tokenizer, request["data"])

    model = base_model.load_weights(folder, dtype, device)
    before = score(_answers(model, tokenizer, questions), expected)
    if (trained / "adapter_config.json").is_file():
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, trained, torch_device=device)
    else:
        del model  # Two whole models may not fit.
        model = base_model.load_weights(trained, dtype, device)
    after = score(_answers(model, tokenizer, questions), expected)
    return {"rows": len(questions), "base": before, "adapter": after}


def _exam(tokenizer: Any, path: str) -> tuple[list[Question], list[Any]]:
    encoder = Encoder(tokenizer)
    questions, expected = [], []
    for row in read_rows(path):
        try:
            question = encoder.question(row)
        except Unencodable as reason:
            raise unencodable("eval", [row["line"]], str(reason)) from reason
        decision = decision_in(tokenizer.decode(question.answer)) or row.get("decision")
        if decision is None:
            raise Problem(
                "data.no_decision",
                f"The eval row at line {row['line']} expects no decision.",
                'Make its answer a JSON object with a "decision".',
            )
        questions.append(question)
        expected.append(decision)
    if not questions:
        raise Problem("data.empty", f"{path} has no rows.", "Give the recipe some eval data.")
    return questions, expected


def _answers(model: Any, tokenizer: Any, questions: list[Question]) -> list[str]:
    import torch

    from podgate.trainer.prefix import shared_start

    stops = sorted({tokenizer.eos_token_id, *(question.answer[-1] for question in questions)} - {None})
    limit = max(len(question.answer) for question in questions) + SPARE_TOKENS
    size = max(1, BATCH_TOKENS // (max(len(question.prompt) for question in questions) + limit))
    answers: list[str] = []
    for first in range(0, len(questions), size):
        prompts = [question.prompt for question in questions[first : first + size]]
        width = max(map(len, prompts))
        with torch.no_grad():
            shared, cache = shared_start(model, prompts, limit=min(map(len, prompts)) - 1)
        # Padding goes after the shared start, so that every prompt still ends in the last column.
        tokens = [row[:shared] + [stops[0]] * (width - len(row)) + row[shared:] for row in prompts]
        mask = [[1] * shared + [0] * (width - len(row)) + [1] * (len(row) - shared) for row in prompts]
        generated = model.generate(
            input_ids=torch.tensor(tokens, device=model.device),
            attention_mask=torch.tensor(mask, device=model.device),
            cache=cache,
            use_cache=True,
            max_new_tokens=limit,
            do_sample=False,
            repetition_penalty=1.0,  # A model's own generation_config.json may set one.
            eos_token_id=stops,
            pad_token_id=stops[0],
        )
        answers += tokenizer.batch_decode(generated[:, width:], skip_special_tokens=True)
    return answers
