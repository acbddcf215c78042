import json
import uuid
from pathlib import Path

import pytest

from support.hub import TOKEN
from support.promoting import RULES, write_track

GO = ("train", "recipe.yaml", "--confirm-experiment", "--no-rehearsal")


def test_from_a_baseline_to_a_champion_and_back(served, server, model, hub):
    pod = f"local-{uuid.uuid4().hex[:6]}"
    archives = {"hub": hub.archive(), "shelf": {"folder": "shelf"}}
    served.configure({pod: {"local": True, "gpus": 0}}, archives=archives)
    served.env["HF_TOKEN"] = TOKEN
    write_track(served, model, archive="hub", promotion={**RULES, "target": 0.9})
    baseline = served("eval", "recipe.yaml")
    assert (baseline["models"]["base"]["metrics"]["decision_accuracy"], baseline["training_needed"]) == (
        0,
        True,
    )

    first, second = served(*GO), served(*GO, "--set", "seed=1", "--set", "archive=")
    assert "baseline.missing" not in first.codes
    measured = [served("eval", one["run"]) for one in (first, second)]
    assert [(one["verdict"], one["groups"], one["uses"]) for one in measured] == [
        ("wins", 24, 2),
        ("wins", 24, 3),
    ]

    weights = Path(second["output"], "adapter_model.safetensors")
    for file, code in ((served.root / "eval.jsonl", "data.changed"), (weights, "model.changed")):
        whole = file.read_bytes()
        file.write_bytes(whole.replace(b"no_tool", b"no_fool").replace(b"lora_A", b"lora_C"))
        assert list(served("promote", second["run"], expect=1).errors) == [code]
        file.write_bytes(whole)

    gates = [served("promote", one["run"], expect=3)["gate"]["id"] for one in (first, second)]
    assert all(f"[{gate}](http" in server.board(served)["data"] for gate in gates)
    promoted = served("approve", gates[0], "--by", "ada")
    assert "promotion.stale" in served("approve", gates[1], "--by", "bo", expect=1).errors
    assert served("tracks")["tracks"][0]["champion"] == promoted["champion"] == first["checkpoint"]
    card = hub.files[f"{promoted['place']['path']}/README.md"].decode()
    assert all(words in card for words in ("SFT", "48 rows", "ada", "decision\\_accuracy | 0.000"))
    assert str(served.root.parent.parent) not in card

    assert served("eval", second["run"])["incumbent"] == first["checkpoint"]
    assert list(served("promote", second["run"], expect=1).errors) == ["promotion.margin"]

    chain = served("lineage", first["run"])
    (link,) = chain["lineage"]
    assert (chain["missing"], link["evaluations"][0]["run"]) == (
        ["dataset version and captures"],
        measured[0]["run"],
    )
    assert link["promotions"][0]["place"]["revision"] == promoted["place"]["revision"] is not None

    assert served("rollback", "tiny", "--by", "cy")["previous"] == first["checkpoint"]
    assert served("tracks")["tracks"][0]["champion"] is None
    assert {
        name: (told["champion"], told["by"]) for name, told in server.events("track.tiny", 2).items()
    } == {
        "podgate.track.promoted": (first["checkpoint"], "ada"),
        "podgate.track.rolled-back": (None, "cy"),
    }
    assert list(served("rollback", "tiny", expect=1).errors) == ["rollback.nothing"]

    retiring = served("retire", second["dir"], first["dir"], "--to", "shelf", expect=3)
    (warning,) = (f["message"] for f in retiring["findings"] if f["code"] == "retire.only_copy")
    assert second["checkpoint"] in warning
    served("approve", retiring["run"], "--by", "ada")
    assert [one["status"] for one in served("models")["models"]] == ["retired"] * 2
    assert f"retired by {retiring['run']}" in json.dumps(served("lineage", second["run"]).json)
    assert (
        served("eval", second["run"])["models"]["candidate"]["families"]
        == measured[1]["models"]["candidate"]["families"]
    )

    assert len(served("recheck")["receipts"]) == 3
    (copy,) = served.root.glob(f"shelf/**/{second['run']}/adapter/adapter_model.safetensors")
    copy.chmod(0o644)
    copy.write_bytes(copy.read_bytes()[::-1])
    assert copy.name in served("recheck", "shelf", expect=1).errors["archive.lost"]


@pytest.mark.slow
def test_what_was_allowed_for_the_training_is_not_for_the_promotion(direct, model):
    write_track(direct, model, promotion={"metric": "decision_accuracy"}, train={"max_steps": 1})
    with (direct.root / "train.jsonl").open("a") as rows:
        rows.write((direct.root / "eval.jsonl").read_text().splitlines()[0] + "\n")
    run = direct(*GO, "--allow", "leakage.exact")["run"]
    lenient = (direct.root / "recipe.yaml").read_text().replace("metric:", "margin: -1\n  metric:")
    (direct.root / "recipe.yaml").write_text(lenient)
    direct("eval", run)
    refused = direct("promote", run, expect=1).errors
    assert list(refused) == ["leakage.exact", "promotion.no_rule"]
    assert "promotion.margin" in refused["promotion.no_rule"]
