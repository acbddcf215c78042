"""The tutorial's podgate commands, typed at a terminal. The model is tiny, and the pod has a venv already."""

import json
import re
import shlex
from pathlib import Path

import pytest

from podgate.practice import instructions
from support import exporting
from support.direct import Direct

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def build_model(folder):
    """It is random, but writes no stray bytes, which each runtime turns into text in its own way."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(exporting.build(folder))
    stray = exporting.tokenizer().convert_tokens_to_ids([f"<0x{byte:02X}>" for byte in range(256)])
    model.lm_head.weight.data[stray] = 0
    model.save_pretrained(folder)


@pytest.mark.exports
def test_six_commands_lead_from_a_file_to_a_champion_and_its_export(tmp_path, ssh_pod):
    pod, shell, run = ssh_pod("rented"), Direct(tmp_path / "home"), None
    exporting.share_with(pod)
    build_model(tmp_path / "tiny")
    (shell.root / "alpaca.json").write_text(json.dumps(instructions.generate(30)))
    login = f"ssh {pod.entry()['user']}@127.0.0.1 -p {pod.port} -i {pod.identity_file}"
    own = {
        "init": ["--model", tmp_path / "tiny"],
        "pods": ["--workspace", pod.workspace, "--venv", pod.venv, "--gpus", "0"],
    }
    typed = re.findall(r"(?m)^\$ podgate (.*?)(?: && cd (\w+))?$", TUTORIAL.read_text())
    assert [line.split()[0] for line, _ in typed] == ["init", "pods", "sync", "train", "promote", "export"]

    for line, folder in typed:
        line = re.sub(r"train-\w+", run or "", re.sub(r"ssh [^\"]+", login, line))
        words = ["rented" if word == "pod1" else word for word in shlex.split(line)]
        reply = shell.at_terminal("approve\n", *words, *own.get(words[0], []))
        assert reply.status == 0, reply.out
        shell.root /= folder
        if words[0] == "train":
            (model,) = shell("models")["models"]
            run = model["run"]

    assert [(track["name"], track["champion"]) for track in shell("tracks")["tracks"]] == [
        ("alpaca", model["id"])
    ]
    assert [place["name"] for place in model["places"]] == ["rented"]
    (modelfile,) = re.findall(r"(?m)^\$ ollama create \w+ -f (\S+)$", TUTORIAL.read_text())
    assert (shell.root / modelfile).is_file()
