"""The tiny model has a token for each byte. Before an answer come 21, and after it one end token."""

import pytest

from podgate.trainer.encoding import IGNORED
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.splits import Splitter
from podgate.trainer.models import base_model
from podgate.trainer.scoring.generation import greedy
from support.data import turns

FITS, CUT, NO_ANSWER_LEFT = turns("hi", "ok"), turns("hi", "abcdefghijklm"), turns("hi" * 20, "ok")


@pytest.fixture
def splitter(bench):
    encoder = Encoder(base_model.load_tokenizer("tiny", bench.model))
    return lambda too_long, form=Encoder.example, most=30: Splitter(encoder, form, most, too_long)


def read(bench, splitter, *rows, name="train"):
    return splitter.read(name, bench.data(rows, name)["path"])


def trained(splitter, example):
    return splitter.encoder.tokenizer.decode([label for label in example.labels if label != IGNORED])


def test_a_refusal_has_one_fix_for_all_splits(bench, splitter):
    refusing = splitter("refuse")
    splits = {
        "train": read(bench, refusing, FITS, CUT),
        "dev": read(bench, refusing, NO_ANSWER_LEFT, name="dev"),
    }
    (problem,) = refusing.problems(splits, 2048)
    assert "1 train row (line 2) and 1 dev row (line 1)" in problem.message
    assert all(way in problem.fix for way in ("too_long: drop", "too_long: truncate", "max_length: 62"))
    assert (
        list(
            splitter("refuse", most=62).problems(
                {"dev": read(bench, splitter("refuse", most=62), NO_ANSWER_LEFT)}, 99
            )
        )
        == []
    )
    assert "max_length" not in next(refusing.problems(splits, 61)).fix


def test_a_cut_answer_has_no_end_token(bench, splitter):
    cutting = splitter("truncate")
    split = read(
        bench, cutting, FITS, CUT, NO_ANSWER_LEFT, turns("hi", "123456789"), turns("hi", "a", "b", "c")
    )
    assert [trained(cutting, item) for item in split.items] == [
        "ok<|im_end|>",
        "abcdefghi",
        "123456789",
        "a<|im_end|>",
    ]
    assert [len(item.input_ids) for item in split.items] == [24, 30, 30, 23]
    assert (split.lines, split.cut, split.dropped) == ([1, 2, 4, 5], [2, 4, 5], [3])


def test_a_pair_is_dropped_if_the_cut_leaves_its_sides_alike(bench, splitter):
    rows = [
        {"prompt_messages": FITS[:1], "chosen": turns("", chosen)[1:], "rejected": turns("", "x" * 20)[1:]}
        for chosen in ("ok", "x" * 19)
    ]
    cutting = splitter("truncate", Encoder.pair)
    (pair,) = read(bench, cutting, *rows).items
    assert [trained(cutting, side) for side in pair.sequences] == ["ok<|im_end|>", "x" * 9]
    assert read(bench, splitter("truncate", Encoder.ranked), *rows).dropped == [1, 2]


@pytest.mark.parametrize(
    ("form", "cut", "dropped"),
    [(Encoder.labelled, [1], [2]), (Encoder.scored, [], [1, 2]), (Encoder.prompt, [], [2])],
)
def test_a_prompt_and_a_rewarded_answer_are_never_cut(bench, splitter, form, cut, dropped):
    rows = [{"messages": chat, "reward": 1} for chat in (CUT, NO_ANSWER_LEFT)]
    split = read(bench, splitter("truncate", form), *rows)
    assert (split.cut, split.dropped) == (cut, dropped)


def test_a_document_is_never_dropped(bench, splitter):
    split = read(bench, splitter("drop", Encoder.document), {"text": "x" * 70})
    assert (split.dropped, split.in_pieces) == ([], {1: 3})


def test_a_split_may_not_be_left_empty(bench, splitter):
    dropping = splitter("drop")
    (problem,) = dropping.problems({"dev": read(bench, dropping, CUT)}, 2048)
    assert ("leaves no dev row" in problem.message, "max_length: 35" in problem.fix) == (True, True)


def test_dropping_trains_as_if_the_rows_were_not_there(bench):
    rows, train = [turns("hi", str(n)) for n in range(4)], {"max_length": 30, "max_steps": 2}
    by_hand = bench.train("a", train=train, data={"train": bench.data(rows, "short")})
    data = {"train": bench.data([CUT, *rows, NO_ANSWER_LEFT])}
    dropped = bench.train("b", train=train, data=data, recipe={"data": {"too_long": "drop"}})
    assert (dropped["train_examples"], dropped["losses"]) == (4, by_hand["losses"])


def test_a_prompt_that_fills_the_context_shortens_no_other_answer(bench):
    model = base_model.load_weights(bench.model, "float32", "cpu")
    model.config.max_position_embeddings = 20
    answers = greedy(model, [[5] * 18, [6, 7]], [8, 8], [model.config.vocab_size - 1])
    assert list(map(len, answers)) == [2, 8]


@pytest.mark.parametrize("method", ["sft", "dpo", "kto"])
def test_cut_rows_are_trained(bench, method):
    def as_row(n):
        chat, other = turns("hi", f"{n}" * 20), turns("", "x" * 20)[1:]
        pair = {"prompt_messages": chat[:1], "chosen": chat[1:], "rejected": other}
        return pair if method == "dpo" else {"messages": chat, "reward": n % 2}

    recipe, data = {"method": method, "data": {"too_long": "truncate"}}, bench.data(map(as_row, range(4)))
    summary = bench.train(train={"max_length": 30, "max_steps": 1}, data={"train": data}, recipe=recipe)
    assert (summary["train_examples"], summary["train_loss"] > 0) == (4, True)
