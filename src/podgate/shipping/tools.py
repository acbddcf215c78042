"""Have llama.cpp's converter and programs, and Ollama, on a pod."""

import itertools

from podgate.agent import exports, llama
from podgate.agent.exports import Format
from podgate.agent.work import PROGRESS, RESULT
from podgate.errors import PodError
from podgate.fleet.jobs import Job, follow, how_it_ended, look_at, patiently, start
from podgate.fleet.lab import Lab
from podgate.fleet.link import call_of
from podgate.fleet.pods import Pod
from podgate.fleet.tooling import provide_uv
from podgate.ledger.runs import Progress

FIX = "Check the pod's disk and package index, and try again. `--as merged` needs no converter."


def llama_tools(lab: Lab, pod: Pod, to: Format) -> exports.Tools:
    """They are built if need be. A program that could not be had is tried again at the next export."""
    link, why_missing = lab.link(pod), ""
    try:
        if link.remote(llama.lacking)(to):
            provide_uv(link)
            why_missing = _build(lab, pod, to)
        return link.remote(llama.look)(to, why_missing)
    except PodError as error:
        message = f"llama.cpp's converter could not be installed: {error.findings[0].message}"
        raise PodError("export.no_tools", message, FIX, pod.name) from None


def _build(lab: Lab, pod: Pod, to: Format) -> str:
    """The job belongs to no run. Whoever needs the tools watches the build that is under way, or starts one."""
    link = lab.link(pod)
    home = link.remote(llama.home)()
    folders = (f"{home}/builds/{pod.name}-{to}-{number}" for number in itertools.count(1))
    folder = next(folder for folder in folders if look_at(link, folder)["state"] in ("absent", "running"))
    patiently(start, link, Job(folder, call_of(llama.build, link.site, to)))
    for status in follow(link, folder, (PROGRESS, RESULT)):
        told = status["files"].get(PROGRESS) or {"doing": "starting"}
        lab.report(
            Progress(**{**told, "doing": f"building the export's tools on {pod.name}: {told['doing']}"})
        )
    result = status["files"].get(RESULT) or {"error": how_it_ended(status)}
    if "error" in result:
        raise PodError("pod.failed", f"{result['error']} (the log is {folder}/log)", "")
    return str(result["value"])
