import json

import pytest

from support.hub import REPO, TOKEN
from support.promoting import write_track

GO = ("train", "recipe.yaml", "--confirm-experiment", "--no-rehearsal")
TO = ("--repo", REPO)


@pytest.fixture
def lab(direct, hub):
    direct.env.update(HF_TOKEN=TOKEN, HF_ENDPOINT=hub.url)
    return direct


def approved(lab, *words, expect=0):
    return lab("approve", lab(*words, expect=3)["run"], "--by", "ada", expect=expect)


def test_a_champion_is_published_with_its_card_and_rolled_back_after_a_question(lab, hub, model):
    write_track(lab, model, merge=True)
    trained = lab(*GO)
    assert approved(lab, "promote", trained["run"])["verdict"] == "wins"

    waiting = lab("publish", "tiny", *TO, expect=3)
    assert (hub.commits, waiting.codes) == ({}, ["publish.licence"])
    done = lab("approve", waiting["run"], "--by", "ada")
    assert (hub.private, done["revision"], done["model"]) == (True, hub.head, trained["checkpoint"])
    assert {"model.safetensors", "config.json", "chat_template.jinja", "tokenizer.json"} < set(hub.files)
    card = hub.files["README.md"].decode()
    assert all(
        words in card for words in ("48 rows", "1.000 (1.00 to 1.00)", "lower bound", f'pretrained("{REPO}")')
    )
    row = json.loads((lab.root / "train.jsonl").read_text().splitlines()[0])["messages"][0]["content"]
    private = [str(lab.root.parent.parent), next(iter(lab.lab().fleet.pods)), TOKEN, row]
    assert [
        (name, word) for name, text in hub.files.items() for word in private if word.encode() in text
    ] == []
    assert hub.head in json.dumps(lab("lineage", "tiny").json)

    assert list(lab("publish", "tiny", *TO, "--public", expect=1).errors) == ["publish.conflict"]
    assert list(lab("publish", "tiny", "--repo", "no owner", expect=2).errors) == ["config.invalid"]
    waiting = lab("publish", "tiny", *TO, expect=3)
    assert "README.md" in waiting["plan"]["inputs"]["replaces"]
    hub.commit({"README.md": b"somebody's edit"})
    assert "gate.void" in lab("approve", waiting["run"], "--by", "ada", expect=1).errors
    hub.corrupts = ["*.safetensors"]
    assert "model.safetensors" in approved(lab, "publish", "tiny", *TO, expect=1).errors["publish.failed"]
    hub.private = False
    assert list(lab("publish", "tiny", *TO, expect=1).errors) == ["archive.public"]
    hub.commit({"adapter_config.json": b"{}"})
    assert "adapter_config" in lab("publish", "tiny", *TO, "--public", expect=1).errors["publish.conflict"]

    declined = lab.at_terminal("no\n", "rollback", "tiny")
    assert (declined.status, trained["checkpoint"] in declined.out) == (1, True)
    assert lab("tracks")["tracks"][0]["champion"] == trained["checkpoint"]
    assert lab.at_terminal("yes\n", "rollback", "tiny").status == 0
    assert lab("tracks")["tracks"][0]["champion"] is None


@pytest.mark.slow
def test_an_adapter_needs_a_base_on_the_hub_whose_licence_its_card_takes(served, hub, model, tmp_path):
    lab = served
    lab.env.update(HF_TOKEN=TOKEN, HF_ENDPOINT=hub.url)
    lab.recipe(model)
    assert list(lab("publish", lab(*GO)["run"], *TO, expect=1).errors) == ["publish.no_base"]

    hub.commit({file.name: file.read_bytes() for file in model.iterdir()})
    hub.private, hub.licence = False, "apache-2.0"
    lab.env.update(HF_HOME=str(tmp_path / "hf"), HF_HUB_OFFLINE="0")
    lab.recipe(REPO)
    done = approved(lab, "publish", lab(*GO)["run"], "--repo", "lab/helper", "--public")
    card = hub.repos["lab/helper"].files["README.md"].decode()
    assert card.startswith(f"---\nlibrary_name: peft\nbase_model: {REPO}\nlicense: apache-2.0\n")
    assert (done.codes, "It has not been measured" in card) == ([], True)
