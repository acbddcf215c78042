import errno
import json

import pytest
import torch

from podgate.agent.files import write_json
from podgate.trainer.exports import cases, merged
from podgate.trainer.models import base_model
from support import exporting

pytestmark = pytest.mark.xdist_group("exports")


def test_it_is_stored_as_its_base_and_stops_by_itself(trained, tmp_path):
    report = trained.export(tmp_path, "merged")
    assert [report["proof"][key] for key in ("verdict", "prompts", "same")] == ["pass", 16, 16]
    model = base_model.load_weights(tmp_path / "output", "auto", "cpu")
    tokenizer = base_model.load_tokenizer("", tmp_path / "output")
    asked = tokenizer.apply_chat_template(
        exporting.CHATS[0]["messages"][:1], add_generation_prompt=True, return_tensors="pt"
    )
    assert tokenizer.decode(model.generate(**asked, max_new_tokens=40)[0]).endswith("Hi there.<|done|>")
    assert (model.dtype, report["warnings"]) == (torch.bfloat16, [])
    assert not (trained.folder / "run" / "model").exists()


def test_it_is_widened_where_the_bases_dtype_changes_answers(trained, tmp_path, monkeypatch):
    load = base_model.load_weights

    def rounding_the_adapter_away(folder, dtype, *more, **named):
        return load(trained.model if dtype == "bfloat16" else folder, dtype, *more, **named)

    monkeypatch.setattr(base_model, "load_weights", rounding_the_adapter_away)
    report = trained.export(tmp_path, "merged")
    assert (report["proof"]["verdict"], report["warnings"][0]["code"]) == ("pass", "export.widened")
    assert json.loads((tmp_path / "output" / "config.json").read_text())["dtype"] == "float32"


def test_a_missing_stop_token_fails(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(merged, "settings", lambda job: {"eos_token_id": job.tokenizer.eos_token_id})
    proof = trained.export(
        tmp_path, "merged", rows=[("train", trained.data(exporting.CHATS[:1], "one")["path"])]
    )["proof"]
    assert (proof["verdict"], proof["differences"][0]["what"], proof["differences"][0]["at"]) == (
        "fail",
        "stop",
        9,
    )


def test_answers_that_never_end_do_not_show_that_it_stops(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "LIMIT_WITHOUT_ANSWER", 3)
    rows = trained.data([{"prompt": exporting.CHATS[0]["messages"][:1]}], "prompts")
    proof = trained.export(tmp_path, "merged", rows=[("train", rows["path"])])["proof"]
    assert (proof["verdict"], proof["same"]) == ("unknown", 1)


def test_a_disk_without_room_is_refused_at_once(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("podgate.agent.disk.measure", lambda path: {"free_bytes": 1 << 20})
    told = trained.export(tmp_path, "merged")
    assert (told["code"], "while it works" in told["error"]) == ("export.disk_full", True)


def test_a_disk_that_fills_up_leaves_nothing(trained, tmp_path, monkeypatch):
    def filling(path, value):
        write_json(path, value)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(merged, "write_json", filling)
    assert trained.export(tmp_path, "merged")["code"] == "export.disk_full"


@pytest.mark.parametrize("rows", [[{"text": "plain"}], []])
def test_rows_without_conversations_prove_nothing(trained, tmp_path, rows):
    assert (
        trained.export(tmp_path, "merged", rows=[("train", trained.data(rows, "text")["path"])])["code"]
        == "export.no_prompts"
    )
