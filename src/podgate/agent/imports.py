"""Import the libraries that a launch needs, in the canonical venv, and ask torch for the GPUs."""

from __future__ import annotations

import json
from typing import Mapping, TypedDict

from podgate.agent import commands, packages, venvs
from podgate.agent.environment import interpreter
from podgate.agent.site import Site

# A first import of torch from a network volume takes minutes.
SECONDS = 300
# Each answer is printed as it comes, so that a crash is laid at the right library's door.
PROGRAM = """
import importlib, json, sys
for name, module in json.loads(sys.argv[1]).items():
    failure, gpus = None, None
    try:
        imported = importlib.import_module(module)
        if module == "torch":
            gpus = imported.cuda.device_count() if imported.cuda.is_available() else 0
    except BaseException as error:
        failure = "%s: %s" % (type(error).__name__, (str(error).splitlines() or [""])[0][:200])
    print("\\npodgate:" + json.dumps([name, failure, gpus]), flush=True)
"""


class Imports(TypedDict):
    failures: dict[str, str]
    torch_gpus: int | None


def for_launch(site: Site, env: Mapping[str, str]) -> Imports:
    venv = venvs.inspect(site["venv"], env, SECONDS)
    if venv["broken"]:
        return Imports(failures={}, torch_gpus=None)  # The venv rule says so.
    libraries = venv["libraries"]
    needed = [*map(packages.normal, site["policy"]["watch"]), *(["torch"] if site["gpus"] else [])]
    optional = [*map(packages.normal, site["policy"]["watch_if_installed"]), "torch"]
    names = [*needed, *(name for name in optional if name in libraries)]
    modules = {n: libraries[n]["module"] if n in libraries else n.replace("-", "_") for n in names}
    return attempt(site["venv"], modules, env)


def attempt(venv: str, modules: dict[str, str], env: Mapping[str, str]) -> Imports:
    output = commands.run([interpreter(venv), "-I", "-c", PROGRAM, json.dumps(modules)], env, SECONDS)
    answers = [json.loads(line[8:]) for line in output.out.splitlines() if line.startswith("podgate:")]
    failures = {name: failure for name, failure, _ in answers if failure}
    if len(answers) < len(modules):
        failures[list(modules)[len(answers)]] = f"the interpreter died ({output.complaint})"
    torch_gpus = next((gpus for _, _, gpus in answers if gpus is not None), None)
    return Imports(failures=failures, torch_gpus=torch_gpus)
