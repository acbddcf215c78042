"""`data show` and `data export`, and a wrong path. None of them has a use for a server."""

import pytest

from podgate.practice.pods import make_venv
from podgate.training.showing import histogram
from support.data import jsonl, row, words
from support.direct import Direct


def test_export_starts_no_server_and_its_rows_keep_their_lines(workspace):
    source = jsonl(
        workspace.root / "rows.jsonl", "# A comment.", *(row(words(n), f"{n + 2}") for n in range(20))
    )
    made = workspace("data", "export", "rows.jsonl", "--as", "sft", "--name", "k", "--dev-share", "0.1")
    assert {"run", "kind", "status", "url", "allowed", "dataset", "version", "dir"} < made.json.keys()
    assert {side: split["rows"] for side, split in made["splits"].items()} == {
        "train": 14,
        "dev": 2,
        "eval": 4,
    }
    assert not (workspace.root / ".podgate/server").exists()

    direct = Direct(workspace.root)
    assert direct("show", made["run"])["dataset"] == made["dataset"]
    shown = direct("data", "show", "k")
    assert (shown["dataset"], shown["train_count"], len(shown["samples"])) == (made["dataset"], 14, 3)
    for sample in shown["samples"]:
        assert (sample["file"], sample["parts"][-1]) == ("rows.jsonl", [str(sample["line"]), True])
    jsonl(source, row("Changed"))
    assert direct("data", "show", "k")["samples"][0]["file"].endswith("train_k.jsonl")


def test_a_file_is_shown_with_no_workspace(tmp_path):
    jsonl(tmp_path / "a.jsonl", row("Hi", "\x1b[2J[b]", system="Be kind."), "{", row("x" * 100))
    bare = Direct(tmp_path)
    screen = bare.text("data", "show", "a.jsonl").out
    assert "system: Be kind.\nuser: Hi\nassistant: ⟦\\x1b[2J[b]⟧\n" in screen
    assert all(text in screen for text in ("Line 3 of a.jsonl: 122 characters", "█", "1 data.malformed"))
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


@pytest.mark.parametrize("where", ["here", "over SSH"])
def test_a_recipe_is_shown_as_it_is_trained(where, direct, model, ssh_pod):
    if where == "over SSH":
        direct.configure({"pod1": ssh_pod().entry()})
    direct.recipe(model, data={"train": "train.jsonl", "too_long": "truncate"})
    shown = direct("data", "show", "recipe.yaml", "--max-length", "28", "--rows", "1")
    (sample,) = shown["samples"]
    assert sample["parts"] == [
        ["<|im_start|>user\nSay 0<|im_end|>\n<|im_start|>assistant\n", False],
        ["It i", True],
    ]
    assert shown["lengths"]["histogram"] == [{"up_to": 48, "rows": 8}]
    assert shown["too_long"] == {"dropped": 0, "cut": 8}


def test_a_pod_with_no_torch_still_shows_the_rows(direct, model):
    make_venv(direct.root / "bare")
    direct.configure({"box": {"local": True, "venv": "bare"}}).recipe(model)
    shown = direct("data", "show", "recipe.yaml", expect=1)
    assert (shown.codes, shown["lengths"]["unit"], len(shown["samples"])) == (
        ["lib.missing"],
        "characters",
        3,
    )


def test_max_length_is_an_edge_of_the_histogram():
    assert histogram([(30, 1), (100, 2), (101, 4)], 100) == {32: 1, 48: 0, 64: 0, 96: 0, 100: 2, 128: 4}


def test_a_wrong_path_is_one_error_that_names_the_file_meant(direct):
    direct.recipe("lab/model")
    (direct.root / "recipes").mkdir()
    (direct.root / "recipe.yaml").rename(direct.root / "recipes/a.yaml")
    for command, meant in [
        (("train", "recipes/a.yaml"), "../train.jsonl"),
        (("eval", "recipes/a.yaml"), "../train.jsonl"),
        (("data", "show", "recipes/a.yaml"), "../train.jsonl"),
        (("data", "show", "trian.jsonl"), "train.jsonl"),
        (("data", "check", "trian.jsonl"), "train.jsonl"),
        (("data", "export", "trian.jsonl", "--as", "sft", "--name", "k"), "train.jsonl"),
    ]:
        (finding,) = direct(*command, expect=2)["findings"]
        assert (finding["code"], finding["fix"].partition("?")[0]) == (
            "file.missing",
            f"Did you mean {meant}",
        )
    assert direct("runs")["runs"] == []
