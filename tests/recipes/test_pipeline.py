import hashlib

import pytest

from podgate.errors import Blocked
from podgate.practice.starter import RECIPE, template_files, templates, write_workspace
from podgate.recipes.pipeline import load_pipeline
from podgate.recipes.recipe import Recipe
from podgate.recipes.track import Track, read_track
from podgate.training.checking import check_recipe

TWO = """
train: {epochs: 2, batch_size: 4}
stages:
  - {name: warm, train: {epochs: 1}}
  - {method: dpo, data: {train: pairs.jsonl}, train: {learning_rate: 1e-6}}
"""


def recipes(pipeline):
    return [stage.recipe for stage in pipeline.cells[0].stages]


def test_a_plain_recipe_is_one_nameless_stage_of_one_cell(load):
    pipeline = load("", "train.learning_rate=2e-4", "adapter=none", "resources.gpus=1")
    (cell,) = pipeline.cells
    (stage,) = cell.stages
    assert (pipeline.name, pipeline.reuses, cell.name, cell.condition, stage.name) == (
        "track",
        False,
        "",
        "",
        "",
    )
    assert pipeline.sha256 == hashlib.sha256(pipeline.path.read_bytes()).hexdigest()
    assert (stage.recipe.train.learning_rate, stage.recipe.adapter, stage.recipe.resources.gpus) == (
        2e-4,
        None,
        1,
    )
    assert (stage.recipe.limits.stall_minutes, stage.recipe.train.save_total_limit) == (30, 2)


def test_a_full_fine_tune_survives_being_stored(load):
    (recipe,) = recipes(load("adapter: none"))
    assert Recipe.model_validate_json(recipe.model_dump_json()).adapter is None
    assert recipes(load("adapter:"))[0].adapter.rank == 16


def test_set_can_swap_files_for_a_dataset(load):
    for recipe in recipes(load(TWO, "data=", "data.dataset=calls@1")):
        assert recipe.data.model_dump(exclude_none=True) == {"dataset": "calls@1"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("report_to: none", []),
        ("report_to: WandB", ["wandb"]),
        ("train: {report_to: [tensorboard]}", ["tensorboard"]),
    ],
)
def test_report_to(load, text, expected):
    assert recipes(load(text))[0].report_to == expected
    assert recipes(load(text, "train.report_to=wandb"))[0].report_to == ["wandb"]


def test_stages_merge_over_the_top_level_but_replace_its_data(load):
    pipeline = load(TWO)
    warm, dpo = recipes(pipeline)
    assert [stage.name for stage in pipeline.cells[0].stages] == ["warm", "dpo"]
    assert (warm.train.epochs, warm.train.batch_size, warm.data.eval) == (1, 4, "eval.jsonl")
    assert (dpo.train.epochs, dpo.train.learning_rate, dpo.data.eval) == (2, 1e-6, None)
    assert pipeline.reuses


def test_method_can_list_the_stages(load):
    assert [recipe.method for recipe in recipes(load("method: [sft, dpo]"))] == ["sft", "dpo"]


@pytest.mark.parametrize(
    ("override", "epochs"),
    [("Train.Epochs=5", [5, 5]), ("stages.dpo.train.epochs=5", [1, 5]), ("stages.0.train.epochs=5", [5, 2])],
)
def test_set_reaches_every_stage_or_the_one_that_it_names(load, override, epochs):
    assert [recipe.train.epochs for recipe in recipes(load(TWO, override))] == epochs


def test_a_stage_can_be_switched_off(load):
    pipeline = load(TWO, "stages.warm.enabled=false", "stages.dpo.base_model=lab/other")
    assert (pipeline.off, [recipe.base_model for recipe in recipes(pipeline)]) == (["warm"], ["lab/other"])


def test_only_the_first_stage_inherits_resume_from(load):
    assert [recipe.resume_from for recipe in recipes(load(TWO + "resume_from: r1"))] == ["r1", None]


