"""The venv that podgate builds for its trainer.

It is built in a folder of its pod's own, and only then given its name, by a link. So a build that was
interrupted is never found, and pods that share a volume need no lock between them.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from typing import Any, Iterable, Mapping, TypedDict

from podgate.agent import commands, gpus, imports, indexes, locks, packages, uv
from podgate.agent.environment import interpreter, job_environment
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site, own_path
from podgate.agent.work import Meter

PINS = {
    "transformers": "5.27.1",
    "trl": "1.20.0",
    "peft": "0.22.0",
    "accelerate": "1.16.0",
    "datasets": "5.2.0",
    "huggingface_hub": "2.8.0",
    "safetensors": "0.8.0",
    "tokenizers": "0.23.3",
}
EXTRAS = {
    "bitsandbytes": "0.50.2",
    "deepspeed": "0.20.4",
    "fastapi": "0.165.2",
    "liger-kernel": "0.8.7",
    "openai": "3.76.1",
    "tensorboard": "2.22.0",
    "uvicorn": "0.58.0",
    "wandb": "0.32.0",
}
# An index has one build of each torch: for CUDA 13 of the first, and for CUDA 12 of the second.
TORCH, TORCH_FOR_CUDA_12 = "2.13.0", "2.8.0"
CUDA_13_DRIVER, CUDA_13_CAPABILITY, CUDA_12_DRIVER = 580, 7.5, 525
PYTHONS, OTHER_PYTHON = ((3, 11), (3, 13)), ">=3.11,<3.14"
IMPORTED = ("peft", "trl")  # The first imports torch and transformers.
ANNOUNCED = re.compile(r"Downloading (\S+) \(([\d.]+)([KMG])iB\)")
SECONDS = 900


class Managed(TypedDict):
    path: str
    pins: list[str]
    packages: dict[str, str] | None  # All that it holds, or None until it is built.


def needed_by(recipe: Mapping[str, Any]) -> dict[str, str]:
    """The libraries that only some recipes need, each with the key that asks for it. See messages.Recipe."""
    needed = dict.fromkeys(recipe["report_to"], "report_to")
    if recipe["quantization"] == "4bit":
        needed["bitsandbytes"] = "quantization"
    if recipe["resources"]["strategy"].startswith("zero"):
        needed["deepspeed"] = "resources.strategy"
    if recipe["train"]["settings"].get("use_liger_kernel"):
        needed["liger-kernel"] = "train.use_liger_kernel"
    return needed


def look(site: Site, extras: list[str]) -> Managed:
    env = job_environment(site)
    pins = _pins(_torch(site, env), extras)
    path = _path(site, env, pins)
    held = packages.installed(packages.site_packages(path)) if os.path.exists(interpreter(path)) else {}
    is_whole = all(packages.normal(pin.partition("==")[0]) in held for pin in pins)
    return Managed(path=path, pins=pins, packages={n: held[n]["build"] for n in held} if is_whole else None)


def current(site: Site) -> list[str]:
    """The path of every venv that some recipe would get on this pod."""
    env = job_environment(site)
    sets = (some for size in range(len(EXTRAS) + 1) for some in itertools.combinations(EXTRAS, size))
    torch = _torch(site, env)
    return [_path(site, env, _pins(torch, some)) for some in sets]


def build(site: Site, extras: list[str]) -> None:
    wanted = look(site, extras)
    link = wanted["path"]
    locks.take(f"venv:{link}", wait=True)  # Held until this job ends.
    if look(site, extras)["packages"]:
        return
    folder = f"{link}.{site['name']}.{os.uname().nodename}"
    with contextlib.suppress(FileNotFoundError):  # Its interpreter is gone, as after a change of image.
        os.unlink(link)
    shutil.rmtree(folder, ignore_errors=True)
    try:
        _install(site, folder, wanted["pins"])
        os.symlink(os.path.basename(folder), link)
    except (AgentError, OSError):
        shutil.rmtree(folder, ignore_errors=True)
        if not look(site, extras)["packages"]:  # Or another pod of the volume was first.
            raise


def _pins(torch: str, extras: Iterable[str]) -> list[str]:
    versions = {"torch": torch, **PINS, **{name: EXTRAS[name] for name in sorted(extras)}}
    return [f"{name}=={version}" for name, version in versions.items()]


def _path(site: Site, env: Mapping[str, str], pins: list[str]) -> str:
    identity = [pins, sys.version_info[:2], os.uname().machine, env.get("UV_TORCH_BACKEND")]
    return own_path(site, "venvs", hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12])


def _torch(site: Site, env: Mapping[str, str]) -> str:
    if site["gpus"] == 0 or not commands.find("nvidia-smi", env.get("PATH")):
        return TORCH
    driver, capability = gpus.driver(env, site["policy"]["probe_seconds"])
    if driver and driver < CUDA_12_DRIVER:
        raise AgentError(f"the NVIDIA driver is {driver}, and torch needs {CUDA_12_DRIVER} or later")
    # Newer drivers run CUDA 12 too, so that is the choice wherever something is unknown.
    return TORCH if driver >= CUDA_13_DRIVER and capability >= CUDA_13_CAPABILITY else TORCH_FOR_CUDA_12


def _install(site: Site, folder: str, pins: list[str]) -> None:
    env = indexes.for_uv(job_environment(site))
    env.setdefault("UV_PYTHON_INSTALL_DIR", own_path(site, "venvs", "python"))
    tool, fits = uv.Uv(site, env, SECONDS), PYTHONS[0] <= sys.version_info[:2] <= PYTHONS[1]
    Meter("making the venv")
    python = os.path.realpath(sys.executable) if fits else OTHER_PYTHON
    tool("/", "venv", "--no-project", "--python", python, folder)
    Meter("choosing packages")
    said = _followed(tool.start("pip", "install", "--python", interpreter(folder), *pins))
    if said.status:
        raise uv.failure(said)
    Meter("trying the imports")
    for name, failure in imports.attempt(folder, {name: name for name in IMPORTED}, env)["failures"].items():
        raise AgentError(f"{name} does not import: {failure}")


def _followed(process: subprocess.Popen[str]) -> commands.Output:
    """uv says when each large download begins and ends, and that is all the progress that it gives."""
    assert process.stdout
    sizes: dict[str, int] = {}
    lines, done = [], 0
    for line in process.stdout:
        lines.append(line)
        print(commands.without_passwords(line), end="", flush=True)
        if announced := ANNOUNCED.match(line):
            sizes[announced[1]] = int(float(announced[2]) * 1024 ** " KMG".index(announced[3]))
        elif line.split()[:1] == ["Downloaded"]:
            done += sizes.get(line.split()[1], 0)
        is_downloading = done < sum(sizes.values())
        Meter("downloading", sum(sizes.values()), done) if is_downloading else Meter("installing")
    return commands.Output(process.wait(), "", "".join(lines))
