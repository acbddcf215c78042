"""What the tiny model does not have: a start token, 4-bit weights, and an architecture for Ollama's own engine."""

import pytest
from huggingface_hub import snapshot_download
from tokenizers import processors
from transformers import AutoTokenizer, Qwen3Config, Qwen3ForCausalLM, set_seed

from podgate.trainer.encoding import chat
from podgate.trainer.exports import cases
from support import exporting

pytestmark = [pytest.mark.slow, pytest.mark.exports, pytest.mark.xdist_group("exports")]


@pytest.fixture(scope="module")
def started(exporter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("started")
    tokenizer = exporting.tokenizer("{{ bos_token }}" + exporting.TEMPLATE)
    adding = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.backend_tokenizer.post_processor = adding
    tokenizer.save_pretrained(exporting.build(folder / "base"))
    bench = exporter(folder, folder / "base")
    bench.learn(exporting.CHATS[:2], {"rank": 16}, max_steps=50, batch_size=2)
    return bench


@pytest.fixture(scope="module")
def qwen3(exporter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen3")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        source = snapshot_download(exporting.SMOL, revision=exporting.SMOL_REVISION, allow_patterns="*.json")
    AutoTokenizer.from_pretrained(source).save_pretrained(folder / "base")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 32}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    set_seed(0)
    Qwen3ForCausalLM(Qwen3Config(vocab_size=49152, initializer_range=0.2, **sizes, **heads)).save_pretrained(
        folder / "base"
    )
    bench = exporter(folder, folder / "base")
    bench.rows = bench.data([{**row, "messages": row["messages"][:-1]} for row in exporting.ROWS[-3:]])
    asked = chat.OWN | {"text": chat.shipped()["qwen3"], "variables": {"enable_thinking": False}}
    bench.subject = {"name": "qwen3", "base_model": bench.pin(), "model": None, "adapter": None}
    bench.subject |= {"quantized": False, "chat": asked}
    return bench


def test_qwen3_without_thinking_is_asked_as_trained(qwen3, tmp_path, monkeypatch):
    """It is not trained, so it never stops."""
    monkeypatch.setattr(cases, "LIMIT_WITHOUT_ANSWER", 3)
    proof = qwen3.export(tmp_path, "gguf", "f32")["proof"]
    assert (proof["verdict"], proof["same"]) == ("unknown", 3), proof


def test_ollamas_own_engine_is_proven_too(qwen3, tmp_path, monkeypatch):
    """It splits text as Qwen's tokenizer does, whichever the file has. The two agree on these prompts."""
    monkeypatch.setattr(cases, "LIMIT_WITHOUT_ANSWER", 3)
    rows = qwen3.data([[{"role": "user", "content": word}] for word in ("hello", "bye")], "words")
    proof = qwen3.export(
        tmp_path, "ollama", "f32", subject={**qwen3.subject, "chat": None}, rows=[("train", rows["path"])]
    )["proof"]
    assert (proof["verdict"], proof["same"]) == ("unknown", 2), proof


@pytest.mark.parametrize("to", ["ollama", "gguf"])
def test_the_start_token_comes_once(started, tmp_path, to):
    proof = started.export(tmp_path, to)["proof"]
    assert (proof["verdict"], proof["same"]) == ("pass", 2), proof


def test_an_adapter_on_4_bit_weights_is_merged_into_those(trained, tmp_path):
    subject = {**trained.subject, "quantized": True}
    proof = trained.export(tmp_path, "merged", subject=subject, rows=trained.few())["proof"]
    assert proof["verdict"] != "fail" and proof["same"] == 2, proof
