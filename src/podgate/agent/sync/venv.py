"""The venv's part of a sync."""

from __future__ import annotations

import os
import shutil
from typing import Literal, Mapping, TypedDict

from podgate.agent import imports, packages, project, venvs
from podgate.agent.archive import discards
from podgate.agent.findings import Finding, Refusal
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site
from podgate.agent.uv import Uv

SECONDS = 4 * 3600  # Building flash-attn can take hours.
IN_THE_CHECKOUT = ("editable", "directory", "virtual")


class Change(TypedDict):
    name: str
    before: str | None
    after: str | None  # The same as `before` for a package that is installed again.


class Build(TypedDict):
    action: Literal["none", "create", "update", "replace"]
    changes: list[Change]
    flags: list[str]
    kept: dict[str, str]  # What the lock does not ask for, and stays.
    keeps_old: bool  # A replaced venv that the lock cannot rebuild in full is not deleted.


def plan(site: Site, folder: str, exact: bool, env: Mapping[str, str]) -> Build:
    lock = packages.locked(folder)
    fix = "Run `uv lock`, and commit it."
    if lock is None:
        raise Refusal(Finding("lock.missing", "error", "The project has no uv.lock", fix))
    uv = Uv(site, env, SECONDS)
    try:
        dry = uv.dry_run(folder, "--locked")
    except AgentError:
        if uv.lock_is_stale(folder):
            message = "uv.lock does not match pyproject.toml"
            raise Refusal(Finding("lock.stale", "error", message, fix)) from None
        raise
    exists = venvs.is_environment(site["venv"])
    if exists and not dry["replaces"] and venvs.inspect(site["venv"], env, imports.SECONDS)["broken"]:
        # uv is content with bin/python3, and jobs start bin/python.
        dry = Uv({**site, "venv": site["venv"] + ".podgate-absent"}, env, SECONDS).dry_run(folder, "--locked")
        dry["replaces"] = True
    present = packages.installed(packages.site_packages(site["venv"]))
    # When uv replaces a venv it lists no removal, so those are read off the old venv.
    builds = {name: library["build"] for name, library in present.items()}
    before, after = builds if dry["replaces"] else dry["uninstalls"], dry["installs"]
    changes, kept, flags = [], {}, [] if exact else ["--inexact"]
    for name in sorted({*before, *after}):
        source = lock[name]["source"] if name in lock else None
        same = name in present and name in after and packages.satisfies(present[name], after[name])
        is_reinstalled = name in before and (same or after.get(name) == "")
        if not dry["replaces"] and source in IN_THE_CHECKOUT and is_reinstalled:
            continue  # The project's own package follows its code.
        own_build = same and source == "registry"
        if not exact and not dry["replaces"] and (name not in after or own_build):
            kept[name] = builds[name] if name in builds else before[name]
            flags += [f"--no-install-package={name}"] if own_build else []
        else:
            changes.append(Change(name=name, before=before.get(name), after=after.get(name)))
    if dry["replaces"]:
        keeps_old = not exact and bool(set(before) - set(after) or discards.own_work(site["venv"]))
        return Build(action="replace", changes=changes, flags=flags, kept={}, keeps_old=keeps_old)
    # uv looks no further than a package's metadata.
    for name in sorted((_damaged(site["venv"]) & set(lock)) - {*before, *after}):
        changes.append(Change(name=name, before=present[name]["version"], after=present[name]["version"]))
        flags.append(f"--reinstall-package={name}")
    if not exists:
        return Build(action="create", changes=changes, flags=flags, kept={}, keeps_old=False)
    action: Literal["update", "none"] = "update" if changes else "none"
    return Build(action=action, changes=changes, flags=flags, kept=kept, keeps_old=False)


def apply(
    site: Site, folder: str, approved: Build, exact: bool, aside: str, env: Mapping[str, str]
) -> str | None:
    """`aside` is an ending for the old venv's name. Returns where the old venv was left, if it was."""
    venv = os.path.realpath(site["venv"])
    old = venv + aside
    if os.path.exists(old):  # An earlier attempt died, and what stands at the venv's place is its work.
        _restore(old, venv)
    fresh = plan(site, folder, exact, env)
    surprises = [change["name"] for change in fresh["changes"] if change not in approved["changes"]]
    if surprises or (fresh["action"] == "replace" and approved["action"] != "replace"):
        what = ", ".join(surprises) or "the interpreter"
        raise AgentError(f"uv would now also change {what}, which was not planned")
    if fresh["action"] != "replace":
        Uv(site, env, SECONDS).sync(folder, "--locked", *fresh["flags"])
        _check_imports(site, project.watched(site), env)
        return None
    os.rename(venv, old)
    try:
        Uv({**site, "venv": venv}, env, SECONDS).sync(folder, "--locked")
        _check_imports(site, [*project.watched(site), *packages.direct_dependencies(folder)], env)
    except AgentError as error:
        _restore(old, venv)
        raise AgentError(f"{error}. The old venv is back in its place") from None
    # Renamed first, so that a later attempt can never take a half-removed venv for the old one.
    os.rename(old, old + "-replaced")
    if approved["keeps_old"] or fresh["keeps_old"]:
        return old + "-replaced"
    shutil.rmtree(old + "-replaced")
    return None


def _damaged(venv: str) -> set[str]:
    """The packages that have lost files, or whose scripts start another venv, as after a move."""
    real = os.path.realpath(venv)
    astray = {path for path, owner in venvs.shebangs(venv) if os.path.realpath(owner) != real}
    return {
        name
        for name, _, rows in packages.records(venv)
        if any(path in astray or (digest and not os.path.lexists(path)) for path, digest in rows)
    }


def _restore(old: str, venv: str) -> None:
    if os.path.exists(venv):
        shutil.rmtree(venv)
    os.rename(old, venv)


def _check_imports(site: Site, names: list[str], env: Mapping[str, str]) -> None:
    folders = packages.site_packages(site["venv"])
    present = packages.installed(folders)
    modules = {name: present[name]["module"] for name in names if name in present}
    # Some packages are only programs or data.
    importable = {n: m for n, m in modules.items() if any(packages.has_module(f, m) for f in folders)}
    for name, failure in imports.attempt(site["venv"], importable, env)["failures"].items():
        raise AgentError(f"{name} does not import after the sync: {failure}")
