"""Building the tools on a pod."""

import os
import subprocess
from pathlib import Path

import pytest

from podgate.agent import conda, llama
from podgate.errors import PodError
from podgate.shipping.tools import llama_tools
from support import exporting
from support.fleet import stock_entry, stock_pod
from support.workspace import script


def tools_on(workspace, pod, to):
    lab = workspace.configure({"stock": stock_entry(pod)}).lab()
    return llama_tools(lab, lab.fleet.select(["stock"])[0], to)


@pytest.mark.exports
def test_a_program_that_cannot_be_had_costs_only_itself(workspace, ssh_pod):
    pod = ssh_pod("stock", venv=False)
    exporting.share_with(pod)
    home = pod.home / ".cache" / "podgate" / "llama"
    next(home.glob("ollama-*")).unlink()
    script(pod.bin / "micromamba", 'mkdir -p "$7/bin"; touch "$7/bin/ollama"; echo "No channel." >&2; exit 1')
    found = tools_on(workspace, pod, "ollama")
    assert (found["ollama"], set(found["versions"])) == (None, {"converter", "llama.cpp"})
    assert found["why_missing"] == "ollama 0.24.0 could not be installed: micromamba: No channel."
    assert Path(found["server"]).exists() and not list(home.glob("ollama*"))
    assert tools_on(workspace, pod, "gguf")["why_missing"] == ""


def test_a_source_with_another_hash_is_not_used(workspace, ssh_pod, tmp_path):
    (tmp_path / "index").mkdir()
    (tmp_path / "index" / "llama_cpp_python-0.3.23.tar.gz").write_text("something else")
    pod = ssh_pod("stock", venv=False, env={"PIP_FIND_LINKS": str(tmp_path / "index")})
    with pytest.raises(PodError, match="does not have the pinned hash"):
        tools_on(workspace, pod, "gguf")
    assert os.listdir(pod.home / ".cache" / "podgate" / "llama") == ["builds"]


def test_a_mirror_in_condas_settings_is_used(tmp_path):
    (tmp_path / "condarc").write_text("channels:\n  - defaults\nchannel_alias: 'file:///mirror/'\n")
    assert conda._channel({"CONDARC": str(tmp_path / "condarc")}) == "file:///mirror/conda-forge"


@pytest.mark.slow
@pytest.mark.exports
def test_a_pod_with_only_python_gets_them_all(workspace, tmp_path):
    with stock_pod(tmp_path, "stock") as pod:
        found = tools_on(workspace, pod, "ollama")
        assert (found["versions"], found["why_missing"]) == (llama.VERSIONS, "")
        said = subprocess.run([found["server"], "--version"], capture_output=True, text=True, check=True)
        assert "version" in said.stderr
