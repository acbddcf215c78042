"""podgate's trainer beside stock TRL, on the same rows. Run: python benchmarks/training.py [CASE...]

The model is random, so no network is needed: Qwen2.5-1.5B's shape in bfloat16 on a GPU, and SmolLM2-135M's in float32
on a CPU. Every side trains the same LoRA adapter without dropout or gradient checkpointing, in a process of its own.
"""

import argparse
import importlib.util
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    UNSLOTH_DISABLE_STATISTICS="1",
)
if "--one=unsloth" in sys.argv:
    import unsloth  # It patches the others, and so comes first.

import torch
from datasets import Dataset
from transformers import AutoConfig, AutoModelForCausalLM, PrinterCallback, TrainerCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from podgate.trainer import devices, upstream
from podgate.trainer.encoding import IGNORED, Example, Pair
from podgate.trainer.methods import Loaded, method_of, settings
from podgate.trainer.models import weights
from podgate.trainer.prefix_sharing import choice

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import tiny_model

DEVICE, DTYPE = ("cuda", "bfloat16") if torch.cuda.is_available() else ("cpu", "float32")
KEYS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {"cuda": ("qwen2", (151936, 1536, 8960, 28, 12, 2)), "cpu": ("llama", (49152, 576, 1536, 30, 9, 3))}
# Steps that are not timed, and steps that are. On a CPU, the first also pays for each page that it touches first.
WARM, TIMED = (6, 12) if DEVICE == "cuda" else (int("--cold" not in sys.argv), 1)
# The rows of a step, and the targets on a GPU and on a CPU.
CASES = {
    "shared": (64, 8, 8),
    "grouped": (16, 4, 10),
    "dpo": (4, 2, 3),
    "alpaca": (16, 1.5, 1.4),
    "chats": (2, 1.5, 1.4),
}
SIDES = {
    "one-by-one": {"per_device_train_batch_size": 1},
    "padded": {},
    "padding-free": {"padding_free": True},
    "liger": {"padding_free": True, "use_liger_kernel": True},
    "unsloth": {},
}


def rows_of(case: str, count: int, lengths: Path | None) -> list:
    draw = random.Random(0)

    def tokens(length: float) -> list[int]:
        return [draw.randrange(3, 49152) for _ in range(max(1, int(length)))]

    def answered(prompt: list[int], length: float) -> Example:
        answer = tokens(length)
        return Example(prompt + answer, [IGNORED] * len(prompt) + answer)

    def chat() -> Example:
        turns = [
            answered(tokens(draw.randint(20, 120)), draw.randint(100, 300)) for _ in range(draw.randint(3, 6))
        ]
        return Example(
            *([token for turn in turns for token in vars(turn)[part]] for part in ("input_ids", "labels"))
        )

    systems = [tokens(600) for _ in range(4)]
    if case in ("shared", "grouped"):
        return [answered(systems[row % 4] + tokens(20), 20) for row in range(count)]
    if case == "dpo":
        return [Pair(answered(prompt, 32), answered(prompt, 32)) for prompt in map(tokens, [256] * count)]
    if case == "chats":
        return [chat() for _ in range(count)]
    drawn = [(draw.lognormvariate(3.8, 0.2), min(560, draw.lognormvariate(4.6, 1.2))) for _ in range(count)]
    given = json.loads(lengths.read_text()) * count if lengths else drawn
    return [answered(tokens(prompt), answer) for prompt, answer in given[:count]]


def load(case: str, folder: Path, lengths: Path | None) -> Loaded:
    """What a run with the default settings loads."""
    batch, steps = CASES[case][0], WARM + TIMED
    train = {"batch_size": batch, "micro_batch_size": None, "epochs": 1, "max_steps": steps, "settings": {}}
    train |= {"learning_rate": 1e-4, "lr_scheduler": "constant", "warmup_steps": 0, "weight_decay": 0.0}
    train |= {"gradient_checkpointing": False, "share_prefixes": True, "group_by_prefix": case == "grouped"}
    adapter = {
        "rank": 16,
        "alpha": 32,
        "dropout": 0.0,
        "bias": "none",
        "rslora": False,
        "target_modules": None,
    }
    recipe = {"method": "dpo" if case == "dpo" else "sft", "seed": 0, "train": train, "adapter": adapter}
    recipe |= {"quantization": "none", "reward": None, "report_to": [], "resources": {"strategy": "ddp"}}
    manifest = {"run": "benchmark", "recipe": recipe, "device": DEVICE, "dtype": DTYPE}
    manifest |= {"optimizer": "adamw", "processes": 1, "nodes": 1, "sharing": None}
    items = {
        "train": rows_of(case, batch * (4 * math.ceil(steps / 4) if case == "grouped" else steps), lengths)
    }
    arguments = settings.training_arguments(manifest, folder, settings.tokens_a_row(recipe, items))

    def model():
        return weights.load(manifest, arguments, {"name": str(folder), "revision": None}, folder, None, None)

    return Loaded(manifest, model(), model, tiny_model.tokenizer(), items, arguments)


class EncodedDPOTrainer(upstream.EncodedPairs, DPOTrainer):
    """Takes the rows as token ids, so that all sides train on the same ones."""


