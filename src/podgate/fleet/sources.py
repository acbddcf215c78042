"""Where pods come from. Whatever a source gives gets the same defaults and checks, and every command sees it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from podgate.errors import UsageError
from podgate.workspace.config import Config, PodEntry

# Given podgate.yaml and its path.
Source = Callable[[Config, Path], Mapping[str, PodEntry]]

SOURCES: dict[str, Source] = {"podgate.yaml": lambda config, _: config.pods}


def entries_of(config: Config, path: Path) -> dict[str, PodEntry]:
    """With no pod from anywhere, this machine is the one."""
    found: dict[str, tuple[str, PodEntry]] = {}
    for source, read in SOURCES.items():
        for name, entry in read(config, path).items():
            if name in found:
                message = f"Both {found[name][0]} and {source} have a pod `{name}`"
                raise UsageError("pod.exists", message, "Rename the one in podgate.yaml.")
            found[name] = source, entry
    return {name: entry for name, (_, entry) in found.items()} or {"here": PodEntry(local=True)}
