"""A sync plan as people read it."""

from collections.abc import Mapping

from podgate.agent.site import MANAGED
from podgate.agent.sync import code, venv
from podgate.agent.sync.steps import PodPlan
from podgate.fleet.pods import Pod
from podgate.report.document import Section, count

# Past this many, additions are counted. Anything that removes or replaces is always listed.
ADDITIONS_LISTED = 15


def section(pod: Pod, plan: PodPlan, has_workspace: bool, twins: Mapping[str, str | None]) -> Section:
    lines = [f"Makes the workspace {pod.workspace}."] * (not has_workspace)
    lines += [*_code(plan["code"]), *_venv(plan["venv"])]
    lines += ["Builds the trainer's venv, unless it is there."] * (pod.trainer_venv == MANAGED)
    rows = _packages(plan["venv"]) + [[f".env: {name}", edit, ""] for name, edit in plan["secrets"].items()]
    if not lines and not rows:
        lines = [f"Nothing to change. {_as_it_is(pod, plan['code'], plan['venv'])}".strip()]
    if plan["code"] and not plan["venv"]:
        lines.append("The venv is left alone, since the project has no uv.lock.")
    if plan["venv"] and plan["venv"]["kept"]:
        kept = ", ".join(f"{package} {version}" for package, version in plan["venv"]["kept"].items())
        lines.append(f"Kept, though the lock does not ask for it: {kept}.")
    sharing = [twin for twin, doer in twins.items() if doer == pod.name]
    heading = pod.name + (f" (one volume with {', '.join(sharing)})" if sharing else "")
    return Section(heading=heading, lines=lines, columns=["What", "Change", "Version"], rows=rows)


def _as_it_is(pod: Pod, move: code.Move | None, build: venv.Build | None) -> str:
    if move is None and pod.address is None:
        return "It is this machine, and has no project."
    if move is None:
        return f"It has no project. To bring one: podgate pods add {pod.name} --update --repo URL"
    at = (
        f"The code is at {move['after'][:10]} ({move['branch'] or 'no branch'}), with nothing newer to follow"
    )
    return at + (", and the venv has what uv.lock asks for." if build else ".")


def _code(move: code.Move | None) -> list[str]:
    if move is None or move["action"] == "none":
        return []
    origin = f" from {move['before'][:10]}" if move["before"] else ""
    return [f"Code: {move['action']}{origin} to {move['after'][:10]} ({move['branch'] or 'no branch'})."]


def _venv(build: venv.Build | None) -> list[str]:
    if build is None or build["action"] not in ("create", "replace"):
        return []
    if build["action"] == "create":
        return ["Venv: a new one is built."]
    fate = (
        "is kept beside it, since the lock cannot rebuild all of it"
        if build["keeps_old"]
        else "is then deleted"
    )
    return [
        "Venv: THE WHOLE VENV IS REPLACED, because its interpreter is broken or is not the pinned one.",
        f"The old one is put back if the new one does not import. Otherwise it {fate}.",
    ]


def _packages(build: venv.Build | None) -> list[list[str]]:
    rows, added = [], []
    for change in build["changes"] if build else ():
        name, before, after = change["name"], change["before"], change["after"]
        if before is None:
            added.append([name, "add", after or ""])
        elif after is None:
            rows.append([name, "remove", before])
        else:
            rows.append(
                [name, "reinstall", after] if before == after else [name, "change", f"{before} to {after}"]
            )
    return rows + (added if len(added) <= ADDITIONS_LISTED else [[count(len(added), "package"), "add", ""]])
