"""Pods as they are rented. These tests install the real training libraries."""

import json
import subprocess
from pathlib import Path

import pytest

from support.fleet import stock_pod
from support.promoting import RULES, write_track
from support.runs import commit_script, read, script_recipe

pytestmark = pytest.mark.slow
SCORING = "from helper import ONE\n\ndef score(completions, **_):\n    return [ONE] * len(completions)\n"


def test_from_pods_add_to_a_champion(direct, model, tmp_path):
    with stock_pod(tmp_path, "rented") as pod:
        login = ["ssh", "-p", str(pod.port), "-i", str(pod.identity_file), f"{pod.entry()['user']}@127.0.0.1"]
        assert subprocess.run(
            ["/usr/bin/python3", "-I", "-c", "import torch"], capture_output=True
        ).returncode
        direct.configure(defaults={"workspace": str(pod.workspace)})
        direct("pods", "add", pod.name, " ".join(login))
        assert direct("health")["pods"][pod.name]["healthy"]
        commit_script(direct.root, "ONE = 1.0\n", "helper.py")
        commit_script(direct.root, SCORING, "scoring.py")
        write_track(
            direct, model, promotion={**RULES, "function": "scoring.py:score"}, chat_template="chatml"
        )

        waiting = direct("train", "recipe.yaml", expect=3)
        assert "building the trainer's venv on rented" in waiting.err
        trained = direct("approve", waiting["run"], "--by", "ada")
        measured = direct("eval", trained["run"])
        gate = direct("promote", trained["run"], expect=3)["gate"]["id"]

        assert (measured["verdict"], measured["models"]["candidate"]["metrics"]["score"]) == ("wins", 1)
        assert direct("approve", gate, "--by", "ada")["champion"] == trained["checkpoint"]
        manifest = read(Path(trained["dir"], "run_manifest.json"))
        assert manifest["python"]["prefix"] == manifest["managed"]["path"]
        assert manifest["managed"]["packages"]["torch"].startswith("2.13.0")
        assert "<|im_start|>" in manifest["chat"]["text"]

        commit_script(direct.root)
        script_recipe(direct)
        output = direct("train", "recipe.yaml", "--confirm-experiment")["output"]
        assert json.loads(Path(output, "result.json").read_text())["prefix"] == manifest["managed"]["path"]
        assert manifest["managed"]["path"] in direct.text("sync").out
        assert len(list(pod.workspace.glob(".podgate/venvs/*.builds/*"))) == 1
