"""Real llama.cpp and Ollama. The converter's imports are most of the time, so tests of the proof share one file."""

import shutil
import struct

import pytest

from podgate.agent import seals
from podgate.agent.files import read_json, write_json
from podgate.trainer.exports import gguf, ollama
from podgate.trainer.models import merging, model_files
from support import exporting, tiny_model

pytestmark = [pytest.mark.exports, pytest.mark.xdist_group("exports")]


@pytest.fixture
def converted(first, monkeypatch):
    monkeypatch.setattr(gguf, "_convert", lambda job, merged, made, kind: shutil.copyfile(first[1], made))


def outline(report):
    proof = report["proof"]
    return proof["verdict"], proof["same"], {one["what"] for one in proof["differences"]}


def editing_modelfile(monkeypatch, old, new):
    write = ollama.modelfile
    monkeypatch.setattr(ollama, "modelfile", lambda job: write(job).replace(old, new))


def test_a_gguf_answers_as_trained(first):
    assert outline(first[0]) == ("pass", 16, set())
    assert (first[0]["proof"]["runtime"], first[0]["warnings"]) == ("llama-server b9222", [])


def test_ollama_answers_as_trained(trained, converted, tmp_path):
    report = trained.export(tmp_path, "ollama")
    assert outline(report) == ("pass", 16, set())
    assert [warning["code"] for warning in report["warnings"]] == ["export.tool_order"]
    lines = (tmp_path / "output" / "Modelfile").read_text().splitlines()
    assert {"FROM ./tiny-f16.gguf", 'PARAMETER stop "<|done|>"', "PARAMETER repeat_penalty 1"} < set(lines)


def test_ollama_adds_the_system_prompt_that_every_row_has(trained, converted, tmp_path):
    def with_system(*texts):
        rows = [
            {"messages": [{"role": "system", "content": text}, *row["messages"]]}
            for text, row in zip(texts, exporting.CHATS, strict=False)
        ]
        (folder := tmp_path / str(len(set(texts)))).mkdir()
        report = trained.export(
            folder, "ollama", "Q8_0", rows=[("train", trained.data(rows, folder.name)["path"])]
        )
        assert "prompt" not in outline(report)[2]
        return (folder / "output" / "Modelfile").read_text(), [
            warning["code"] for warning in report["warnings"]
        ]

    system = 'Say "hi",\n\tbriefly.\n'
    text, warnings = with_system(system, system)
    assert (f'SYSTEM """{system}"""' in text, warnings) == (True, [])
    text, warnings = with_system("One.", "Two.")
    assert ("SYSTEM" in text, warnings) == (False, ["export.system"])


@pytest.mark.parametrize("to", ["gguf", "ollama"])
def test_a_quantized_one_sits_the_exam_beside_the_original(trained, converted, tmp_path, to):
    report = trained.export(tmp_path, to, "Q8_0", exam=True)
    assert report["proof"]["verdict"] == "pass"
    for role in ("original", "export"):
        rows = report["scores"][role]["rows"]
        assert [row["scores"]["exact_match"] for row in rows] == [1] * 18
        assert rows[16]["scores"]["exact_arguments"] == 1


def test_sealed_rows_whose_tools_ollama_rewrites_are_named(trained, converted, tmp_path):
    (warning,) = trained.export(tmp_path, "ollama", "Q8_0", exam=True, rows=trained.few())["warnings"]
    assert "2 of the sealed rows, first line 17" in warning["message"]


def test_a_wrong_template_fails_even_when_quantized(trained, converted, tmp_path, monkeypatch):
    editing_modelfile(monkeypatch, r"<|im_start|>assistant\n", r"<|im_start|>assistant \n")
    report = trained.export(tmp_path, "ollama", "Q8_0", rows=trained.few())
    assert outline(report) == ("fail", 0, {"prompt"})
    first = report["proof"]["differences"][0]
    assert (first["row"], first["what"], first["at"]) == ("train line 1", "prompt", 25)


def test_a_missing_stop_token_fails_even_when_quantized(trained, first, tmp_path, monkeypatch):
    ends = exporting.tokenizer().convert_tokens_to_ids([exporting.END, "</s>"])
    right, wrong = (b"ggml.eos_token_id" + struct.pack("<II", 4, end) for end in ends)  # 4 is its type.
    damaged = first[1].read_bytes().replace(right, wrong)
    monkeypatch.setattr(gguf, "_convert", lambda job, merged, made, kind: made.write_bytes(damaged))
    rows = trained.few()
    assert outline(trained.export(tmp_path, "gguf", "Q8_0", rows=rows)) == ("fail", 0, {"stop"})


def test_an_adapter_at_the_wrong_scale_fails(trained, tmp_path, tmp_path_factory, monkeypatch):
    """As llama.cpp's adapter converter reads it, without rsLoRA."""
    misread = shutil.copytree(trained.subject["adapter"], tmp_path_factory.mktemp("misread") / "adapter")
    path, merge = str(misread / "adapter_config.json"), merging.merge_into
    write_json(path, {**read_json(path), "use_rslora": False})
    monkeypatch.setattr(merging, "merge_into", lambda base, adapter, *more: merge(base, misread, *more))
    proof = trained.export(tmp_path, "gguf", rows=trained.few())["proof"]
    assert proof["verdict"] == "fail"
    assert [(one["what"], one["near_tie"]) for one in proof["differences"]] == [("answer", False)] * 2


@pytest.mark.parametrize(("to", "program"), [("gguf", "server"), ("ollama", "ollama")])
def test_without_its_runtime_it_is_unknown(trained, converted, tmp_path, to, program):
    tools = {**exporting.tools(), program: None, "why_missing": "No channel."}
    proof = trained.export(tmp_path, to, tools=tools, rows=trained.few())["proof"]
    assert (proof["verdict"], proof["why"].endswith("No channel.")) == ("unknown", True)


@pytest.mark.parametrize("to", ["gguf", "ollama"])
def test_a_file_that_does_not_load_fails(trained, first, tmp_path, monkeypatch, to):
    damaged = first[1].read_bytes().replace(b"blk.1.attn_q.", b"blk.1.attn_x.")
    monkeypatch.setattr(gguf, "_convert", lambda job, merged, made, kind: made.write_bytes(damaged))
    proof = trained.export(tmp_path, to, rows=trained.few())["proof"]
    assert (proof["verdict"], "does not load" in proof["why"]) == ("fail", True)


def test_a_quantization_without_the_quantizer_is_refused(trained, tmp_path):
    tools = {**exporting.tools(), "quantizer": None}
    assert trained.export(tmp_path, "gguf", "Q4_K_M", tools=tools)["code"] == "export.no_tools"


@pytest.mark.parametrize(
    "lacking", ["architecture OPTForCausalLM", pytest.param("tokenizer", marks=pytest.mark.slow)]
)
def test_what_llama_cpp_lacks_is_refused(trained, tmp_path, tmp_path_factory, lacking):
    from transformers import OPTConfig, OPTForCausalLM

    base = tiny_model.build(tmp_path_factory.mktemp("base"))
    if lacking != "tokenizer":
        sizes = {"hidden_size": 32, "ffn_dim": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
        OPTForCausalLM(OPTConfig(vocab_size=259, **sizes)).save_pretrained(base)
    seals.seal(str(base), "f0")
    subject = {
        **trained.subject,
        "adapter": None,
        "model": str(base),
        "base_model": model_files.pin(str(base), None)[0],
    }
    told = trained.export(tmp_path, "gguf", subject=subject, rows=trained.few())
    assert (told["code"], lacking in told["error"]) == ("export.unsupported", True)
