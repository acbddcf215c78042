import pytest

from podgate.trainer import base_model
from podgate.trainer.answers import score
from podgate.trainer.encoding import Question
from podgate.trainer.evaluate import _answers


def evaluate(bench, trained, data):
    request = {"base_model": bench.pin(), "device": "cpu", "dtype": "float32"}
    return bench.ask("evaluate", adapter=trained, data=data["path"], **request)


@pytest.mark.parametrize("changes", [{}, {"adapter": None}], ids=["adapter", "full model"])
def test_training_turns_noise_into_right_decisions(bench, changes):
    summary = bench.train(train={"max_steps": 60, "batch_size": 8}, **changes)
    assert evaluate(bench, summary["adapter_dir"], bench.data()) == {
        "rows": 8,
        "base": {"correct": 0, "valid_json": 0},
        "adapter": {"correct": 8, "valid_json": 8},
    }


def test_answers_in_a_batch_are_those_given_alone(bench):
    model = base_model.load_weights(bench.model, "float32", "cpu")
    tokenizer = base_model.load_tokenizer("tiny", bench.model)
    prompts = [tokenizer(f"A shared start, {text}").input_ids for text in ("a", "then a longer end", "bb")]
    questions = [Question(prompt, [tokenizer.eos_token_id]) for prompt in prompts]
    alone = [_answers(model, tokenizer, [question])[0] for question in questions]
    assert len(set(alone)) == 3
    assert _answers(model, tokenizer, questions) == alone


def test_a_row_without_a_decision_is_refused(bench):
    data = bench.data([[{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]])
    assert "line 1 expects no decision" in evaluate(bench, bench.model, data)


@pytest.mark.parametrize(
    ("answer", "correct", "valid"),
    [
        ('{"decision": "call", "arguments": {"a": 1}}', 1, 1),
        ('Sure {of course}:\n```json\n{"decision": "call"}\n```', 1, 1),
        ('{"city": "Oslo"} so {"decision": "call"}', 1, 1),
        ('{"decision": "clarify"} or {"decision": "call"}', 0, 1),
        ('{"decision": "call"', 0, 0),
        ("call", 0, 0),
    ],
)
def test_scoring(answer, correct, valid):
    assert score([answer], ["call"]) == {"correct": correct, "valid_json": valid}
