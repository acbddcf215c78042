"""Find a recipe's script or function on a pod, or send it there, and check that git has it as it is."""

import functools
import hashlib
import json
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from podgate.agent import command, files
from podgate.agent.findings import Finding, demote, faults, from_json
from podgate.errors import Blocked
from podgate.fleet.lab import Lab
from podgate.fleet.link import Link
from podgate.fleet.pods import Pod
from podgate.workspace.folder import resolve


def inspect_script(
    lab: Lab, pod: Pod, written: str, recipe_file: Path, words: list[str], venv: str | None = None
) -> tuple[command.Script, list[Finding]]:
    link, ours = lab.link(pod), resolve(written, recipe_file)
    site = link.site_with(venv)
    inspected = link.remote(command.inspect, 120)(site, list(_places(written, ours, pod)), words)
    if inspected["script"] is None and not pod.project and ours.is_file():
        # With no checkout on the pod, git is asked here.
        inspected = command.inspect({**site, "project": str(ours.parent)}, [str(ours)], words, to_send=True)
        problems = demote(from_json(inspected["findings"], pod.name), lab.fleet.policy.allow)
        if faults(problems) or not inspected["script"]:
            raise Blocked.by(problems)
        return _send(link, inspected["script"]), problems
    problems = from_json(inspected["findings"], pod.name)
    script = inspected["script"]
    if script is None:
        raise Blocked.by(problems)
    if not faults(problems) and ours.is_file() and files.sha256_of(str(ours)) != script["sha256"]:
        message = f"{script['path']} is not the same as {ours}, beside the recipe"
        problems.append(
            Finding("command.differs", "error", message, "Push it, and run `podgate sync`.", pod.name)
        )
    return script, demote(problems, lab.fleet.policy.allow)


def is_as_approved(link: Link, approved: command.Script, venv: str | None) -> bool:
    if approved.get("sent"):
        holds = link.remote(files.holds)
        return all(
            holds(f"{approved['root']}/{name}", sha256) for name, sha256 in command.code_of(approved).items()
        )
    return bool(
        link.remote(command.inspect, 120)(link.site_with(venv), [approved["path"]], [])["script"] == approved
    )


def _send(link: Link, script: command.Script) -> command.Script:
    """With what it imports and names, laid out as in the checkout, in a folder that is called after their hashes."""
    root, own = Path(script["root"]), os.path.relpath(script["path"], script["root"])
    code = command.code_of(script)
    if outside := [name for name in code if name.startswith("..")]:
        message = f"{own} imports {outside[0]}, which is outside its checkout and so cannot be sent"
        raise Blocked("command.untracked", message, "Commit it to the project.", link.pod.name)
    folder = link.pod.own("code", hashlib.sha256(json.dumps(code, sort_keys=True).encode()).hexdigest()[:16])
    for name, sha256 in code.items():
        mode = 0o755 if os.access(root / name, os.X_OK) else 0o644
        link.ensure(f"{folder}/{name}", sha256, functools.partial(files.read, str(root / name)), mode)
    return cast(command.Script, {**script, "path": f"{folder}/{own}", "root": folder, "sent": True})


def _places(written: str, ours: Path, pod: Pod) -> Iterator[str]:
    """Beside the recipe, then at that place in the pod's checkout, then from the top of that checkout."""
    home = pod.project or pod.workspace
    top = next((folder for folder in ours.parents if (folder / ".git").exists()), None)
    if pod.address is None:
        yield str(ours)
    elif top and not written.startswith("/"):
        yield posixpath.join(home, ours.relative_to(top).as_posix())
    yield posixpath.join(home, written)
