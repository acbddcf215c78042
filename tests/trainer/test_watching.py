"""What the watchdog needs of every method."""

import itertools

import pytest
import torch
from transformers import LlamaModel

from podgate.agent import seals
from podgate.trainer.progress import Progress
from podgate.trainer.recorder import Recorder
from support.reinforcing import rewarded


def says(role, content):
    return [{"role": role, "content": content}]


@pytest.fixture(params=["sft", "dpo", "ppo", "logged ppo", "grpo"])
def method(request, bench):
    """Arguments of `bench.train`."""
    asked, yes, no = says("user", "go"), says("assistant", "yes"), says("assistant", "no")
    if request.param in ("ppo", "grpo"):
        return rewarded(bench, request.param)
    rows = {
        "sft": [asked + yes],
        "dpo": [{"prompt_messages": asked, "chosen": yes, "rejected": no}],
        "logged ppo": [{"messages": asked + yes, "reward": 1}, {"messages": asked + no, "reward": 0}],
    }[request.param]
    return {"recipe": {"method": request.param.split()[-1]}, "data": {"train": bench.data(rows * 8)}}


def test_weights_that_blow_up_end_the_run_and_the_last_checkpoint_stays(bench, method, monkeypatch):
    usual = Recorder.on_step_begin

    def spoil(recorder, args, state, control, model, **more):
        usual(recorder, args, state, control)
        for weight in model.parameters():
            if weight.requires_grad and state.global_step == 2:
                weight.data.fill_(torch.inf)

    monkeypatch.setattr(Recorder, "on_step_begin", spoil)
    failed = bench.refusal(train={"max_steps": 4, "save_steps": 1, "max_new_tokens": 3}, **method)

    assert failed["code"] == "train.diverged", failed["error"]
    newest, passed_over = seals.newest_whole(str(bench.folder / "run/checkpoints"), "f1")
    assert (newest.rpartition("/")[2], passed_over) == ("checkpoint-2", [])


def test_a_long_step_does_not_look_like_a_stall(bench, method, monkeypatch):
    events, forward = [], LlamaModel.forward
    monkeypatch.setattr(Progress, "beat", lambda _: events.append("beat"))
    monkeypatch.setattr(LlamaModel, "forward", lambda *a, **k: events.append("pass") or forward(*a, **k))

    train = {"max_steps": 1, "batch_size": 8, "micro_batch_size": 1, "share_prefixes": False}

    bench.train(train=train, **method)

    silences = [len(list(run)) for event, run in itertools.groupby(events) if event == "pass"]
    assert sum(silences) >= 8
    assert max(silences) <= 4
