"""Packages: those that are installed, and those that uv.lock asks for."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from typing import Iterable, Iterator, TypedDict

from podgate.agent import files

# The agent cannot count on a TOML reader. uv writes these three lines first in each entry.
LOCKED = re.compile(
    r'^\[\[package\]\]\r?\nname = "([^"]+)"\r?\n(?:version = "([^"]+)"\r?\n)?source = \{ ?([\w-]+)', re.M
)


class Library(TypedDict):
    version: str  # As its metadata says.
    build: str  # As it calls itself: torch adds +cu128 there.
    module: str


class Locked(TypedDict):
    versions: list[str]
    source: str  # registry, git, url, path, directory, editable or virtual.


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def public(version: str) -> str:
    return version.partition("+")[0]


def installed(search_path: Iterable[str]) -> dict[str, Library]:
    """Of two installations of a package, the one that an import would find."""
    found: dict[str, Library] = {}
    for folder in filter(os.path.isdir, search_path):
        entries = set(os.listdir(folder))
        for entry in sorted(entries):
            if entry.endswith((".dist-info", ".egg-info")):
                name = normal(entry.rpartition(".")[0].partition("-")[0])
                found.setdefault(name, _library(folder, entries, entry, name))
    return found


def site_packages(venv: str) -> list[str]:
    """Found without the interpreter, which may be broken."""
    return sorted(glob.glob(os.path.join(glob.escape(venv), "lib", "python*", "site-packages")))


def locked(project: str) -> dict[str, Locked] | None:
    text = files.read_text(os.path.join(project, "uv.lock"))
    if text is None:
        return None
    found: dict[str, Locked] = {}
    for name, version, source in LOCKED.findall(text):
        package = found.setdefault(normal(name), Locked(versions=[], source=source))
        package["versions"] += [version] if version else []
    return found


def satisfies(library: Library, version: str) -> bool:
    """As in `==`: a version with no build label is met by any build of it."""
    return version in (library["version"], library["build"], public(library["version"]))


def direct_dependencies(project: str) -> list[str]:
    """The names in the lock's entry for the project itself."""
    entries = (files.read_text(os.path.join(project, "uv.lock")) or "").split("[[package]]")
    own = next((entry for entry in entries if re.search(r'^source = \{ \w+ = "\." \}', entry, re.M)), "")
    return [normal(name) for name in re.findall(r'\{ name = "([^"]+)"', own)]


def imported_from(venv: str) -> list[str]:
    """The folders outside a venv that its .pth files and editable installs put on the import path."""
    import urllib.parse  # Slow to import, and a health check has no use for it.

    found = []
    for folder in map(glob.escape, site_packages(venv)):
        for path in glob.glob(f"{folder}/*.pth"):
            lines = (files.read_text(path) or "").splitlines()
            found += [line.strip() for line in lines if line.startswith("/")]
        for path in glob.glob(f"{folder}/*.dist-info/direct_url.json"):
            text = files.read_text(path) or ""
            if re.search(r'"editable": *true', text):
                found += map(urllib.parse.unquote, re.findall(r'"file://(/[^"]*)"', text))
    return [os.path.normpath(path) for path in found]


def has_module(folder: str, module: str) -> bool:
    return any(os.path.exists(os.path.join(folder, module + ending)) for ending in ("", ".py"))


def records(venv: str) -> Iterator[tuple[str, str, list[list[str]]]]:
    """For each package in the venv: its name, its dist-info folder, and the rows of its list of files."""
    import csv

    for folder in site_packages(venv):
        for info in sorted(glob.glob(os.path.join(glob.escape(folder), "*.dist-info"))):
            rows = csv.reader((files.read_text(os.path.join(info, "RECORD")) or "").splitlines())
            listed = [[_below(folder, row[0]), row[1]] for row in rows if len(row) == 3]
            yield normal(os.path.basename(info).partition("-")[0]), info, listed


def conda_records(environment: str) -> Iterator[tuple[str, list[list[str]]]]:
    """For each of conda's packages: its name and version, and if a channel has it, its files with their hashes."""
    for path in sorted(glob.glob(os.path.join(glob.escape(environment), "conda-meta", "*.json"))):
        # The files of a record that cannot be read are archived.
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            record = files.read_json(path)
            in_a_channel = record["url"].startswith(("https://", "http://"))
            rows = [
                [_below(environment, one["_path"]), one.get("sha256_in_prefix") or one["sha256"]]
                for one in (record["paths_data"]["paths"] if in_a_channel else [])
                if one["path_type"] == "hardlink"
            ]
            yield f"{record['name']}=={record['version']}", rows


def _below(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, path))


def _library(folder: str, entries: set[str], entry: str, name: str) -> Library:
    info = f"{folder}/{entry}"
    version = "".join(entry.rpartition(".")[0].split("-")[1:2])
    if not version or entry.endswith(".egg-info"):
        text = files.read_text(os.path.join(info, "PKG-INFO") if os.path.isdir(info) else info, 2000) or ""
        version = "".join(re.findall(r"^Version: *(\S+)", text, re.M)[:1]) or version
    module = name.replace("-", "_")
    if module not in entries and f"{module}.py" not in entries:
        module = _top_module(info) or module
    source = files.read_text(f"{folder}/{module}/version.py", 2000) or ""
    own = re.search(r"""^__version__ = ['"]([^'"]+)""", source, re.M) if source else None
    build = own[1] if own and public(own[1]) == version else version
    return Library(version=version, build=build, module=module)


def _top_module(info: str) -> str | None:
    """For a package that is imported under another name, as PyYAML is."""
    for name in (files.read_text(f"{info}/top_level.txt") or "").split():
        if not name.startswith("_"):
            return name
    record = files.read_text(f"{info}/RECORD", 1 << 16) or ""
    first = re.search(r"^([A-Za-z]\w*)(?:/[^,\n]*)?\.py,", record, re.M)
    return first[1] if first else None
