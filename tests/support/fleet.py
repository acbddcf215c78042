"""Pods that hold the practice project."""

import contextlib
import os
import shutil

from podgate.practice.pods import PracticePod
from podgate.practice.project import uv


def member(ssh_pod, project, name="pod1", **options):
    pod = ssh_pod(name, venv=False, **options)
    project.check_out(pod.project)
    return pod


def entry(pod, **more):
    return {**pod.entry(), "project": str(pod.project), **more}


def install(project, pod, *requirements, **options):
    wheels = (str(project.wheel(requirement, folder=pod.home, **options)) for requirement in requirements)
    uv(pod.home, "pip", "install", "--reinstall", "--python", str(pod.venv), *wheels)


def stock_entry(pod):
    """As `pods add` writes a pod, but for the workspace."""
    return {key: value for key, value in pod.entry().items() if key != "venv"}


@contextlib.contextmanager
def stock_pod(root, name):
    """A pod with the system's python3 and this machine's package index, and no uv."""
    pod = PracticePod(root, name)
    settings = {key: value for key, value in os.environ.items() if key.startswith(("PIP_", "UV_"))}
    pod.start(env={**settings, "HF_HOME": str(pod.workspace / "hf"), "PATH": f"{pod.bin}:/usr/bin:/bin"})
    for program in ("python3", "uv"):
        (pod.bin / program).unlink()
    try:
        yield pod
    finally:
        pod.stop()
        shutil.rmtree(pod.folder)  # It holds gigabytes.
