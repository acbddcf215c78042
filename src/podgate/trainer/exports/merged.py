"""A folder that transformers loads, with no adapter beside it."""

import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from podgate.agent.files import read_json, write_json
from podgate.trainer import output
from podgate.trainer.encoding import Prompt
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.template import Unencodable, dated
from podgate.trainer.exports import Export, Heard, Refused, Runtime
from podgate.trainer.models import base_model, merging

# Not the base's repetition penalty: the model was neither trained nor evaluated with one.
KEPT_SETTINGS = ("bos_token_id", "pad_token_id", "do_sample", "temperature", "top_k", "top_p")
HALF = ("bfloat16", "float16")


def merge(job: Export, tokens: list[int]) -> Path:
    """With an adapter, in float32. Every format starts from this folder."""
    subject, folder = job.request["subject"], job.work / "merged"
    if adapter := subject["adapter"]:
        checked = tokens[-merging.CHECKED_TOKENS :]
        merging.merge_into(job.source, Path(adapter), folder, checked, subject["quantized"])
    else:
        base_model.load_weights(job.source, "auto", "cpu").save_pretrained(folder)
    _finish(job, folder)
    return folder


def settings(job: Export) -> dict[str, Any]:
    own = read_json(str(job.source / "generation_config.json")) or {}
    return {**{key: own[key] for key in KEPT_SETTINGS if own.get(key) is not None}, "eos_token_id": job.stops}


def write(job: Export, merged: Path) -> Iterator[Path]:
    own = _dtype_of(job.source)
    if own in HALF and own != _dtype_of(merged):
        narrow = job.work / own
        base_model.load_weights(merged, own, "cpu").save_pretrained(narrow)
        _finish(job, narrow)
        yield narrow
        output.remove(narrow)
        message = (
            f"In {own}, the base's dtype, the merged model answered otherwise, so it is stored in float32."
        )
        job.warn("export.widened", message, "Load it in float32, which takes twice the memory.")
    yield merged


@contextlib.contextmanager
def serve(job: Export, folder: Path) -> Iterator[Runtime]:
    # Computing as the trained model did, unless that would round away what the file was widened for.
    is_widened = _dtype_of(folder) != _dtype_of(job.source)
    model = base_model.load_weights(folder, "float32" if is_widened else job.dtype, job.request["device"])
    runtime = Transformers(job, model.eval(), base_model.load_tokenizer(job.request["name"], folder))
    del model
    try:
        yield runtime
    finally:
        del runtime.model


class Transformers:
    name = f"transformers {transformers.__version__}"

    def __init__(self, job: Export, model: Any, tokenizer: Any) -> None:
        self._job, self.model, self._encoder = job, model, Encoder(tokenizer)

    def tokens(self, prompt: Prompt) -> list[int]:
        try:
            return self._encoder.prompt(prompt.row).input_ids
        except Unencodable as reason:
            raise Refused(str(reason)) from reason

    def answer(self, prompt: Prompt, limit: int) -> Heard:
        """By the folder's own generation_config, which is what stops it for a user."""
        given = torch.tensor([self.tokens(prompt)], device=self.model.device)
        whole = self.model.generate(
            input_ids=given, attention_mask=torch.ones_like(given), max_new_tokens=limit, do_sample=False
        )
        ids, own = whole[0, given.shape[1] :].tolist(), self.model.generation_config.eos_token_id
        stopped = ids[-1] in (own if isinstance(own, list) else [own])
        return Heard(self._job.text_of(prompt, ids[: len(ids) - stopped]), stopped)


def _finish(job: Export, folder: Path) -> None:
    """A template that prints today's date keeps the one that it was trained with."""
    tokenizer, text = copy.copy(job.tokenizer), job.tokenizer.chat_template
    tokenizer.chat_template = (
        dated(text) if isinstance(text, str) else {name: dated(text[name]) for name in text}
    )
    tokenizer.save_pretrained(folder)
    write_json(str(folder / "generation_config.json"), settings(job))


def _dtype_of(folder: Path) -> str:
    config = read_json(str(folder / "config.json")) or {}
    return str(config.get("dtype") or config.get("torch_dtype") or "float32")