def stock(loaded: Loaded, side: str, folder: Path):
    arguments, model = {**loaded.arguments, **SIDES[side], "max_length": None}, loaded.model
    batch, items = loaded.recipe["train"]["batch_size"], loaded.items["train"]
    arguments["gradient_accumulation_steps"] = batch // arguments["per_device_train_batch_size"]
    if side == "unsloth":
        model.cpu()
        base, _ = unsloth.FastLanguageModel.from_pretrained(str(folder), 4096, load_in_4bit=False)
        model = unsloth.FastLanguageModel.get_peft_model(
            base, r=16, lora_alpha=32, use_gradient_checkpointing=False
        )
    common = {"model": model, "processing_class": loaded.tokenizer}
    if loaded.recipe["method"] == "sft":
        config = SFTConfig(**arguments, dataset_kwargs={"skip_prepare_dataset": True})
        return SFTTrainer(args=config, train_dataset=Dataset.from_list(list(map(vars, items))), **common)
    sides = [(pair.chosen.input_ids, pair.rejected.input_ids) for pair in items]
    rows = [
        {"prompt_ids": one[:256], "chosen_ids": one[256:], "rejected_ids": other[256:]}
        for one, other in sides
    ]
    trainer = EncodedDPOTrainer(args=DPOConfig(**arguments), train_dataset=Dataset.from_list(rows), **common)
    if "ref" in model.peft_config:
        model.delete_adapter("ref")  # As when TRL makes the adapter itself, which is faster.
    return trainer


class Clock(TrainerCallback):
    """On a CPU it counts the process's own time, which other work on the machine disturbs less."""

    def __init__(self) -> None:
        self.marks: list[float] = []

    def on_epoch_begin(self, *_, **__) -> None:
        self.marks = self.marks or [self._now()]

    def on_step_end(self, *_, **__) -> None:
        self.marks.append(self._now())

    def _now(self) -> float:
        return time.process_time() if DEVICE == "cpu" else torch.cuda.synchronize() or time.perf_counter()


def measure(side: str, case: str, folder: Path, lengths: Path | None) -> dict:
    loaded, clock = load(case, folder, lengths), Clock()
    if DEVICE == "cuda" and side == "podgate":  # As in a run that is long enough for it.
        choice.FLEX_SECONDS = choice.COMPILE_SECONDS = 0
    is_ours = side.startswith("podgate")
    trainer = method_of(loaded.recipe).build_trainer(loaded, []) if is_ours else stock(loaded, side, folder)
    if is_ours and DEVICE == "cuda":  # As its rehearsal would.
        trainer.model_wrapped, trainer.current_gradient_accumulation_steps = trainer.model, 1
        trainer.take_largest_pass()
        trainer.model.zero_grad()
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(clock)
    trainer.train()
    return {
        "seconds": statistics.median(
            b - a for a, b in zip(clock.marks[WARM:], clock.marks[WARM + 1 :], strict=False)
        ),
        "bytes": devices.peak_memory_bytes(DEVICE),
        "loss": trainer.state.log_history[0]["loss"],
        "how": trainer.record["sharing"]["reason"] if is_ours else "",
    }


def compare(case: str, sides: list[str], folder: Path) -> None:
    found, own = {}, [word for word in sys.argv[1:] if word.startswith("--")]
    for side in sides:
        argv = [sys.executable, __file__, case, *own, f"--one={side}", f"--folder={folder}"]
        done = subprocess.run(argv, capture_output=True, text=True)
        if done.returncode:
            print(f"{case}, {side}: failed: {done.stderr.strip().splitlines()[-1]}", flush=True)
            continue
        found[side] = one = json.loads(done.stdout.splitlines()[-1])
        told = f"{one['seconds']:.3f} s a step, {one['bytes'] / 1e9:.2f} GB, first loss {one['loss']:.6f}"
        print(f"{case}, {side}: {told} {one['how']}", flush=True)
    ours, others = (
        found.get("podgate"),
        {side: one for side, one in found.items() if side in SIDES.keys() - {"unsloth"}},
    )
    if ours and others:
        side, best = min(others.items(), key=lambda one: one[1]["seconds"])
        ratio, target = (
            math.floor(100 * best["seconds"] / ours["seconds"]) / 100,
            CASES[case][1 + (DEVICE == "cpu")],
        )
        print(
            f"{case}: {ratio}x as fast as {side}, in {ours['bytes'] / best['bytes']:.0%} of its memory (target: {target}x)"
        )


def main() -> None:
    needs = {"liger": "liger_kernel", "unsloth": "unsloth"}
    on_a_gpu = [
        side for side in SIDES if importlib.util.find_spec(needs.get(side, "trl")) and side != "one-by-one"
    ]
    usual = ["podgate", "podgate-uncompiled", *on_a_gpu] if DEVICE == "cuda" else ["podgate", "one-by-one"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--sides", default=",".join(usual), help=f"podgate, {', '.join(SIDES)}")
    parser.add_argument(
        "--lengths", type=Path, help="for alpaca, a JSON list of real rows' [prompt, answer] lengths"
    )
    parser.add_argument("--cold", action="store_true", help="on a CPU, time the first step, in half the time")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    if given.one:
        return print(json.dumps(measure(given.one, given.cases[0], given.folder, given.lengths)))
    with tempfile.TemporaryDirectory() as folder:
        kind, sizes = SHAPES[DEVICE]
        torch.manual_seed(0)
        config = AutoConfig.for_model(
            kind,
            **dict(zip(KEYS, sizes, strict=True)),
            tie_word_embeddings=True,
            max_position_embeddings=8192,
        )
        AutoModelForCausalLM.from_config(config, dtype=DTYPE).save_pretrained(folder)
        tiny_model.tokenizer().save_pretrained(folder)
        for case in given.cases:
            compare(case, given.sides.split(","), Path(folder))
    return None


if __name__ == "__main__":
    main()
