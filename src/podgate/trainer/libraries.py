"""The library versions that the built-in methods support. Nothing heavy is imported to judge them."""

from __future__ import annotations

import importlib
import importlib.metadata
import platform
import re
import sys
from unittest import mock

from podgate.agent.managed import needed_by
from podgate.agent.messages import Recipe
from podgate.trainer.problems import Problem, one_line

# From the first version up to, but not including, the second.
SUPPORTED = {
    "python": ("3.11", "4"),
    "torch": ("2.8", "3"),
    "transformers": ("5.27", "6"),
    "trl": ("1.20", "2"),
    "peft": ("0.22", "1"),
    "accelerate": ("1.16", "2"),
    "datasets": ("5", "6"),
}
# Importing the others as well would double the probe's time.
IMPORTED = ("torch", "transformers")
# A recipe's name for each optimizer, and transformers' name for it.
OPTIMIZERS = {
    "adamw": "adamw_torch_fused",
    "adamw_8bit": "adamw_bnb_8bit",
    "paged_adamw_8bit": "paged_adamw_8bit",
    "adafactor": "adafactor",
    "sgd": "sgd",
}
MANAGED = "give the pod `trainer_venv: managed` in podgate.yaml, and podgate builds its own."
INSTALL = f"Install podgate's `train` extra in that venv, or {MANAGED}"


def version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None


def installed() -> dict[str, str | None]:
    return {name: version(name) for name in SUPPORTED if name != "python"}


def unfit(versions: dict[str, str | None]) -> list[Problem]:
    problems = []
    if absent := [name for name, found in versions.items() if found is None]:
        problems.append(Problem("lib.missing", f"{sys.prefix} lacks {', '.join(absent)}.", INSTALL))
    outside = []
    for name, found in {"python": platform.python_version(), **versions}.items():
        first, beyond = SUPPORTED[name]
        if found is not None and not _release(first) <= _release(found) < _release(beyond):
            outside.append(f"{name} {found} (supported: >={first},<{beyond})")
    if outside:
        message = f"{sys.prefix} has {', '.join(outside)}."
        problems.append(Problem("lib.unsupported", message, f"Upgrade to supported versions, or {MANAGED}"))
    return problems


def missing_for(recipe: Recipe) -> list[Problem]:
    return [
        Problem(
            "lib.missing",
            f"The recipe needs {name}, which {sys.prefix} lacks.",
            f"Install {name} in that venv, or change {key}, or {MANAGED}",
        )
        for name, key in needed_by(dict(recipe)).items()
        if version(name) is None
    ]


def require_for(purpose: str, names: tuple[str, ...]) -> None:
    if absent := ", ".join(name for name in names if version(name) is None):
        message = f"{purpose} needs {absent}, which {sys.prefix} lacks."
        raise Problem("lib.missing", message, f"Install that there, or {MANAGED}")


def require_importable() -> None:
    for name in IMPORTED:
        try:
            importlib.import_module(name)
        except Exception as error:
            message = f"{name} does not import in {sys.prefix} ({one_line(error)})."
            raise Problem("lib.missing", message, INSTALL) from error


def optimizers() -> list[str]:
    """Those that can run here on CUDA."""
    try:
        # On some CPUs it would ask the Hub for a kernel that podgate has no use for, and wait for ever.
        with mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):
            importlib.import_module("bitsandbytes")
    except Exception:  # A build for another CUDA raises more than ImportError.
        return [name for name in OPTIMIZERS if not name.endswith("8bit")]
    return list(OPTIMIZERS)


def _release(text: str) -> tuple[int, ...]:
    """A pre-release or a local build counts as its release."""
    found = re.match(r"[0-9]+(\.[0-9]+)*", text)
    return (*map(int, found[0].split(".")), 0, 0)[:3] if found else ()
