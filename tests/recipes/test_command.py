import pytest

from podgate.recipes.placeholders import expand

BASE = "name: own\nmethod: command\n"
TOKEN = "hf_" + "a1B2" * 9


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--seed={seed}", "--seed=7"),
        ("{train.epochs}", "2"),
        ("{input}", "a {seed} b"),
        ("{{seed}} {{{seed}}}", "{seed} {7}"),
        ('{"a": {"b": {seed}}}', '{"a": {"b": 7}}'),
        ('{{"a": {{"b": 1}}}}', '{"a": {"b": 1}}'),
        ("${HOME}/$x {} a{1,2} }", "${HOME}/$x {} a{1,2} }"),
    ],
)
def test_expand(text, expected):
    assert expand(text, {"seed": "7", "train.epochs": "2", "input": "a {seed} b"}) == expected


def test_arguments_stay_as_they_were_typed(load):
    text = "command: {script: a.py, args: [3.10, 007, 1e-4, True, 2024-01-02, {input}, a b], env: {Mode: 1}}"
    recipe = load(text, "command.env.Out={output}/logs", base=BASE).cells[0].stages[0].recipe
    assert recipe.command.args == ["3.10", "007", "1e-4", "True", "2024-01-02", "{input}", "a b"]
    assert recipe.command.env == {"Mode": "1", "Out": "{output}/logs"}
    assert (recipe.base_model, recipe.data) == (None, None)


def test_a_top_level_command_reaches_only_command_stages(load):
    stages = load("command: {script: a.py}\nstages: [sft, command]", "command.args=[x]").cells[0].stages
    assert (stages[0].recipe.command, stages[1].recipe.command.args) == (None, ["x"])


def test_training_after_a_command_needs_no_base_model(load):
    text = "command: {script: a.py}\nstages: [command, {method: sft, data: {train: t.jsonl}}]"
    assert load(text, base=BASE).cells[0].stages[1].recipe.base_model == "stage:command"


def test_free_variables_and_named_conditions_reach_a_command(load):
    text = (
        "command: {script: a.py, args: ['{condition}', '{Top_k}']}\nsweep: {conditions: [a, b], Top_k: [5]}"
    )
    assert [(cell.name, cell.condition, cell.values) for cell in load(text, base=BASE).cells] == [
        ("a-Top_k-5", "a, Top_k=5", {"condition": "a", "Top_k": "5"}),
        ("b-Top_k-5", "b, Top_k=5", {"condition": "b", "Top_k": "5"}),
    ]


def test_a_seed_that_the_script_never_gets_warns(load):
    (finding,) = load("command: {script: a.py}\nsweep: {seeds: [1, 2]}", base=BASE).findings
    assert finding.code == "recipe.seed_unused"


@pytest.mark.parametrize("output", ["out/{seed}", "{output}/result"])
def test_outputs_that_differ_between_cells(load, output):
    assert (
        len(load(f"command: {{script: a.py, output: '{output}'}}\nsweep: {{seeds: [1, 2]}}", base=BASE).cells)
        == 2
    )


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "`command` is missing"),
        ("command: {script: a.py, args: ['{ouput}']}", "Did you mean `output`"),
        ("command: {script: a.py, args: --x 1}", "one item for each argument"),
        ("command: {script: a.py, env: {CUDA_VISIBLE_DEVICES: 0}}", "resources.gpus"),
        ("command: {script: a.py, output: out}\nsweep: {seeds: [1, 2]}", "would both write to out"),
        ("command: {script: a.py}\nsweep: {train.epochs: [1, 2]}", "would run the same thing"),
    ],
)
def test_refusals(refusal, text, says):
    assert says in refusal(text, base=BASE)


def test_a_command_needs_its_method(refusal):
    assert "goes with `method: command`" in refusal("command: {script: a.py}")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("command: {script: a.py, env: {ANY: SECRET}}", TOKEN),
        ("command: {script: a.py, env: {DB_PASSWORD: SECRET}}", "opensesame"),
        ("command: {script: a.py, args: [SECRET]}", TOKEN),
        ("command: {script: a.py, args: [--api-key, SECRET]}", "0123456789abcdef0123"),
        ("command: {script: a.py, args: [--token=SECRET]}", "0123456789abcdef0123"),
        ("command: {script: a.py, args: ['{k}']}\nsweep: {k: [SECRET]}", TOKEN),
        ("command: {script: a.py, args: [--token, '{k}']}\nsweep: {k: [SECRET]}", "0123456789abcdef0123"),
    ],
)
def test_a_credential_is_refused_and_not_shown(refusal, text, secret):
    message = refusal(text.replace("SECRET", secret), base=BASE)
    assert "`secrets:` in podgate.yaml" in message
    assert secret not in message


def test_what_only_resembles_a_credential_passes(load):
    text = "command: {script: a.py, args: [--pad-token, <pad>], env: {MAX_TOKENS: 9, HF_TOKEN: '${OTHER}'}}"
    assert load(text, base=BASE).findings == []
