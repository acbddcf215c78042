"""Merge a trained adapter into its base, and check that the result answers the same."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from peft import PeftModel

from podgate.trainer import output
from podgate.trainer.distributed import ranks
from podgate.trainer.encoding import chat
from podgate.trainer.methods import Loaded, makes_scores
from podgate.trainer.models import base_model
from podgate.trainer.problems import Problem

CHECKED_TOKENS = 64
TOLERANCE = 1e-3  # Of the largest logit.


def merge(loaded: Loaded, base_folder: Path, adapter: Path) -> Path:
    tokens = loaded.items["train"][0].sequences[0].input_ids[-CHECKED_TOKENS:]
    work = (base_folder, adapter, adapter.with_name("model"), tokens, loaded.recipe["quantization"] == "4bit")
    if makes_scores(loaded.recipe):
        folder = merge_into(*work, score_padding=loaded.tokenizer.pad_token_id)
    elif ranks.strategy_of(loaded.manifest) in ranks.SHARDED:  # Here, a model would be loaded in shards.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            folder = fresh.submit(merge_into, *work).result()
    else:
        folder = merge_into(*work)
    chat.save(loaded.tokenizer, folder, base_folder)
    return folder


def merge_into(
    base_folder: Path,
    adapter: Path,
    folder: Path,
    row: list[int],
    quantized: bool,
    score_padding: int | None = None,
) -> Path:
    """On the CPU and in float32: half precision would round much of a small adapter away.

    `score_padding` is for a reward model: the padding token, by which it found the token to score in training.
    """
    read = functools.partial(base_model.load_weights, scores=score_padding is not None)
    model = read(base_folder, "float32", "cpu", quantized=quantized)
    if score_padding is not None:
        model.config.get_text_config().pad_token_id = score_padding
    if quantized:  # The adapter was trained against the rounded weights.
        model = model.dequantize()
    attached = PeftModel.from_pretrained(model, adapter, torch_device="cpu").eval()
    tokens = torch.tensor([row])
    with torch.no_grad():
        before = attached(input_ids=tokens).logits
        output.fresh(folder)
        attached.merge_and_unload(safe_merge=True).save_pretrained(folder)
        del attached, model
        after = read(folder, "float32", "cpu")(input_ids=tokens).logits
    if not (gap := float((after - before).abs().max())) <= TOLERANCE * float(before.abs().max()):
        output.remove(folder)
        raise Problem(
            "merge.differs",
            f"The merged model's logits differ from the adapter's by {gap:.3g}. The adapter is kept in {adapter}.",
            "Set `merge: false`, or leave tied layers such as lm_head out of adapter.target_modules.",
        )
    return folder
