"""Stock TRL beside podgate's trainer, on the same rows. Run: python benchmarks/training.py [ALPACA.json]

Both train the same LoRA adapter in float32, without dropout or gradient checkpointing. Stock TRL first tries
its micro-batch settings on a few rows, which also warms the process up, and then runs with the fastest.
"""

import argparse
import json
import math
import os
import random
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

import torch
from datasets import Dataset
from transformers import PrinterCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from podgate.agent.messages import Settings
from podgate.trainer import upstream
from podgate.trainer.encoding import IGNORED
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.methods import Loaded, method_of, settings
from podgate.trainer.models import base_model, model_files, weights

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = "the pod run data file train model plan gate check find send list open call tool name time user rule"
TRIAL_ROWS = 2
draw = random.Random(0)


@dataclass
class Case:
    method: str
    items: list[Any]
    batch_size: int
    target: float


@dataclass
class Timing:
    wall: float
    cpu: float
    losses: list[float]

    def __str__(self) -> str:
        return f"{self.wall:.2f} s, {self.cpu:.2f} CPU s, losses {', '.join(f'{x:.6f}' for x in self.losses)}"


class EncodedDPOTrainer(upstream.EncodedPairs, DPOTrainer):
    """Takes the rows as token ids, so that both sides train on the same ones."""


def turn(role: str, tokens: int) -> dict[str, str]:
    """Each of the words is one token."""
    return {"role": role, "content": " ".join(draw.choices(WORDS.split(), k=tokens))}


def shared_prompts(encoder: Encoder) -> Case:
    systems = [turn("system", 595) for _ in range(4)]  # The template adds five tokens.
    chats = [[systems[row % 4], turn("user", 14), turn("assistant", 19)] for row in range(16)]
    return Case("sft", [encoder.example({"messages": chat}) for chat in chats], 16, 4.0)


def preferences(encoder: Encoder) -> Case:
    """Prompts of 256 tokens, of which only the template's first three are common, and answers of 32."""
    rows = [
        {
            "prompt_messages": [turn("system", 120), turn("user", 122)],
            "chosen": [turn("assistant", 31)],
            "rejected": [turn("assistant", 31)],
        }
        for _ in range(8)
    ]
    return Case("dpo", list(map(encoder.pair, rows)), 4, 1.6)


def alpaca(encoder: Encoder, path: Path) -> Case:
    chats = [
        [
            {"role": "user", "content": f"{row['instruction']}\n{row['input']}".strip()},
            {"role": "assistant", "content": row["output"]},
        ]
        for row in json.loads(path.read_text())[:16]
    ]
    return Case("sft", [encoder.example({"messages": chat}) for chat in chats], 8, 0.97)


def load(method: str, items: list[Any], batch_size: int, output: Path) -> Loaded:
    """What a run with the default settings loads."""
    train = {"batch_size": batch_size, "micro_batch_size": None, "epochs": 1, "max_steps": None}
    train |= {"learning_rate": 1e-4, "lr_scheduler": "constant", "warmup_steps": 0, "weight_decay": 0.0}
    train |= {"gradient_checkpointing": False, "share_prefixes": True, "settings": {}}
    adapter = {
        "rank": 16,
        "alpha": 32,
        "dropout": 0.0,
        "bias": "none",
        "rslora": False,
        "target_modules": None,
    }
    recipe = {"method": method, "seed": 0, "train": train, "adapter": adapter, "quantization": "none"}
    recipe |= {"reward": None, "report_to": [], "resources": {"strategy": "ddp"}}
    manifest = {"run": "benchmark", "recipe": recipe, "device": "cpu", "dtype": "float32"}
    manifest |= {"optimizer": "adamw", "processes": 1, "nodes": 1, "sharing": None}
    pin, _ = model_files.pin(MODEL, None)
    folder = model_files.fetch(pin)
    arguments = settings.training_arguments(manifest, output, settings.tokens_a_row(recipe, {"train": items}))

    def model() -> Any:
        return weights.load(manifest, arguments, pin, folder, None, None)

    tokenizer = base_model.load_tokenizer(MODEL, folder)
    return Loaded(manifest, model(), model, tokenizer, {"train": items}, arguments)


