"""From a file to the tokens: each text of a row arrives, or a finding names its key."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podgate.data import checking, shapes
from podgate.data.settings import DataChecks
from podgate.trainer.encoding import IGNORED
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.template import Unencodable
from support import tiny_model
from support.data import jsonl, turns
from support.seeded import seeded

TEXT = "TEXT"
KEYS = "system input context output response answer question reasoning cot thinking hint passage text value completion"
MORE = st.dictionaries(st.sampled_from(KEYS.split()), st.just(TEXT), max_size=2)
PARTS = st.lists(
    st.sampled_from(["text", "thinking"]).map(lambda kind: {"type": kind, kind: TEXT}), max_size=2
)
CALL = st.builds(
    lambda key, more: {"name": "f", key: {"a": TEXT}, **more},
    st.sampled_from(["arguments", "parameters"]),
    MORE,
)


def message(role, **optional):
    content = st.just(TEXT) | PARTS.map(lambda parts: [*parts, {"type": "text", "text": TEXT}])
    own = st.fixed_dictionaries({"role": st.just(role), "content": content}, optional=optional)
    return st.builds(lambda more, own: more | own, st.just({}) | MORE, own)


CHATS = st.tuples(message("user"), message("assistant", tool_calls=st.lists(CALL, max_size=1)))
SHAPES = st.sampled_from(
    [
        {"instruction": TEXT, "output": TEXT},
        {"instruction": TEXT, "response": TEXT, "history": [[TEXT, TEXT]]},
        {"prompt": TEXT, "completion": TEXT},
        {"conversations": [{"from": "human", "value": TEXT}, {"from": "gpt", "value": TEXT}]},
    ]
) | CHATS.map(lambda chat: {"messages": list(chat)})


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_model.tokenizer(tiny_model.TEMPLATE)


@seeded(200)
@given(SHAPES, MORE)
def test_no_text_vanishes_without_a_finding(tokenizer, tmp_path_factory, shape, more):
    first, *pieces = json.dumps(more | shape).split(TEXT)
    marks = [f"mark{number:02}x" for number in range(len(pieces))]
    line = first + "".join(itertools.chain(*zip(marks, pieces, strict=True)))
    if checking.check({"train": jsonl(tmp_path_factory.getbasetemp() / "row", line)}, DataChecks()).findings:
        return
    try:
        tokens = Encoder(tokenizer).example(json.loads(shapes.parse(line).stored())).input_ids
    except Unencodable:
        return
    assert [mark for mark in marks if mark not in tokenizer.decode(tokens)] == []


@pytest.mark.parametrize(
    "mark", [{"weight": 0}, {"train": False}, {"training": "false"}, {"masked": True}, {"loss": False}]
)
def test_a_turn_that_is_marked_off_is_read_and_not_trained(tokenizer, mark):
    chat = turns("Legs?", "Six.", "Of a spider.", "Eight.")
    chat[1].update(mark)
    example = Encoder(tokenizer).example(json.loads(shapes.parse({"messages": chat}).stored()))
    assert "Six." in tokenizer.decode(example.input_ids)
    assert tokenizer.decode([label for label in example.labels if label != IGNORED]) == "Eight.<|im_end|>"
