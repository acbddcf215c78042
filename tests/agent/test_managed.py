"""The trainer's own venv, built by real uv from small wheels that stand for the training libraries."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import metadata
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from podgate.agent import indexes, managed
from podgate.errors import PodError, PodgateError
from podgate.fleet.health import examine
from podgate.fleet.managed import trainer_venv
from support.fleet import stock_entry
from support.workspace import script, until

ROOT = Path(__file__).parents[2]


@pytest.fixture
def pod(ssh_pod, project):
    pod = ssh_pod("stock", venv=False)
    (project.author / "pip.conf").write_text(f"[global]\nfind-links = {pod.home}\n")
    pod.start(env={"PIP_CONFIG_FILE": str(project.author / "pip.conf"), "PIP_NO_INDEX": "1"})
    for name, version in {
        "torch": managed.TORCH,
        **managed.PINS,
        "deepspeed": managed.EXTRAS["deepspeed"],
    }.items():
        project.wheel(f"{name}=={version}", folder=pod.home)
    return pod


@pytest.fixture
def lab(workspace, pod):
    with workspace.configure({pod.name: {**stock_entry(pod), "gpus": None}}).lab() as made:
        yield made


@pytest.fixture
def link(lab):
    return lab.link(lab.fleet.pod("stock"))


def builds(pod):
    return sorted(pod.workspace.glob(".podgate/venvs/*.builds/*"))


def test_the_pins_are_those_that_podgate_is_tested_with():
    tested = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines()[1:])
    pins = {"torch": managed.TORCH, **managed.PINS, **managed.EXTRAS}
    assert {name for name in pins if tested.get(name) != pins[name]} == {"liger-kernel", "wandb"}


def test_the_pins_install_on_the_oldest_python_that_is_used():
    oldest = ".".join(map(str, managed.PYTHONS[0]))
    assert [
        name for name in managed.PINS if oldest not in SpecifierSet(metadata(name)["Requires-Python"])
    ] == []


def test_it_is_built_once_for_each_set_of_pins_from_the_index_that_pip_has(lab, link, pod, caplog):
    assert examine(lab, link.pod, "launch").findings == []
    caplog.set_level("INFO", "podgate")
    with ThreadPoolExecutor(2) as pool:
        (path, record), other = pool.map(lambda _: trainer_venv(lab, link.pod), range(2))
    assert (path, record) == other == trainer_venv(lab, link.pod)
    assert record["packages"]["trl"] == managed.PINS["trl"]
    assert caplog.messages[0].startswith("building the trainer's venv on stock")
    assert (
        len(list(pod.workspace.glob(".podgate/venvs/*/pyvenv.cfg"))) == 2
    )  # The folder, and the link to it.
    built = builds(pod)
    assert trainer_venv(lab, link.pod)[0] == path
    assert builds(pod) == built
    larger, record = trainer_venv(lab, link.pod, ["deepspeed"])
    assert larger != path
    assert "deepspeed" in record["packages"]
    assert not (pod.workspace / ".venv").exists()


def test_an_interrupted_build_is_never_used(lab, link, pod):
    real, hold = os.path.realpath(pod.bin / "uv"), pod.home / "hold"
    (pod.bin / "uv").unlink()
    script(
        pod.bin / "uv",
        f'{real} "$@" || exit\nif [ "$1" = pip ] && [ -e {hold} ]; then echo $$ > {hold}; sleep 60; fi',
    )
    hold.touch()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(trainer_venv, lab, link.pod)
        until(hold.read_text)
        watcher, work = json.loads((builds(pod)[0] / "started.json").read_text())["processes"]
        os.kill(watcher["pid"], signal.SIGKILL)
        os.killpg(work["pid"], signal.SIGKILL)
        with pytest.raises(PodError, match="processes are gone"):
            first.result()
    assert link.remote(managed.look)(link.site, [])["packages"] is None
    hold.unlink()
    path, _ = trainer_venv(lab, link.pod)
    subprocess.run([f"{path}/bin/python", "-c", "import trl"], check=True)

    os.unlink(f"{path}/bin/python")  # As after a change of image.
    os.unlink(f"{path}/bin/python3")
    assert trainer_venv(lab, link.pod)[0] == path
    subprocess.run([f"{path}/bin/python", "-c", "import trl"], check=True)


def test_a_failed_build_names_the_cause_and_leaves_no_venv(lab, link, pod):
    with pytest.raises(PodgateError, match="bitsandbytes") as failure:
        trainer_venv(lab, link.pod, ["bitsandbytes"])
    assert failure.value.findings[0].code == "venv.build_failed"
    assert not list(pod.workspace.glob(".podgate/venvs/*/pyvenv.cfg"))


@pytest.mark.parametrize(
    ("driver", "capability", "torch"),
    [
        ("580.65.06", "9.0", "2.13.0"),
        ("570.86", "9.0", "2.8.0"),
        ("580.65.06", "7.0", "2.8.0"),
        ("?", "?", "2.8.0"),
    ],
)
def test_torch_suits_the_driver(link, pod, driver, capability, torch):
    script(
        pod.bin / "nvidia-smi", f"case $1 in *driver_version) echo '{driver}';; *) echo '{capability}';; esac"
    )
    assert link.remote(managed.look)(link.site, [])["pins"][0] == f"torch=={torch}"


def test_a_driver_that_no_torch_runs_on_is_refused(lab, link, pod):
    script(pod.bin / "nvidia-smi", "echo 470.57.02")
    with pytest.raises(PodgateError, match="driver is 470, and torch needs 525"):
        trainer_venv(lab, link.pod)


@pytest.mark.slow
def test_an_old_uv_is_passed_over(lab, link, pod):
    (pod.bin / "uv").unlink()
    script(pod.bin / "uv", "echo 'uv 0.9.0 --output-format'")
    assert trainer_venv(lab, link.pod)[1]["packages"]
    assert (pod.home / ".cache/podgate/tools/bin/uv").exists()


def test_an_index_that_is_named_to_uv_wins_over_pips(tmp_path):
    env = {
        "PIP_CONFIG_FILE": os.devnull,
        "XDG_CONFIG_HOME": str(tmp_path),
        "PIP_INDEX_URL": "http://127.0.0.1/pip",
    }
    assert indexes.for_uv(env)["UV_DEFAULT_INDEX"] == "http://127.0.0.1/pip"
    assert "UV_DEFAULT_INDEX" not in indexes.for_uv({**env, "UV_INDEX_URL": "http://127.0.0.1/uv"})
