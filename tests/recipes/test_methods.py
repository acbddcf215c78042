import json
from types import SimpleNamespace

import pytest

from podgate.errors import UsageError
from podgate.recipes.kinds import KINDS
from podgate.recipes.pipeline import load_pipeline
from podgate.training.templates import asked_by

HEAD = "name: t\nbase_model: lab/m\ndata: {train: t.jsonl}\n"


def recipes(tmp_path, text, *overrides):
    (tmp_path / "r.yaml").write_text(HEAD + text)
    return [stage.recipe for stage in load_pipeline(tmp_path / "r.yaml", overrides).cells[0].stages]


def test_keys_are_taken_where_people_write_them(tmp_path):
    text = (
        "method: dpo\nnodes: 2\nadapter: {use_rslora: true, merge: true}\ntrain: {beta: 0.2, loss_type: ipo}"
    )
    (recipe,) = recipes(tmp_path, text, "train.beta=0.3", "resources.gpus=2", "nodes=4")
    assert (recipe.resources.nodes, recipe.adapter.rslora, recipe.merge) == (4, True, True)
    assert recipe.train.settings == {"beta": 0.3, "loss_type": "ipo"}


def test_only_the_stages_that_sample_inherit_the_reward(tmp_path):
    sft, ppo, grpo = recipes(
        tmp_path, "reward: tool_call\nstages: [sft, ppo, {method: grpo, reward: 'a.py:f'}]"
    )
    assert (sft.reward, ppo.reward.builtin, grpo.reward.function, grpo.script) == (
        None,
        "tool_call",
        "a.py:f",
        "a.py",
    )


@pytest.mark.parametrize("named", ["Judge", "{model: judge}", "{model: 'stage:judge'}"])
def test_a_stage_names_an_earlier_ones_reward_model(tmp_path, named):
    *_, ppo = recipes(tmp_path, f"reward: {named}\nstages: [{{name: judge, method: reward}}, ppo]")
    assert ppo.reward.model == "stage:judge"


NEEDED = {"base_model": "lab/m", "data": {"train": "t"}, "reward": "tool_call", "command": {"script": "a.py"}}


@pytest.mark.parametrize("method", KINDS)
def test_each_kind_of_stage_follows_any_other_and_names_what_it_lacks(load, refusal, method):
    needed = {key: NEEDED[key] for key in KINDS[method].needs}
    for key in needed:
        lacking = json.dumps({"name": "t", "method": method, **needed, key: None})
        assert f"`{key}` is missing" in refusal(lacking, base="")
    for before in KINDS:
        stages = [{"name": "one", "method": before}, {"name": "two", "method": method}]
        top = {key: NEEDED[key] for key in (*KINDS[before].needs, *needed)}
        _, last = load(json.dumps({"name": "t", **top, "stages": stages}), base="").cells[0].stages
        assert last.recipe.kind is KINDS[method]
        assert not any(getattr(last.recipe, key) for key in {*KINDS[before].owns} - {*KINDS[method].owns})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("method: grpo", "`reward` is missing"),
        ("reward: tool_call", "goes with ppo and grpo"),
        ("method: kto\ntrain: {group_by_prefix: true}", "goes with sft, dpo and pretrain"),
        ("method: ppo\nreward: {model: a/b, builtin: tool_call}", "exactly one"),
        ("stages: [sft, {method: ppo, reward: {model: sft}}]", "makes no reward model"),
        ("stages: [{method: ppo, reward: {model: reward}}, reward]", "makes no reward model"),
        (
            "stages: [{method: reward, enabled: false}, {method: ppo, reward: reward}]",
            "makes no reward model",
        ),
        ("stages: [sft, reward, export]", "cannot be exported"),
        ("resources: {gpus: 3}", "multiple of 3"),
        ("resources: {gpus: 2, nodes: 2}\ntrain: {micro_batch_size: 4}", "multiple of 16"),
        ("resources: {strategy: zero3}", "`gpus` must say"),
        ("resources: {gpus: 2, strategy: fsdp}\nquantization: 4bit", "cannot be sharded"),
        ("adapter: none\nmerge: true", "needs an adapter"),
        ("train: {bf16}", "`dtype`"),
        ("train: {assistant_only_loss: true}", "encoded once"),
        ("train: {per_device_train_batch_size: 2}", "`micro_batch_size`"),
        ("train: {settings: {push_to_hub: true}}", "`archive`"),
        ("train: {epochs: 1,5}", "numbers without commas"),
        ("stages: [{method: dpo, train: {settings: {beta: 0,1}}}]", "numbers without commas"),
        ("train: {max_steps:10}", "a space after the colon"),
        ("promotion: {metric: recall_call, max_family_drop: 5}", "write 0.05 for 5%"),
        ("promotion: {floors: {fabricated_calls: 2}}", "write 0.02 for 2%"),
        ("promotion: {floors: {tool_accuracy: 0.9, right_tool: 0.1}}", "two floors"),
    ],
)
def test_what_cannot_work_is_named(tmp_path, text, words):
    with pytest.raises(UsageError) as refusal:
        recipes(tmp_path, text)
    (finding,) = refusal.value.findings
    assert words in finding.message + finding.fix


def test_a_template_and_its_settings_come_from_the_recipe_or_from_the_model_that_it_goes_on_from(
    load, tmp_path
):
    def asked(text, start=None):
        return asked_by(load(text).cells[0].stages[0].recipe, tmp_path / "recipe.yaml", start)

    (tmp_path / "ours.jinja").write_bytes(b"\xef\xbb\xbfa\r\nb")
    first = asked("chat_template: ours.jinja\nchat_template_kwargs: {enable_thinking: false}")
    assert (first.text, first.variables) == ("a\nb", {"enable_thinking": False})
    assert asked("seed: 1", SimpleNamespace(manifest={"chat": first.model_dump()})) == first
    typed = asked("chat_template_kwargs: {enable_thinking: No, strict: 'false', effort: 'off'}")
    assert typed.variables == {"enable_thinking": False, "strict": False, "effort": "off"}
    assert asked("chat_template: chatml").text is None
    with pytest.raises(UsageError, match="does not exist"):
        asked("chat_template: absent.jinja")
    with pytest.raises(UsageError, match="no setting of a chat template"):
        asked("chat_template_kwargs: {messages: []}")
