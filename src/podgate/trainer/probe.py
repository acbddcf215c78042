"""The check before the gate: can this environment train this model on this data? Loads no weights."""

from __future__ import annotations

import importlib
import importlib.metadata
import platform
import sys
from typing import Any

from podgate.trainer import base_model
from podgate.trainer.encoding import IGNORED, Encoder, Example, longest
from podgate.trainer.problems import Problem, one_line

LIBRARIES = ("torch", "transformers", "trl", "peft", "accelerate")
# Importing the others as well would double the probe's time.
IMPORTED = ("torch", "transformers")
INSTALL = "Install torch, transformers, trl, peft and accelerate in that venv (podgate's `train` extra)."


def probe(request: dict[str, Any]) -> dict[str, Any]:
    libraries = {name: _version(name) for name in LIBRARIES}
    result: dict[str, Any] = {
        "python": {"executable": sys.executable, "prefix": sys.prefix, "version": platform.python_version()},
        "libraries": libraries,
        "cuda": None,
        "model": None,
        "tokens": None,
        "sample": None,
    }
    problems = []
    try:
        _require_libraries(libraries)
        result["cuda"] = _cuda()
        result["model"], folder = base_model.pin(request["base_model"], request.get("revision"))
        encoder = Encoder(base_model.load_tokenizer(request["base_model"], folder))
        result["tokens"] = {}
        for split, path in request["data"].items():
            examples, found = encoder.split(split, path, request["max_length"])
            result["tokens"][split] = _counts(examples)
            result["sample"] = result["sample"] or encoder.sample(path)
            problems += found
    except Problem as problem:
        problems.append(problem)
    return {"problems": [problem.as_json() for problem in problems], **result}


def _version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None


def _require_libraries(versions: dict[str, str | None]) -> None:
    if absent := [name for name, version in versions.items() if version is None]:
        raise Problem("lib.missing", f"{sys.prefix} lacks {', '.join(absent)}.", INSTALL)
    for name in IMPORTED:
        try:
            importlib.import_module(name)
        except Exception as error:
            message = f"{name} does not import in {sys.prefix} ({one_line(error)})."
            raise Problem("lib.missing", message, INSTALL) from error


def _cuda() -> dict[str, int | bool]:
    import torch

    if not torch.cuda.is_available():
        return {"devices": 0, "bf16": False}
    return {
        "devices": torch.cuda.device_count(),
        "bf16": torch.cuda.is_bf16_supported(including_emulation=False),
    }


def _counts(examples: list[Example]) -> dict[str, int]:
    return {
        "total": sum(len(example.input_ids) for example in examples),
        "trained": sum(label != IGNORED for example in examples for label in example.labels),
        "longest": longest(examples),
    }
