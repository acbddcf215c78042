"""What may be deleted with no copy: bytecode, what the user names, and what an index can install again."""

from __future__ import annotations

import base64
import fnmatch
import os
import re

from podgate.agent import files, packages
from podgate.agent.archive.entries import Entry, decide, undecided, walk
from podgate.agent.archive.hashing import hash_entries

SCAFFOLDING = re.compile(
    r"pyvenv\.cfg|\.gitignore|\.lock|CACHEDIR\.TAG|lib64|bin/(?:python[\d.]*|[Aa]ctivate(?:\.\w+|_this\.py)?|deactivate\.bat|pydoc\.bat)"
    r"|include(?:/python[^/]+)?|lib/python[^/]+/site-packages(?:/_virtualenv\.(?:py|pth))?"
)
ACTIVATED = {
    "VIRTUAL_ENV",
    "VIRTUAL_ENV_PROMPT",
    "PATH",
    "PS1",
    "PYTHONHOME",
    "TCL_LIBRARY",
    "TK_LIBRARY",
    "PKG_CONFIG_PATH",
    "SCRIPT_PATH",
}
# Scaffolding whose time is this far from the venv's is someone's own.
EDITED_AFTER_NS = 60 * 10**9


def named(entries: list[Entry], globs: list[str]) -> dict[str, list[str]]:
    """Discard what the globs name, with all below it. `entries` are one root's. Returns each glob's matches."""
    root = entries[0]
    start = len(os.path.dirname(root.path).rstrip("/"))
    matches: dict[str, list[str]] = {}
    for glob in globs:
        # From a slash it is a whole path. Otherwise it is the last names of one, from the root's own on.
        parts = [re.compile(fnmatch.translate(part)) for part in _plain(glob).split("/") if part != "."]
        # `checkpoint*` means the checkpoints in checkpoints_2024, and never all of that folder.
        is_whole, is_wild = glob.startswith("/"), re.search(r"[*?\[]", _plain(glob))
        spares_root = root.kind == "dir" and is_wild and not is_whole
        below = None
        for entry in entries[1 if spares_root else 0 :] if glob.strip("./") else ():
            path = entry.path
            if below is None or not files.within(path, below):
                names = path.split("/") if is_whole else path[start + 1 :].split("/")[-len(parts) :]
                below = path if len(names) == len(parts) and all(map(re.match, parts, names)) else None
                if below:
                    matches.setdefault(glob, []).append(path)
            if below and entry.fate == "archive":
                decide(entry, "discard", "named")
    return matches


def bytecode(entries: list[Entry]) -> None:
    """Outside __pycache__, a .pyc with no source beside it may be the only form of a program."""
    sources = {entry.path for entry in entries if entry.path.endswith(".py")}
    for entry in undecided(entries):
        path = entry.path
        is_compiled = path.endswith((".pyc", ".pyo"))
        if is_compiled and (os.path.dirname(path).endswith("/__pycache__") or path[:-1] in sources):
            decide(entry, "discard", "bytecode")


def venvs(entries: list[Entry]) -> dict[str, list[str]]:
    """Returns each venv's list of packages. A package is discarded whole or not at all."""
    markers = [entry for entry in entries if entry.path.endswith(("/pyvenv.cfg", "/conda-meta"))]
    by_path, lists = {entry.path: entry for entry in entries if markers}, {}
    for marker in markers:
        venv, is_conda = os.path.dirname(marker.path), marker.path.endswith("/conda-meta")
        if venv not in by_path or marker.kind != ("dir" if is_conda else "file"):
            continue
        found, of_conda = list(packages.records(venv)), list(packages.conda_records(venv))
        if not packages.site_packages(venv) and not of_conda:
            continue
        stems = [os.path.basename(info)[: -len(".dist-info")].replace("-", "==", 1) for _, info, _ in found]
        lists[venv] = list(dict.fromkeys([*stems, *(name for name, _ in of_conda)]))
        wheels = [rows for _, info, rows in found if _from_an_index(info)]
        _packages(venv, [*wheels, *(rows for _, rows in of_conda)], by_path)
        for entry in entries if not is_conda else ():
            path = entry.path
            is_scaffolding = path.startswith(venv + "/") and SCAFFOLDING.fullmatch(path, len(venv) + 1)
            if is_scaffolding and entry.fate == "archive" and _as_made(entry, marker):
                decide(entry, "discard", "venv")
    return lists


def _packages(venv: str, installed: list[list[list[str]]], by_path: dict[str, Entry]) -> None:
    """`installed` has, for each package, the path and the listed hash of each of its files."""
    left = {path for path, entry in by_path.items() if entry.fate == "archive"}
    candidates = [[(by_path[path], digest) for path, digest in rows if path in left] for rows in installed]
    hash_entries([e for rows in candidates for e, _ in rows if e.kind == "file"], "checking packages")
    for rows in candidates:
        if all(_as_installed(entry, digest) for entry, digest in rows):
            for entry, _ in rows:
                if files.within(entry.path, venv):
                    decide(entry, "discard", "venv")


def _as_made(entry: Entry, config: Entry) -> bool:
    """A copy resets every time, so the two files that people edit are also judged by what they say."""
    if entry.kind != "file":
        return True
    if abs(entry.mtime - config.mtime) > EDITED_AFTER_NS:
        return False
    name = os.path.basename(entry.path)
    if name not in ("activate", ".gitignore"):
        return True
    text = files.read_text(entry.path, 1 << 16) or ""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    if name == ".gitignore":
        return lines == ["*"]
    exported = set(re.findall(r"\bexport +(\w+)", "\n".join(lines)))
    return "hash -r" in "".join(lines[-2:] if lines[-1:] == ["fi"] else lines[-1:]) and exported <= ACTIVATED


def _plain(glob: str) -> str:
    """`**/x` and `x/**` say no more than `x` does here."""
    return re.sub(r"^(?:\*\*/)+|(?:/\*\*)+$", "", glob.rstrip("/"))


def _from_an_index(info: str) -> bool:
    """Not if it came from a path or URL, has a build label, or was compiled here: no index takes a plain linux tag."""
    wheel = files.read_text(os.path.join(info, "WHEEL")) or ""
    local_build = "+" in os.path.basename(info) or re.search(r"^Tag: .*-linux_\w+\s*$", wheel, re.M)
    return bool(wheel) and not local_build and not os.path.exists(os.path.join(info, "direct_url.json"))


def _as_installed(entry: Entry, listed: str) -> bool:
    if entry.kind != "file" or not entry.sha256:
        return False
    if not listed:
        return entry.path.endswith(".dist-info/RECORD")
    in_a_wheel = "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(entry.sha256)).decode().rstrip("=")
    return listed in (in_a_wheel, entry.sha256)


def own_work(venv: str) -> list[str]:
    """The files in a venv that no index could give again."""
    tree = walk(os.path.realpath(venv))
    bytecode(tree)
    venvs(tree)
    return [entry.path for entry in tree if entry.kind != "dir" and entry.fate != "discard"]
