import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podgate.trainer.scoring.answers import from_text, grade
from support.seeded import JSON, seeded, soup

ARGUMENTS = st.dictionaries(st.sampled_from(["path", "lines", "decision"]), JSON, max_size=2)
CALLS = st.builds(
    lambda given: json.dumps({"decision": "call", "tool": "read", "arguments": given}), ARGUMENTS
)
TEXTS = soup(
    *["{", "}", "[", "]", ":", ",", "null", "NaN", "\\", "</think>", "<tool_call>", "<function=read>"],
    *('"', '"decision"', '"name":"read"', '"arguments":', '"function":', '{"decision":"no_tool"}'),
)


@seeded()
@given(CALLS, st.sampled_from(["@", "```json\n@\n```", "Use {this}: @ :-}", '<think>{"a": </think>@', "{@}"]))
def test_an_answer_is_the_same_wherever_it_stands(call, around):
    assert from_text(around.replace("@", call)) == from_text(call)
    assert grade(from_text(call), from_text(call)) == 1


@seeded()
@given(CALLS)
def test_an_answer_that_is_cut_off_is_not_valid_for_an_object_inside_it(call):
    for end in range(len(call)):
        answer = from_text(call[:end])
        assert (answer.valid_json, answer.decision) == (False, None), call[:end]


@pytest.mark.parametrize(
    "text",
    [
        "{'decision': 'call', 'tool': 'clock', 'arguments': {}}",
        '{decision: "call", arguments: {"path": "a"}}',
        '{"decision": call, "arguments": {"path": "a"}}',
        '{"decision": "call", "arguments": {"path": "a"},}',
        '{"decision": "call", "arguments": {"lines": NaN}}',
    ],
)
def test_what_is_not_json_is_not_valid_and_does_not_hide_the_next_answer(text):
    assert not from_text(text).valid_json
    assert from_text(text + ' {"decision": "no_tool"}').decision == "no_tool"


@seeded(100)
@given(TEXTS, TEXTS | CALLS)
def test_any_text_has_a_grade_from_0_to_1(text, expected):
    assert 0 <= grade(from_text(text), from_text(expected)) <= 1
