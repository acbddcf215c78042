"""What a pod holds that can be had again, told by where it lies: podgate's own files, and download caches."""

from __future__ import annotations

import glob
import os
import re
from typing import Iterator, Mapping

from podgate.agent import run_folder, tooling
from podgate.agent.archive.entries import Entry, ancestors
from podgate.agent.site import Site, own_path

IMAGE = "image.json.gz"
# From podgate's own folder. What is not named here is somebody's.
OWN = re.compile(
    r"venvs|bundles|data|code|models|restored|promotions|talks|volume|preflight\.pyz|image\.json\.gz|token-[0-9a-f]+"
    r"|tmp\w{8}|\.podgate-\w+\.tmp|runs/(?:retire|upload|release|sync|restore|verify|recheck)-[^/]+"
)
SCRATCH = re.compile(
    r"(?:plan|send|delete|keep|fetch|prune|about|inventory|\.podgate)-.*|receipt\.json", re.S
)
HUB_REPO = re.compile(
    r"/(?:models|datasets|spaces)--[^/]+/(?:(?P<blob>blobs/[0-9a-f]{40,64}(?P<partial>\.(?:\w+\.)?incomplete)?)"
    r"|(?P<snapshot>snapshots/[0-9a-f]{40}/.+)|refs/.+|\.no_exist/.+|blobs|snapshots|refs)\Z",
    re.S,
)
HUB = re.compile(r"xet|hub/(?:\.locks|version\.txt|CACHEDIR\.TAG)")
UV = re.compile(
    r"(?:archive|binaries|builds|built-wheels|environments|flat-index|git|interpreter|python|sdists|simple|wheels)-v\d+"
    r"|CACHEDIR\.TAG|\.gitignore|\.lock"
)
PIP = re.compile(r"http(?:-v\d+)?|selfcheck(?:\.json)?|wheels")
LINKED_WITHIN_NS = 60 * 10**9


class Own:
    """podgate's own files in a workspace, by their real paths."""

    def __init__(self, site: Site) -> None:
        self._folder = os.path.realpath(own_path(site))
        self._cache, self._pod = os.path.realpath(tooling.cache()), site["name"]
        self._above = {self._folder, *ancestors(self._folder), *ancestors(self._cache)}

    def has(self, path: str) -> bool:
        inside = self._inside(path)
        if len(inside) == 4 and inside[0] == "runs" and inside[2] == self._pod:
            # A run's scratch folder is named after the pod, and so may one of its cells or stages be.
            shared = os.path.exists(os.path.join(os.path.dirname(path), run_folder.MANIFEST))
            deeper = (
                os.path.join(glob.escape(path), *["*"] * depth, run_folder.MANIFEST) for depth in (0, 1)
            )
            return not any(map(glob.glob, deeper)) and (not shared or bool(SCRATCH.fullmatch(inside[3])))
        return path == self._cache or bool(inside and OWN.fullmatch("/".join(inside)))

    def may_get_scratch(self, folder: str) -> bool:
        """Whether a job of podgate's may come to write below it. A training archives from within its own folder."""
        inside = self._inside(folder)
        return folder in self._above or (inside[:1] == ["runs"] and inside[2:] in ([], [self._pod]))

    def _inside(self, path: str) -> list[str]:
        return path[len(self._folder) + 1 :].split("/") if path.startswith(self._folder + "/") else []


def downloads(tree: list[Entry], env: Mapping[str, str]) -> Iterator[Entry]:
    """Only what each tool is known to write: a variable may name a folder that holds other things too."""
    caches = {}
    for name, variable, known in (
        ("huggingface", "HF_HOME", HUB),
        ("uv", "UV_CACHE_DIR", UV),
        ("pip", "PIP_CACHE_DIR", PIP),
    ):
        caches.update({e.path: known for e in tree if e.path.endswith(f"/.cache/{name}")})
        given = os.path.realpath(os.path.expanduser(env.get(variable) or "/"))
        if re.search("uv|pip|cache|hf|huggingface", os.path.basename(given), re.I):
            caches[given] = known
    below = None
    for entry in tree:
        path = entry.path
        if below is None or not path.startswith(below):
            is_known = any(
                path.startswith(f"{top}/") and caches[top].fullmatch(path, len(top) + 1) for top in caches
            )
            below = f"{path}/" if is_known else None
        if below:
            yield entry
    yield from _from_the_hub(tree)


def _from_the_hub(tree: list[Entry]) -> Iterator[Entry]:
    """Saving a model into its snapshot leaves files among the links, or blobs that are newer than their links."""
    found = [(entry, part) for entry in tree if (part := HUB_REPO.search(entry.path))]
    linked: dict[str, int] = {}
    for link in (entry for entry, part in found if part["snapshot"] and entry.kind == "link"):
        blob = os.path.normpath(os.path.join(os.path.dirname(link.path), link.target))
        linked[blob] = min(link.mtime, linked.get(blob, link.mtime))
    for entry, part in found:
        if part["blob"] and not part["partial"]:
            if entry.mtime <= linked.get(entry.path, entry.mtime) + LINKED_WITHIN_NS:
                yield entry
        elif not (part["snapshot"] and entry.kind == "file"):
            yield entry
