from itertools import groupby

import pytest

from podgate.trainer.encoding import IGNORED
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.template import Unencodable
from support import tiny_model

END = "<|im_end|>"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"


def turns(body, after=PROMPT):
    return "{% for m in messages %}<|im_start|>{{ m.role }}:" + body + "{% endfor %}" + after


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def trained(template, messages, **row):
    tokenizer = tiny_model.tokenizer(template)
    example = Encoder(tokenizer).example({"messages": messages, **row})
    pairs = zip(example.input_ids, example.labels, strict=True)
    assert all(label in (token, IGNORED) for token, label in pairs)
    runs = groupby(example.labels, lambda label: label != IGNORED)
    return [tokenizer.decode(list(labels)) for is_trained, labels in runs if is_trained]


PLAIN = turns("{{ m.content }}<|im_end|>")
# The first answer also occurs in a header and in the question; the second holds an end token.
CHAT = [
    say("user", "assistant"),
    say("assistant", "assistant"),
    say("user", "?"),
    say("assistant", f"é{END}日"),
]
ANSWERS = [f"assistant{END}", f"é{END}日{END}"]
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": {"a": 1}}}

STYLES = {
    "chatml": (tiny_model.TEMPLATE, ANSWERS),
    "generation markers": (turns("{% generation %}{{ m.content }}{% endgeneration %}<|im_end|>"), ANSWERS),
    "no generation prompt": (turns("{{ m.content }}<|im_end|>", after=""), ANSWERS),
    "always a generation prompt": (turns("{{ m.content }}<|im_end|>", "<|im_start|>assistant:"), ANSWERS),
    "a prompt that history lacks": (PLAIN.replace("assistant:", "assistant:<think>"), ANSWERS),
    "a closing token after the last turn": (
        turns("{{ m.content }}<|im_end|>", PROMPT.replace("{% endif", "{% else %}<s>{% endif")),
        ANSWERS,
    ),
    "thinking in the last turn only": (
        turns("{% if loop.last and m.role == 'assistant' %}<think/>{% endif %}{{ m.content }}<|im_end|>"),
        [ANSWERS[0], f"<think/>{ANSWERS[1]}"],
    ),
    "instruction brackets": (
        "{% for m in messages %}{% if m.role == 'user' %}<s>[INST] {{ m.content }} [/INST]"
        "{% else %}{{ m.content }} {{ eos_token }}{% endif %}{% endfor %}",
        [f"assistant {END}", f"é{END}日 {END}"],
    ),
}


@pytest.mark.parametrize(("template", "expected"), STYLES.values(), ids=STYLES)
def test_every_answer_trains_with_its_end_token_and_nothing_else_does(template, expected):
    assert trained(template, CHAT) == expected


def test_the_start_token_is_not_doubled():
    tokenizer = tiny_model.tokenizer("{{ bos_token }}" + PLAIN)
    assert tokenizer("x").input_ids[0] == tokenizer.bos_token_id
    assert Encoder(tokenizer).example({"messages": CHAT}).input_ids.count(tokenizer.bos_token_id) == 1


@pytest.mark.parametrize(
    "call",
    [CALL, {"function": {"name": "add", "arguments": '{"a": 1}'}}, {"name": "add", "arguments": {"a": 1}}],
)
def test_tool_calls_train_and_their_results_do_not(call):
    chat = [
        say("user", "sum"),
        say("assistant", "", tool_calls=[call]),
        say("tool", "1"),
        say("assistant", "1"),
    ]
    assert trained(tiny_model.TEMPLATE, chat, tools=[{"name": "add"}]) == [
        f'<call>add{{"a": 1}}</call>{END}',
        f"1{END}",
    ]


def test_a_template_may_insist_that_results_follow_calls():
    template = turns(
        "{% if m.role == 'tool' and not loop.previtem.tool_calls %}{{ raise_exception('no') }}{% endif %}"
        "{{ m.tool_calls[0].function.values() | join if m.tool_calls else m.content }}<|im_end|>"
    )
    chat = [
        say("user", "sum"),
        say("assistant", "", tool_calls=[CALL]),
        say("tool", "1"),
        say("assistant", "1"),
    ]
    assert trained(template, chat) == [f"add{{'a': 1}}{END}", f"1{END}"]


@pytest.mark.parametrize(
    ("template", "row", "reason"),
    [
        (PLAIN, {"messages": [CHAT[0], say("assistant", "add", tool_calls=[CALL])]}, "drops tool calls"),
        (PLAIN, {"messages": CHAT, "tools": [{"name": "add"}]}, "drops the list of tools"),
        (
            PLAIN.replace("in messages", "in messages if m.role != 'system'"),
            {"messages": [say("system", "Be brief."), *CHAT]},
            "drops the text of a turn by the system",
        ),
        (turns("{{ m.content }}\n", after=""), {"messages": CHAT[:2]}, "no end token"),
        ("{{ messages[-1].content | length }}" + PLAIN, {"messages": CHAT}, "cannot be found"),
        ("{{ raise_exception('roles must alternate') }}", {"messages": CHAT}, "roles must alternate"),
        (PLAIN, {"messages": CHAT[:1]}, "no assistant turn"),
    ],
)
def test_what_a_template_cannot_express_is_refused(template, row, reason):
    with pytest.raises(Unencodable, match=reason):
        trained(template, **row)


def test_a_question_asks_for_the_last_answer():
    tokenizer = tiny_model.tokenizer(PLAIN)
    question = Encoder(tokenizer).question({"messages": CHAT})
    assert tokenizer.decode(question.prompt).endswith(f"user:?{END}<|im_start|>assistant:")
    assert tokenizer.decode(question.answer) == ANSWERS[1]
