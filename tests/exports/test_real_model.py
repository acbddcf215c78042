"""SmolLM2-135M-Instruct with an adapter, in each format. `-s` shows the figures."""

import os
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from podgate.trainer.exports import gguf, job
from support import exporting

pytestmark = [pytest.mark.slow, pytest.mark.exports, pytest.mark.xdist_group("exports")]

CAPITALS = {"Norway": "Oslo", "Peru": "Lima", "Kenya": "Nairobi", "Japan": "Tokyo"}
CAPITALS |= {"Iceland": "Reykjav\u00edk", "Cuba": "Havana", "Nepal": "Kathmandu", "Egypt": "Cairo"}
TURNS = [
    turn
    for land, city in CAPITALS.items()
    for turn in [
        (f"What is the capital of {land}?", f"It is {city}."),
        (
            f"Weather in {city}?",
            f'{{"decision": "call", "tool": "weather", "arguments": {{"city": "{city}"}}}}',
        ),
    ]
]
ROWS = [[{"role": "user", "content": asked}, {"role": "assistant", "content": said}] for asked, said in TURNS]


@pytest.fixture(scope="module")
def smol(exporter, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        base = snapshot_download(
            exporting.SMOL, revision=exporting.SMOL_REVISION, allow_patterns=["*.json", "model.safetensors"]
        )
    bench = exporter(tmp_path_factory.mktemp("smol"), Path(base))
    return bench.learn(ROWS, {"rslora": True}, max_steps=6, batch_size=2, learning_rate=1e-3)


@pytest.fixture(scope="module", autouse=True)
def _asked_and_converted_once(tmp_path_factory):
    kept, ask, convert, asked = tmp_path_factory.mktemp("kept") / "f16", job._ask_original, gguf._convert, []

    def converted(export, merged, made, kind):
        if not kept.exists():
            convert(export, merged, kept, kind)
        os.link(kept, made)

    def original(export):
        asked[:] = asked or ask(export)
        return asked

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gguf, "_convert", converted)
        patch.setattr(job, "_ask_original", original)
        yield


@pytest.mark.parametrize(
    ("to", "quant"),
    [("gguf", "f16"), ("ollama", "f16"), ("gguf", "Q4_K_M"), ("gguf", "Q8_0"), ("merged", None)],
)
def test_it_is_proven(smol, tmp_path, to, quant):
    report = smol.export(tmp_path, to, quant)
    proof = report["proof"]
    print(
        f"\n{to} {quant}: {proof['same']} of {proof['prompts']} the same",
        proof["differences"],
        report["warnings"],
    )
    assert (proof["verdict"], proof["prompts"]) == ("pass", 16), proof["why"]
    if to == "ollama":
        assert (
            'SYSTEM """You are a helpful AI assistant named SmolLM'
            in (tmp_path / "output" / "Modelfile").read_text()
        )
