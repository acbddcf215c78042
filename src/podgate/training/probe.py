"""Ask a pod's own venv whether it can train a recipe: libraries, CUDA, model and tokens."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import cast

from podgate.agent import files, venv_call
from podgate.agent.managed import needed_by
from podgate.agent.messages import ProbeReport
from podgate.fleet.bundles import Bundle, bundle
from podgate.fleet.lab import Lab
from podgate.fleet.link import Link
from podgate.fleet.pods import Pod
from podgate.recipes.recipe import Recipe
from podgate.workspace.folder import state_folder

# A model in a folder is hashed whole, which takes a while on a network volume.
PROBE_SECONDS = 1800


def trainer_bundle() -> Bundle:
    return bundle("trainer", main="podgate.trainer.main")


def bundle_path(pod: Pod, sha256: str) -> str:
    return pod.own("bundles", f"{sha256}.zip")


def kept_bundle(lab: Lab, sha256: str) -> Path:
    return state_folder(lab.fleet.root) / "bundles" / f"{sha256}.zip"


def data_path(pod: Pod, sha256: str) -> str:
    return pod.own("data", f"{sha256}.jsonl")


def send_data(link: Link, frozen: Path, sha256: str) -> str:
    path = data_path(link.pod, sha256)
    link.ensure(path, sha256, lambda: files.read(str(frozen)))
    return path


def send_bundle(lab: Lab, link: Link, sha256: str | None = None) -> str:
    """A copy stays here, so that a run goes on with its own trainer after podgate is upgraded."""
    sha256 = sha256 or trainer_bundle().sha256
    kept = kept_bundle(lab, sha256)
    if sha256 == trainer_bundle().sha256 and not files.holds(str(kept), sha256):
        files.write_atomically(str(kept), [trainer_bundle().content])
    link.ensure(bundle_path(link.pod, sha256), sha256, lambda: files.read(str(kept)))
    return bundle_path(link.pod, sha256)


def extras_for(recipes: Iterable[Recipe]) -> set[str]:
    """What a managed venv must have for them. An 8-bit optimizer could do without, but only as another optimizer."""
    trained = [recipe for recipe in recipes if not recipe.command]
    wanted = {"bitsandbytes" for recipe in trained if "8bit" in recipe.train.optimizer}
    return wanted.union(*(needed_by(recipe.model_dump()) for recipe in trained))


def probe(
    lab: Lab, link: Link, venv: str, request: Mapping[str, object], frozen: dict[str, Path]
) -> ProbeReport:
    """`request` is a `ProbeRequest`, but for the data."""
    data = {name: send_data(link, path, path.stem) for name, path in frozen.items()}
    ask, program = link.remote(venv_call.ask, PROBE_SECONDS + 30), [send_bundle(lab, link), "probe"]
    answer = ask(link.site_with(venv), program, {"revision": None, **request, "data": data}, PROBE_SECONDS)
    return cast(ProbeReport, answer)
