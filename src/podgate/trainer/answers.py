"""Read the JSON in a model's answer, wherever in prose or a code fence it stands."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any


def objects_in(text: str) -> Iterator[dict[str, Any]]:
    decoder = json.JSONDecoder()
    at = 0
    while (at := text.find("{", at)) >= 0:
        try:
            value, at = decoder.raw_decode(text, at)
        except ValueError:
            at += 1
        else:
            yield value


def decision_in(text: str) -> Any:
    """Only the first decision counts, so that listing them all earns nothing."""
    return next((found["decision"] for found in objects_in(text) if "decision" in found), None)


def score(answers: list[str], expected: list[Any]) -> dict[str, int]:
    return {
        "correct": sum(decision_in(text) == wanted for text, wanted in zip(answers, expected, strict=True)),
        "valid_json": sum(next(objects_in(text), None) is not None for text in answers),
    }
