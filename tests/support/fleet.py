"""Pods that hold the practice project."""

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
