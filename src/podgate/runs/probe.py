"""Ask a pod's own venv whether it can train a recipe: libraries, CUDA, model and tokens."""

from pathlib import Path
from typing import Any

from podgate.agent import files, venv_call
from podgate.fleet.bundles import Bundle, bundle
from podgate.fleet.inventory import Pod
from podgate.fleet.link import Link

# A model in a folder is hashed whole, which takes a while on a network volume.
PROBE_SECONDS = 1800


def trainer_bundle() -> Bundle:
    return bundle("trainer", main="podgate.trainer.main")


def bundle_path(pod: Pod, sha256: str) -> str:
    return pod.own("bundles", f"{sha256}.zip")


def data_path(pod: Pod, sha256: str) -> str:
    return pod.own("data", f"{sha256}.jsonl")


def send_data(link: Link, frozen: Path, sha256: str) -> str:
    path = data_path(link.pod, sha256)
    link.ensure(path, sha256, lambda: files.read(str(frozen)))
    return path


def ask_trainer(link: Link, command: str, request: dict[str, Any], seconds: float = PROBE_SECONDS) -> Any:
    """Run one of the trainer's request-and-answer commands in the canonical venv."""
    trainer = trainer_bundle()
    path = bundle_path(link.pod, trainer.sha256)
    link.ensure(path, trainer.sha256, lambda: [trainer.content])
    return link.remote(venv_call.ask, seconds + 30)(link.site, [path, command], request, seconds)


def probe(link: Link, base_model: str, max_length: int, frozen: dict[str, Path]) -> dict[str, Any]:
    data = {name: send_data(link, path, path.stem) for name, path in frozen.items()}
    request = {"base_model": base_model, "revision": None, "max_length": max_length, "data": data}
    return dict(ask_trainer(link, "probe", request))
