"""The trainer on the oldest torch that it supports, which is also what a pod with an older driver gets."""

import json
import subprocess

import pytest

from podgate.fleet.managed import trainer_venv
from podgate.trainer.libraries import SUPPORTED
from podgate.training.probe import trainer_bundle
from support.fleet import stock_entry, stock_pod
from support.reinforcing import rewarded
from support.workspace import script

pytestmark = pytest.mark.slow
ASKED = [{"role": "user", "content": "go"}]
YES, NO = ([{"role": "assistant", "content": word}] for word in ("yes", "not at all"))
PAIR = {"messages": ASKED + YES, "prompt_messages": ASKED, "chosen": YES, "rejected": NO}


def test_every_method_trains_as_on_the_pinned_torch(bench, workspace, tmp_path):
    runs = {
        "sft": {"recipe": {"merge": True}},
        "dpo": {"recipe": {"method": "dpo"}, "data": {"train": bench.data([PAIR] * 4, "pairs")}},
        "ppo": rewarded(bench, "ppo"),
        "grpo": rewarded(bench, "grpo"),
    }
    bundle = tmp_path / "trainer.zip"
    bundle.write_bytes(trainer_bundle().content)
    with stock_pod(tmp_path, "older") as pod:
        script(pod.bin / "nvidia-smi", "echo 570.86.10")
        with workspace.configure({pod.name: {**stock_entry(pod), "gpus": 1}}).lab() as lab:
            venv, record = trainer_venv(lab, lab.fleet.pod(pod.name))
        assert record["packages"]["torch"].startswith(f"{SUPPORTED['torch'][0]}.")

        def losses(name, **changes):
            run = bench.plan(
                f"old-{name}", train={"max_steps": 3}, launch={"python": venv}, libraries={}, **changes
            )
            subprocess.run([f"{venv}/bin/python", "-I", bundle, "train", run], check=True)
            return json.loads((run / "training_summary.json").read_text())["losses"]

        pinned = {
            name: bench.train(name, train={"max_steps": 3}, **changes)["losses"]
            for name, changes in runs.items()
        }
        for name, changes in runs.items():
            assert losses(name, **changes) == pytest.approx(pinned[name], abs=1e-3), name
        sharded = losses("fsdp", processes=2, recipe={"resources": {"strategy": "fsdp"}})
        assert sharded == pytest.approx(pinned["sft"], abs=1e-3)
