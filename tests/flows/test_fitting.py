"""A rehearsal that runs out of memory. A hook in the pod's venv stands in for a small GPU."""

from pathlib import Path

import pytest

from podgate.recipes.recipe import Recipe
from podgate.training import fitting
from support.runs import read

SMALL_GPU = """
import sys

if {"rehearse", "train"} & set(sys.orig_argv):
    import torch

    def check(module, inputs):
        if not torch.is_grad_enabled():  # Such a pass keeps no activations.
            return
        if any(hasattr(part, "lm_head") and not part.is_activation_checkpointing for part in module.modules()):
            raise torch.OutOfMemoryError("CUDA out of memory.")

    torch.nn.modules.module.register_module_forward_pre_hook(check)
"""


def recipe(**keys):
    return Recipe(name="a", base_model="b", data={"train": "c"}, **keys)


def test_the_micro_batch_is_lowered_first_and_always_divides_the_step():
    tried, micro, steps = {}, 12, []
    while tried := fitting.smaller(recipe(train={"batch_size": 24}, resources={"gpus": 2}), tried, micro):
        micro = tried["micro_batch_size"]
        steps.append((micro, tried.get("gradient_checkpointing", False)))
    assert steps == [(6, False), (3, False), (1, False), (1, True)]


def test_if_nothing_fits_only_what_would_help_is_named():
    fix = fitting.nothing_fits(recipe(), "pod", has_loaded=True).fix
    assert all(words in fix for words in ("4-bit", "max_length under 1024", "more GPUs"))
    fix = fitting.nothing_fits(recipe(quantization="4bit"), "pod", has_loaded=False).fix
    assert "4-bit" not in fix
    assert "max_length" not in fix


@pytest.mark.slow
def test_the_plan_shows_what_was_chosen_and_the_run_uses_it(direct, ssh_pod, model):
    pod = ssh_pod("small-gpu")
    (packages,) = pod.venv.glob("lib/*/site-packages")
    (packages / "small_gpu.py").write_text(SMALL_GPU)
    (packages / "small_gpu.pth").write_text("import small_gpu\n")
    direct.configure({pod.name: pod.entry()}).recipe(model, train={"max_steps": 2, "batch_size": 2})

    done = direct("train", "recipe.yaml", "--confirm-experiment")

    assert "micro-batches of 1 and gradient checkpointing" in " ".join(done.err.split())
    assert "recipe.fitted" in done.codes
    assert read(Path(done["dir"], "run_manifest.json"))["fitted"] == {
        "micro_batch_size": 1,
        "gradient_checkpointing": True,
    }
    assert read(Path(done["dir"], "training_summary.json"))["micro_batch_size"] == 1

    (packages / "small_gpu.py").write_text(SMALL_GPU.replace("not part.is_activation_checkpointing", "True"))
    refused = direct("train", "recipe.yaml", "--dry-run", "--set", "train.batch_size=1", expect=1)
    assert "also with micro-batches of 1 and gradient checkpointing" in refused.errors["train.out_of_memory"]