def stock(loaded: Loaded, options: Settings) -> Any:
    accumulated = loaded.recipe["train"]["batch_size"] // options["per_device_train_batch_size"]
    arguments = {
        **loaded.arguments,
        **options,
        "gradient_accumulation_steps": accumulated,
        "max_length": None,
    }
    items, common = loaded.items["train"], {"model": loaded.model, "processing_class": loaded.tokenizer}
    if loaded.recipe["method"] == "sft":
        config = SFTConfig(**arguments, dataset_kwargs={"skip_prepare_dataset": True})
        return SFTTrainer(args=config, train_dataset=Dataset.from_list(list(map(vars, items))), **common)
    rows = []
    for pair in items:
        start = next(at for at, label in enumerate(pair.chosen.labels) if label != IGNORED)
        chosen, rejected = pair.chosen.input_ids, pair.rejected.input_ids
        rows.append(
            {"prompt_ids": chosen[:start], "chosen_ids": chosen[start:], "rejected_ids": rejected[start:]}
        )
    trainer = EncodedDPOTrainer(args=DPOConfig(**arguments), train_dataset=Dataset.from_list(rows), **common)
    loaded.model.delete_adapter("ref")  # As when TRL makes the adapter itself, which is faster.
    return trainer


def timed(trainer: Any) -> Timing:
    trainer.remove_callback(PrinterCallback)
    wall, cpu = time.perf_counter(), time.process_time()
    trainer.train()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Timing(wall, cpu, [line["loss"] for line in trainer.state.log_history if "loss" in line])


def fastest_options(case: Case, output: Path) -> Settings:
    tried: list[Settings] = [{"per_device_train_batch_size": size} for size in (TRIAL_ROWS, 1)]
    if case.method == "sft":
        tried.append({"per_device_train_batch_size": TRIAL_ROWS, "padding_free": True})
    seconds = []
    for options in tried:
        seconds.append(
            timed(stock(load(case.method, case.items[:TRIAL_ROWS], TRIAL_ROWS, output), options)).cpu
        )
        print(f"  {TRIAL_ROWS} rows with {options}: {seconds[-1]:.2f} CPU s", flush=True)
    return tried[seconds.index(min(seconds))]


def compare(case: Case, output: Path, *, with_stock: bool) -> None:
    options = fastest_options(case, output) if with_stock else {}
    loaded = load(case.method, case.items, case.batch_size, output)
    trainer = method_of(loaded.recipe).build_trainer(loaded, [])
    ours = timed(trainer)
    print(f"  podgate: {ours} ({trainer.record['sharing']['reason']})", flush=True)
    if with_stock:
        theirs = timed(stock(load(case.method, case.items, case.batch_size, output), options))
        wall, cpu = (math.floor(100 * x) / 100 for x in (theirs.wall / ours.wall, theirs.cpu / ours.cpu))
        print(f"  stock:   {theirs} ({options})")
        print(
            f"  {wall:.2f}x by the clock and {cpu:.2f}x in CPU time; the target is {case.target}x", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("alpaca", nargs="?", type=Path, help="a JSON list of instruction, input and output")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--case", choices=["shared", "dpo", "alpaca"], help="run only this one")
    parser.add_argument("--no-stock", action="store_true", help="time only podgate")
    parser.add_argument("--no-onednn", action="store_true", help="multiply matrices as stock TRL does")
    given = parser.parse_args()
    if given.case == "alpaca" and not given.alpaca:
        parser.error("the alpaca case needs its file")
    torch.set_num_threads(given.threads)
    torch.backends.mkldnn.enabled = not given.no_onednn
    encoder = Encoder(base_model.load_tokenizer(MODEL, model_files.pin(MODEL, None)[1]))
    cases = {"shared": shared_prompts(encoder), "dpo": preferences(encoder)}
    if given.alpaca:
        cases["alpaca"] = alpaca(encoder, given.alpaca)
    for name in [given.case] if given.case else cases:
        sides = [side for item in cases[name].items for side in item.sequences]
        tokens = sum(len(side.input_ids) for side in sides)
        labelled = sum(label != IGNORED for side in sides for label in side.labels)
        print(
            f"{name}: {len(sides)} sequences, {tokens} tokens, {labelled} labelled, {given.threads} threads"
        )
        with tempfile.TemporaryDirectory() as output:
            compare(cases[name], Path(output), with_stock=not given.no_stock)


if __name__ == "__main__":
    main()
