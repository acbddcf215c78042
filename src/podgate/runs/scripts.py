"""Find a recipe's script or function on a pod, and check that git has it as it is."""

import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from podgate.agent import command, files
from podgate.agent.findings import Finding, demote, faults, from_json
from podgate.errors import Blocked
from podgate.fleet.inventory import Pod
from podgate.fleet.lab import Lab
from podgate.workspace.folder import resolve


def inspect_script(
    lab: Lab, pod: Pod, written: str, recipe_file: Path, words: list[str]
) -> tuple[dict[str, Any], list[Finding]]:
    link, ours = lab.link(pod), resolve(written, recipe_file)
    inspected = link.remote(command.inspect, 120)(link.site, list(_places(written, ours, pod)), words)
    problems = from_json(inspected["findings"], pod.name)
    script = inspected["script"]
    if script is None:
        raise Blocked.by(problems)
    if not faults(problems) and ours.is_file() and files.sha256_of(str(ours)) != script["sha256"]:
        message = f"{script['path']} is not the same as {ours}, beside the recipe"
        problems.append(
            Finding("command.differs", "error", message, "Push it, and run `podgate sync`.", pod.name)
        )
    return dict(script), demote(problems, lab.fleet.policy.allow)


def _places(written: str, ours: Path, pod: Pod) -> Iterator[str]:
    """Beside the recipe, then at that place in the pod's checkout, then from the top of that checkout."""
    home = pod.project or pod.workspace
    top = next((folder for folder in ours.parents if (folder / ".git").exists()), None)
    if pod.address is None:
        yield str(ours)
    elif top and not written.startswith("/"):
        yield posixpath.join(home, ours.relative_to(top).as_posix())
    yield posixpath.join(home, written)
