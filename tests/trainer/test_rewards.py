import io
import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification

from podgate.data.scanning import Scanner, scan_file
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.problems import Problem
from podgate.trainer.scoring import Samples, answers, reward_model
from podgate.trainer.scoring.reward_builtin import ToolCallReward
from podgate.trainer.scoring.reward_function import FunctionReward
from support import tiny_model
from support.reinforcing import only_problem, probe, rewarded, script, weights

CALL = {"decision": "call", "tool": "send", "arguments": {"to": "ann", "count": 1, "note": None}}
CLARIFY = {"decision": "clarify", "reason_code": "ambiguous_target"}
SEND = {"name": "send", "arguments": {"to": "ann"}}
WAIT = {"name": "wait", "arguments": {}}
BUILTIN = {"method": "ppo", "reward": {"builtin": "tool_call"}}
ASKED = [{"role": "user", "content": "hi"}]
RECORDING = """
import json, pathlib

def reward(trainer_state, log_metric, log_extra, **given):
    log_metric("mine", 1.0)
    log_extra("mine", given["prompts"])
    pathlib.Path(__file__).with_name("given.json").write_text(json.dumps({**given, "step": trainer_state.global_step}))
    return list(range(len(given["prompts"])))
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_model.tokenizer()


@pytest.fixture
def judge(bench):
    return tiny_model.judge(bench.model, bench.folder / "judge")


def says(content="", *calls):
    text = content if isinstance(content, str) else json.dumps(content)
    return {"role": "assistant", "content": text, "tool_calls": list(calls)}


def samples_of(tokenizer, texts, row=None):
    prompt = Encoder(tokenizer).prompt({"line": 7, **(row or {"prompt": ASKED})})
    ids = [tokenizer(text, add_special_tokens=False)["input_ids"] for text in texts]
    return Samples([prompt] * len(texts), ids)


def called(folder, tokenizer, source):
    samples = samples_of(tokenizer, ["a", "bb"])
    return FunctionReward("scoring.py:reward", script(folder, source), tokenizer, {"train": samples.prompts})(
        samples
    )


@pytest.mark.parametrize(
    ("expected", "text", "grade"),
    [
        (says(CALL), f"Sure:\n```json\n{json.dumps(CALL)}\n```", 1),
        (says(CALL), json.dumps(CALL | {"arguments": {"count": 1.0, "to": "ann"}}), 1),
        (says(CALL), json.dumps(CALL | {"arguments": {"count": True, "to": "ann"}}), 0.8),
        (says(CALL), json.dumps(CALL | {"arguments": {"count": 1, "to": "ann", "a": 1, "b": 2}}), 0.8),
        (says(CALL), json.dumps(CALL | {"arguments": [1]}), 0.6),
        (says(CALL), json.dumps(CALL | {"tool": "other"}), 0.4),
        (says(CALL), json.dumps(CLARIFY), 0.1),
        (says(CALL), json.dumps(CALL)[:-1], 0),
        (says(CALL), '{"decision": ["call", "clarify"]}', 0),
        (says(CALL), json.dumps(CALL) + json.dumps(CLARIFY), 0.5),
        (says(CALL), json.dumps(CLARIFY) + json.dumps(CALL), 0.05),
        (says(CALL), f"<think>{json.dumps(CLARIFY)}</think>{json.dumps(CALL)}", 1),
        (says(CLARIFY), json.dumps(CLARIFY), 1),
        (says(CLARIFY), '{"decision": "clarify"}', 0.4),
        (says({"decision": "no_tool"}), "no tool", 0),
        (says("", SEND), f"<tool_call>\n{json.dumps(SEND)}\n</tool_call>", 1),
        (says("", SEND), '<|python_tag|>{"name": "send", "parameters": {"to": "ann"}}', 1),
        (says("", SEND), '[TOOL_CALLS]send[ARGS]{"to": "ann"}', 1),
        (says("", {"function": SEND | {"arguments": '{"to": "ann"}'}}), '<function=send>{"to": "ann"}', 1),
        (says("", SEND), json.dumps(CALL | {"arguments": {"to": "ann"}}), 0.5),
        (says("", SEND, WAIT), json.dumps([WAIT, SEND]), 1),
        (says("", SEND, WAIT), json.dumps([SEND]), 0.5),
        (says("", SEND, WAIT), json.dumps([SEND, SEND]), 0.7),
        (says("Hello."), "Hi.", 1),
        (says("Hello."), json.dumps(SEND), 0),
        (says("Hello."), " ", 0),
    ],
)
def test_grades(expected, text, grade):
    assert answers.grade(answers.from_text(text), answers.from_message(expected)) == grade


def test_calls_are_the_same_in_any_order_but_not_in_any_number():
    send, wait, other = (
        answers.from_message(says("", call)) for call in (SEND, WAIT, SEND | {"arguments": {}})
    )

    assert answers.same_calls([wait, send], [send, wait])
    for made in ([send], [send, send], [other, wait], [send, wait, wait]):
        assert not answers.same_calls(made, [send, wait])


def test_the_builtin_reads_calls_as_the_template_writes_them(tokenizer):
    texts = ['<call>send{"to": "ann"}</call><|im_end|>', '<call>send{"to": "bob"}</call>', "<|im_end|>"]
    samples = samples_of(tokenizer, texts, {"messages": [*ASKED, says("", SEND)]})

    assert ToolCallReward(tokenizer, {"train": samples.prompts})(samples) == [1, 0.6, 0]


def test_the_builtin_scores_a_model_that_has_learned_the_answer(bench):
    data = {"train": bench.data([[*ASKED, says({"decision": "no_tool"})]] * 2)}
    taught = bench.train("sft", None, {"max_steps": 30, "batch_size": 2}, data)["adapter_dir"]
    train = {"max_steps": 1, "max_new_tokens": 30, "settings": {"temperature": 0.1}}

    summary = bench.train(train=train, data=data, launch={"model": taught}, recipe=BUILTIN)

    assert summary["metrics"]["reward"] == [1]


def test_the_builtin_needs_answers_that_it_can_read(bench):
    assert probe(bench, recipe=BUILTIN)["problems"] == []
    assert "1 train rows have no answer" in only_problem(probe(bench, [{"prompt": ASKED}], recipe=BUILTIN))
    assert "no train row's answer" in only_problem(probe(bench, [[*ASKED, says("Hello.")]], recipe=BUILTIN))
    tiny_model.tokenizer(tiny_model.TEMPLATE.replace("<call>", "run ")).save_pretrained(bench.own_model())
    assert "reward.unreadable" in only_problem(probe(bench, [[*ASKED, says("", SEND)]], recipe=BUILTIN))


@pytest.mark.parametrize("prompt", ["hi", ASKED], ids=["standard", "conversational"])
@pytest.mark.parametrize("method", ["ppo", "grpo"])
def test_a_function_gets_what_trl_gives_for_the_users_file(bench, tokenizer, method, prompt):
    file, stored = bench.folder / "own.jsonl", io.BytesIO()
    file.write_text(json.dumps({"prompt": prompt, "solution": "4"}) + "\n" + json.dumps({"prompt": prompt}))
    scan_file(file, Scanner("own"), stored)
    data = {"train": bench.data([json.loads(line) for line in stored.getvalue().splitlines()])}

    bench.train(train={"batch_size": 2}, data=data, **rewarded(bench, method, RECORDING))

    given = json.loads((bench.folder / "lab" / "given.json").read_text())
    texts = tokenizer.batch_decode(given.pop("completion_ids"), skip_special_tokens=True)
    assert len(texts) == {"ppo": 2, "grpo": 16}[method]
    assert set(given.pop("solution")) == {"4", None}
    completions = texts if prompt == "hi" else [[{"role": "assistant", "content": text}] for text in texts]
    assert given == {"prompts": [prompt] * len(texts), "completions": completions, "step": 0}


def test_how_a_prompt_was_written_leaves_the_digest_alone(tmp_path):
    for name, prompt in (("plain", "hi"), ("chat", ASKED)):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"prompt": prompt}))

    assert len({scan_file(file, Scanner("own"), io.BytesIO()).digest for file in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize(
    "source",
    [
        "async def reward(completion_ids, **kwargs): return [len(ids) for ids in completion_ids]",
        "import numpy\ndef reward(prompts): return [numpy.True_, numpy.float32(2)]",
        "import torch\ndef reward(**kwargs): return torch.tensor([1, 2])",
        "class Scorer:\n def __call__(self, completions, **kwargs): yield from (1, 2)\nreward = Scorer()",
        "import functools\nreward = functools.partial(lambda top, prompts: [1, top], top=2)",
        "from scoring_neighbour import reward",
        "from .scoring_neighbour import reward",
    ],
)
def test_kinds_of_function(tmp_path, tokenizer, source):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "scoring_neighbour.py").write_text("def reward(prompts): return (1, 2)")

    assert called(tmp_path, tokenizer, source) == [1, 2]
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("return [1]", "1 rewards for 2 completions"),
        ("return [1, float('nan')]", "nan for an answer to the row at line 7"),
        ("return [1, float('inf')]", "returned inf"),
        ("return [1, '2']", "returned '2'"),
        ("return [[1], [2]]", r"returned \[1\]"),
        ("return {0: 1, 1: 2}", "not a list"),
        ("return 1.0", "not a list"),
        ("pass", "None, which is not a list"),
        ("return 1 / 0", "raised ZeroDivisionError"),
        ("raise SystemExit(0)", "raised SystemExit"),
    ],
)
def test_bad_results_are_problems(tmp_path, tokenizer, body, told):
    with pytest.raises(Problem, match=told):
        called(tmp_path, tokenizer, f"def reward(**kwargs): {body}")


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("import not_installed_anywhere", "reward.import"),
        ("def reward(:", "reward.import"),
        ("def other(**kwargs): pass", "reward.unknown"),
        ("class reward: pass", "reward.unknown"),
        ("def reward(completions, solution, **kwargs): pass", "reward.signature"),
        ("def reward(completions, /): pass", "reward.signature"),
    ],
)
def test_the_probe_refuses_a_function_that_cannot_be_called(bench, source, code):
    assert only_problem(probe(bench, **rewarded(bench, "ppo", source))).startswith(code)


def test_a_changed_file_is_not_run(bench):
    planned = rewarded(bench, "ppo")
    script(bench.folder, "raise RuntimeError")

    assert bench.refusal(**planned)["code"] == "reward.changed"


def test_a_changed_import_is_not_run(bench):
    (bench.folder / "grading.py").write_text("def reward(prompts): return [1] * len(prompts)")
    planned = rewarded(bench, "ppo", "from grading import reward")
    (bench.folder / "grading.py").write_text("def reward(prompts): return [2] * len(prompts)")

    assert "grading.py has changed" in bench.refusal(**planned)["error"]


@pytest.mark.parametrize("method", ["ppo", "grpo"])
def test_none_leaves_a_sample_out_and_nothing_but_none_fails(bench, method):
    train = {"max_steps": 1, "batch_size": 4, "max_new_tokens": 1}
    some = "def reward(prompts): return [None, 3] * (len(prompts) // 2)"
    summary = bench.train("some", train=train, **rewarded(bench, method, some))

    assert summary["metrics"]["reward"] == [3]
    # The scored samples are all alike. Had the others counted as 0, the adapter would have moved.
    assert not any(
        weight.any() for name, weight in weights(summary["adapter_dir"]).items() if "lora_B" in name
    )
    nothing = "def reward(prompts): return [None] * len(prompts)"
    assert bench.refusal(train=train, **rewarded(bench, method, nothing))["code"] == "reward.unscored"


def test_a_reward_model_reads_the_chat_in_its_own_template(bench, tokenizer, judge):
    manifest = {"reward_model": reward_model.pin(str(judge)), "dtype": "float32", "device": "cpu"}

    scores = reward_model.ModelReward(manifest, tokenizer, 2)(
        samples_of(tokenizer, ["a<|im_end|>", "longer"])
    )

    model = AutoModelForSequenceClassification.from_pretrained(judge)
    alone = [tokenizer(text, add_special_tokens=False)["input_ids"] for text in ("[hi][a]", "[hi][longer]")]
    assert scores == pytest.approx([model(torch.tensor([ids])).logits.item() for ids in alone], abs=1e-5)


@pytest.mark.parametrize("method", ["ppo", "grpo"])
def test_the_probe_pins_a_reward_model_that_then_trains(bench, judge, method):
    recipe = {"method": method, "reward": {"model": str(judge)}}
    pinned = probe(bench, reward_model=judge, recipe=recipe)["reward_model"]

    summary = bench.train(train={"max_steps": 1, "batch_size": 2}, recipe=recipe, reward_model=pinned)

    assert summary["metrics"]["reward"][0] != 0
    assert all(weight.any() for weight in weights(summary["adapter_dir"]).values())


def test_a_model_without_a_trained_score_head_is_refused(bench, judge):
    recipe = {"method": "ppo", "reward": {"model": "judge"}}
    assert "no trained score head" in only_problem(probe(bench, reward_model=bench.model, recipe=recipe))

    headless = shutil.copytree(judge, bench.folder / "headless")
    kept = {
        name: weight for name, weight in load_file(judge / "model.safetensors").items() if "score" not in name
    }
    save_file(kept, headless / "model.safetensors")
    refusal = bench.refusal(recipe=recipe, reward_model=reward_model.pin(str(headless)))
    assert "no weights for score.weight" in refusal["error"]