def test_prune_spares_the_last_stage(load):
    pipeline = load(TWO + "prune: true\narchive: hub")
    assert ([recipe.prune for recipe in recipes(pipeline)], pipeline.findings) == ([True, False], [])
    pipeline = load(TWO + "archive: hub", "stages.dpo.prune=true")
    assert [recipe.prune for recipe in recipes(pipeline)] == [False, False]
    assert [finding.code for finding in pipeline.findings] == ["recipe.prune"]


def test_epochs_that_an_inherited_max_steps_masks_warn(load):
    (finding,) = load(TWO.replace("epochs: 2", "max_steps: 9")).findings
    assert (finding.code, "warm" in finding.message) == ("recipe.masked", True)


@pytest.mark.parametrize(
    ("text", "overrides", "says"),
    [
        ("stags: [sft]", [], "Did you mean `stages`"),
        ("stages: [{train: {epoch: 1}}]", [], "Did you mean `epochs`"),
        ("stages: []", [], "at least one stage"),
        ("stages: [sft, sft]", [], "two stages are called sft"),
        ("stages: [{name: ../x}]", [], "will not do"),
        ("stages: [{limits: {hours: 1}}]", [], "holds for the whole recipe"),
        ("stages: [sft, {method: dpo, base_model: a/b}]", [], "only the first stage"),
        ("stages: [{enabled: false}]", [], "every stage is switched off"),
        ("stages: &all [*all]", [], "inside itself"),
        (TWO + "prune: true", [], "`prune` needs `archive`"),
        (TWO, ["stages.cold.seed=1"], "one of warm, dpo"),
        (TWO, ["stages.2.seed=1"], "one of warm, dpo"),
        ("", ["stages.sft.seed=1"], "has no `stages:`"),
        ("", ["base_model="], "`base_model` is missing"),
        ("limits: {hours: 0}", [], "greater than 0"),
        ("seed: true", [], "seed cannot be true"),
        ("status: templte", ["status=active"], "active or template"),
    ],
)
def test_refusals(refusal, text, overrides, says):
    assert says in refusal(text, *overrides)


@pytest.mark.parametrize("overrides", [[], ["status=active"], ["status="], ["nonsense"]])
def test_a_template_blocks_before_anything_else_is_asked_of_it(load, overrides):
    with pytest.raises(Blocked, match="later is a template: No data yet") as raised:
        load("Status: Template\nname: later\nblocked_reason: No data yet\nodd: 1", *overrides, base="")
    assert raised.value.findings[0].code == "recipe.template"


def test_set_can_make_a_template(load):
    with pytest.raises(Blocked):
        load("", "status=template")


@pytest.mark.parametrize("variant", ["", "-cpu", "-dpo", "-ppo", "-grpo"])
def test_the_shipped_data_passes_each_active_tracks_checks(workspace, variant):
    write_workspace(workspace.root / "new", template_files(f"toolcaller{variant}"))
    checked = check_recipe(
        workspace.lab(), workspace.root / f"new/recipes/toolcaller{variant}.yaml", [], None
    )
    assert [finding.code for finding in checked.findings] == ["baseline.missing"]


def test_the_shipped_tracks(tmp_path):
    for name in templates():
        write_workspace(tmp_path, template_files(name))
    tracks = {path.stem: read_track(path) for path in (tmp_path / "recipes").iterdir()}
    blocked = {name for name, track in tracks.items() if track.status == "template" and track.blocked_reason}
    assert blocked == {"dataset-judge", "fabric", "router", "reviewer", "boss"}
    assert tracks["toolcaller"] == Track("toolcaller", "active", None)
    assert load_pipeline(tmp_path / RECIPE).name == "toolcaller-cpu"
    for name in tracks:
        path = tmp_path / f"recipes/{name}.yaml"
        path.write_text(path.read_text().replace("status: template", "status: active"))
        assert load_pipeline(path).name == name
