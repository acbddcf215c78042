"""Templates of the usual families, as a real Ollama renders them."""

import subprocess
from types import SimpleNamespace

import pytest

from podgate.trainer.encoding import chat
from podgate.trainer.encoding.template import Template, Unencodable, normalised
from podgate.trainer.exports import Refused, programs
from podgate.trainer.exports.go_json import Known
from podgate.trainer.exports.go_template import GoTemplate
from support import exporting, templates
from support.templates import calls, say

pytestmark = [pytest.mark.exports, pytest.mark.xdist_group("exports")]

AWKWARD = {
    "type": "string",
    "default": "x",
    "description": 'a <b> & "c": d, {e} \\u003c \u00e9\u00a0',
    "enum": ["z", "a"],
}
SCHEMA = {
    "type": "object",
    "properties": {"zone": AWKWARD, "at": {"type": "array", "items": {"type": "number"}}},
}
KNOWN = [
    {"type": "function", "function": {"name": "find", "description": "Find", "parameters": SCHEMA}},
    *templates.TOOLS,
]
# In the order in which Ollama has it, so that it needs no entry of its own.
PLAIN = {
    "type": "object",
    "properties": {"a": {"type": "string", "description": AWKWARD["description"][:-1]}, "b": {}},
}
OTHER = [{"type": "function", "function": {"name": "other", "description": "Other", "parameters": PLAIN}}]
FIND = say(
    "assistant", tool_calls=[{"name": "find", "arguments": {"zone": 'a<b, "c"', "at": [1, 2.5, None]}}]
)
ASKED, SAID, SYSTEM = say("user", " One?\n"), say("assistant", "Two. "), say("system", "Be {{ brief }}.\n")
RESULT = say("tool", '{"snow": "<1"}')
CHATS = [[ASKED], [SYSTEM, ASKED], [ASKED, SAID, ASKED], [SYSTEM, ASKED, SAID, ASKED, SAID, ASKED]]
CALLS = [
    [ASKED],
    [SYSTEM, ASKED, FIND, RESULT],
    [ASKED, calls("Oslo"), RESULT, SAID, ASKED],
    [ASKED, calls("Oslo"), RESULT, FIND, RESULT],
    [ASKED, calls("Oslo", "Lima"), RESULT, RESULT],
]
WITH_TOOLS = ["qwen2_5", "qwen3", "qwen3_instruct_2507", "llama3_1", "llama3_2"]


@pytest.fixture(scope="module")
def render(first, tmp_path_factory):
    """One server and one file. Each template is a model of its own."""
    folder = tmp_path_factory.mktemp("ollama")
    program, address = exporting.tools()["ollama"], programs.free_address()
    env = {"HOME": str(folder), "OLLAMA_HOST": "{}:{}".format(*address), "OLLAMA_NO_CLOUD": "1"}
    job = SimpleNamespace(work=folder, progress=SimpleNamespace(beat=lambda: None))
    with programs.served(job, [program, "serve"], env, address, "/api/version") as server:

        def using(text):
            (folder / "Modelfile").write_text(f'FROM {first[1]}\nTEMPLATE """{text}"""\n')
            subprocess.run([program, "create", "m"], cwd=folder, env=env, check=True, capture_output=True)
            asked = {"model": "m", "_debug_render_only": True, "truncate": False}
            return lambda messages, tools: server.post(
                "/api/chat", {**asked, "messages": messages, "tools": tools}
            )["_debug_info"]["rendered_template"]

        yield using


def derived(name, folder, **asked):
    jinja, known = Template(templates.tokenizer_for(templates.SHIPPED[name], folder, **asked)), Known()
    known.add(KNOWN, [normalised(FIND)])
    return jinja, GoTemplate(jinja, known, "")


@pytest.mark.parametrize("name", [*WITH_TOOLS, "smollm2", "llama3", "gemma", "gemma3", "phi3"])
def test_ollama_writes_what_jinja_writes(render, tmp_path, name):
    jinja, go = derived(name, tmp_path)
    rendered, compared = render(go.text()), 0
    asked = [(turns, None) for turns in CHATS]
    asked += [(turns, tools) for turns in CALLS for tools in (KNOWN, OTHER) if name in WITH_TOOLS]
    for turns, tools in asked:
        messages = list(map(normalised, turns))
        try:
            expected = jinja.render(messages, tools, prompt=True)
        except Unencodable:
            with pytest.raises(Refused, match="cannot write"):
                rendered(messages, tools)
            continue
        assert rendered(messages, tools) == expected
        assert not go.lacks([*messages, SAID], bool(tools))
        compared += 1
    assert compared >= len(asked) - 2


def test_the_recipes_settings_are_kept(render, tmp_path):
    jinja, go = derived("gemma", tmp_path, fold_system=True)
    assert render(go.text())([SYSTEM, ASKED], None) == jinja.render([SYSTEM, ASKED], None, prompt=True)


@pytest.mark.parametrize(
    ("name", "start"), [("smollm2", "You are a helpful"), ("qwen2_5", "You are Qwen"), ("llama3", "")]
)
def test_the_default_system_prompt_is_found(tmp_path, name, start):
    found = derived(name, tmp_path)[1].default_system()
    assert (found.startswith(start), bool(found)) == (True, bool(start))


def test_tools_that_are_not_json_are_refused(trained, tmp_path):
    subject = {**trained.subject, "chat": chat.OWN | {"text": templates.SHIPPED["qwen3_coder"]}}
    told = trained.export(tmp_path, "ollama", subject=subject)
    assert (told["code"], "train line 17" in told["error"]) == ("export.template", True)
