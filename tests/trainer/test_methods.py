"""The contract that every method in the table must keep, with a reward and without, as far as recipes allow."""

import itertools

import pydantic
import pytest
import torch
from transformers import LlamaModel

from podgate.agent import messages, run_folder, seals
from podgate.recipes import recipe as recipes
from podgate.trainer.methods import METHODS
from podgate.trainer.progress import Progress
from podgate.trainer.recorder import Recorder
from support.reinforcing import largest_difference, only_problem, probe, rewarded, weights
from support.schemas import assert_is


def recipe_of(method, reward):
    """As the controller sends it, or None if it would refuse it."""
    named = {"name": "a", "base_model": "m", "data": {"train": "t"}, "method": method}
    try:
        return recipes.Recipe(**named, reward="a.py:f" if reward else None).model_dump(mode="json")
    except pydantic.ValidationError:
        return None


def row(number):
    """It has what each form needs."""
    asked = [{"role": "user", "content": f"go {number}"}]
    own, other = ([{"role": "assistant", "content": text}] for text in ("yes" + "!" * number, "no"))
    sides = {"prompt_messages": asked, "chosen": own, "rejected": other}
    return {"messages": asked + own, "reward": number % 2, "text": f"go {number}", **sides}


ROWS = [row(number) for number in range(8)]
CASES = [(name, reward) for name in METHODS for reward in (False, True) if recipe_of(name, reward)]


@pytest.fixture(params=CASES, ids=lambda case: case[0] + " on samples" * case[1])
def method(request, bench):
    """Arguments of `bench.train`."""
    name, has_reward = request.param
    own = rewarded(bench, name) if has_reward else {"recipe": {"method": name}}
    return {**own, "data": {"train": bench.data(ROWS), "dev": bench.data(ROWS[:2], "dev")}}


def test_recipes_can_name_the_methods_of_the_table_and_no_others():
    named = set(recipes.Recipe.model_json_schema()["properties"]["method"]["enum"])
    assert named - {"command"} == set(METHODS) == {name for name, _ in CASES}
    for case in CASES:
        assert_is(messages.Recipe, recipe_of(*case), more_keys=True)


def test_the_probe_takes_its_rows_and_knows_its_settings(bench, method):
    del method["data"]
    report = probe(bench, ROWS, {"settings": {"max_grad_norm": 0.5}}, **method)
    assert (report["problems"], report["sample"]["line"]) == ([], 1)
    misspelt = probe(bench, ROWS, {"settings": {"max_grad_nrom": 0.5}}, **method)
    assert only_problem(misspelt).endswith("Did you mean `max_grad_norm`?")


def test_a_rehearsal_foretells_the_run_which_resumes_to_the_same_weights(bench, method):
    train = {"epochs": 1, "batch_size": 3, "save_steps": 1, "save_total_limit": 9, "max_new_tokens": 2}
    foretold = bench.train("trial", train=train, command="rehearse", **method)["rehearsal"]
    assert not list((bench.folder / "trial").rglob("*.safetensors"))

    whole = bench.train(train=train, **method)
    assert whole["seal"] == seals.whole(whole["adapter_dir"])
    assert foretold["steps"] == len(whole["losses"]) == len(whole["dev_losses"]) == 3
    pace = run_folder.progress(str(bench.folder / "run"))
    assert (pace["tokens_a_second"] > 0, pace["seconds_left"]) == (True, 0)
    trained = weights(bench.folder / "run/checkpoints/checkpoint-3")
    assert foretold["trainable_parameters"] == sum(weight.numel() for weight in trained.values())
    assert all(weight.any() for weight in trained.values())

    launch = {"resume": bench.folder / "run/checkpoints/checkpoint-1"}
    resumed = bench.train("resumed", train=train, launch=launch, **method)
    for key in ("losses", "dev_losses", "metrics", "best_step"):
        assert resumed[key] == whole[key]
    last = (bench.folder / name / "checkpoints/checkpoint-3" for name in ("run", "resumed"))
    assert largest_difference(*last) == 0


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

    del method["data"]["dev"]
    train = {"max_steps": 1, "batch_size": 8, "micro_batch_size": 1, "share_prefixes": False}

    bench.train(train=train, **method)

    silences = [len(list(run)) for event, run in itertools.groupby(events) if event == "pass"]
    assert sum(silences) >= 8
    assert max(silences) <= 4
