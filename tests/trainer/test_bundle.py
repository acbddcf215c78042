"""The trainer as it travels to a pod: one zip, which must start in any venv."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from podgate.fleet.bundles import SOURCE, bundle


@pytest.fixture
def zipped(tmp_path):
    path = tmp_path / "trainer.zip"
    path.write_bytes(bundle("trainer", main="podgate.trainer.main").content)
    return path


def refusal_on(python, zipped):
    """With no site-packages."""
    asked, answered = zipped.with_name("request.json"), zipped.with_name("report.json")
    asked.write_text(json.dumps({"base_model": None}))
    subprocess.run([python, "-I", "-S", zipped, "probe", asked, answered], check=True)
    return [problem["code"] for problem in json.loads(answered.read_text())["problems"]]


def test_every_module_travels_in_a_package(zipped):
    names = set(zipfile.ZipFile(zipped).namelist())
    for file in (SOURCE / "trainer").rglob("*.py"):
        name = file.relative_to(SOURCE.parent)
        assert {str(name), str(name.with_name("__init__.py"))} <= names


def test_it_says_that_the_libraries_are_missing(zipped):
    assert refusal_on(sys.executable, zipped) == ["lib.missing"]


def test_it_says_that_python_38_is_too_old(zipped):
    python = next(Path.home().glob(".pyenv/versions/3.8*/bin/python3"), shutil.which("python3.8"))
    if not python:
        pytest.skip("needs Python 3.8")
    assert refusal_on(python, zipped) == ["lib.missing", "lib.unsupported"]
