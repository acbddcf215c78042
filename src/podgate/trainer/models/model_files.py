"""Find, pin and fetch a model: a Hub repository or a folder on the pod."""

import functools
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import (
    HfApi,
    errors,
    get_hf_file_metadata,
    get_token,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.utils.tqdm import tqdm

from podgate.agent.files import hash_folder, write_atomically
from podgate.agent.messages import Pin
from podgate.trainer.problems import Problem, one_line
from podgate.trainer.progress import Progress

HUB_TIMEOUT_SECONDS = 8
AT_ONCE = 8
# In order of preference: many repositories hold the same weights in both forms.
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
SMALL_FILES = (".json", ".jinja", ".txt", ".model", ".tiktoken")
CHECK_NAME = "Set base_model to the Hub name of a transformers model, or to its folder on the pod."
TOKEN = "Export HF_TOKEN here, give the pod `secrets: [HF_TOKEN]` in podgate.yaml, and run `podgate sync`."


def pin(name: str, revision: str | None) -> tuple[Pin, Path]:
    """The model's identity, and a folder with its configuration and tokenizer. Fetches no weights."""
    if os.path.isabs(name):
        return Pin(name=name, revision=None, digest=_digest(name)), Path(name)
    snapshot = _snapshot(name, revision, None)
    return Pin(name=name, revision=snapshot.name, digest=None), snapshot


def to_download(model: Pin, folder: Path) -> int:
    """The bytes of weights that the pod lacks. It must be allowed to fetch them, and have room."""
    name, revision = model["name"], model["revision"]
    if not revision or _cached(name, revision):
        return 0
    try:
        size = _absent_bytes(name, folder, _weights(_listed(name, revision)[1]))
    except Exception as error:
        raise _hub_problem(name, revision, error) from error
    if size > (free := shutil.disk_usage(folder).free):
        message = f"The weights of {name} are {size / 1e9:.1f} GB, and {folder.parents[2]} has {free / 1e9:.1f} GB free."
        raise Problem(
            "model.no_room", message, "Free some space, or set HF_HOME on the pod to a larger disk."
        )
    return size


def fetch(model: Pin, progress: Progress | None = None) -> Path:
    """A folder that holds exactly the pinned model."""
    name = model["name"]
    if not os.path.isabs(name):
        return _snapshot(name, model["revision"], progress.downloading if progress else lambda *_: None)
    if _digest(name) != model["digest"]:
        raise Problem(
            "model.changed",
            f"The files in {name} changed after the run was planned.",
            "Restore them, or start a new run.",
        )
    return Path(name)


def _digest(folder: str) -> str:
    if not os.path.isdir(folder):
        raise unknown(f"There is no folder {folder} on the pod.")
    _require_model(folder, os.listdir(folder))
    return hashlib.sha256(json.dumps(hash_folder(folder), sort_keys=True).encode()).hexdigest()


def _listed(name: str, revision: str | None) -> tuple[str, list[str]]:
    """The commit, and the files at its top. A mirror may list only its main branch, which will do if it is that commit."""
    ask = functools.partial(HfApi().model_info, name, timeout=HUB_TIMEOUT_SECONDS)
    try:
        info = ask(revision=revision)
    except errors.HfHubHTTPError:
        if not revision or (info := ask()).sha != revision:
            raise
    return str(info.sha), [file.rfilename for file in info.siblings or [] if "/" not in file.rfilename]


def _absent_bytes(name: str, snapshot: Path, files: list[str]) -> int:
    urls = [
        hf_hub_url(name, file, revision=snapshot.name) for file in files if not (snapshot / file).exists()
    ]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return sum(found.size or 0 for found in pool.map(get_hf_file_metadata, urls))


def _download(
    name: str, commit: str, files: list[str], coming: Callable[[int], None] = lambda _: None
) -> Path:
    """`coming` is told how many bytes have come so far."""
    counts: dict[object, int] = {}

    class Bar(tqdm):
        def __init__(self, *given: Any, **named: Any) -> None:
            super().__init__(*given, **{**named, "disable": True})  # type: ignore[no-untyped-call]
            self.key = object()
            counts[self.key] = named.get("initial") or 0

        def update_transfer(self, n: Any = 1) -> None:
            """Without this, Xet would count what is sent in a second bar."""

        def update(self, n: Any = 1) -> None:
            counts[self.key] += int(n or 0)
            coming(sum(list(counts.values())))

    get = functools.partial(hf_hub_download, name, revision=commit, tqdm_class=Bar)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return {Path(str(path)).parent for path in pool.map(get, files)}.pop()


def _snapshot(name: str, revision: str | None, weights_coming: Callable[[int, int], None] | None) -> Path:
    """The model's folder in the Hub cache, which is named after its commit. Weights come only if someone is told."""
    try:
        commit, files = _listed(name, revision)
        _require_model(name, files)
        folder = _download(name, commit, [file for file in files if file.endswith(SMALL_FILES)])
        if revision != commit:  # By this, the cache knows the model when the Hub is away.
            write_atomically(str(folder.parents[1] / "refs" / (revision or "main")), [commit.encode()])
        if weights_coming and (total := _absent_bytes(name, folder, _weights(files))):
            _download(name, commit, _weights(files), lambda done: weights_coming(min(done, total), total))
        return folder
    except Problem:
        raise
    except Exception as error:
        if cached := _cached(name, revision):
            return cached
        raise _hub_problem(name, revision, error) from error


def _cached(name: str, revision: str | None) -> Path | None:
    """The cached snapshot, if it has all its weights."""
    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except errors.HFValidationError:
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    shards = _weights(os.listdir(folder))
    # Shards are named like model-00001-of-00004.safetensors.
    if not shards or ("-of-" in shards[0] and len(shards) < int(Path(shards[0]).stem.rpartition("-")[2])):
        return None
    return folder


def _hub_problem(name: str, revision: str | None, error: Exception) -> Problem:
    if isinstance(error, errors.GatedRepoError):
        if not get_token():
            return unknown(
                f"{name} is gated, and the pod has no Hub token.", f"Accept its terms on the Hub. {TOKEN}"
            )
        return unknown(
            f"{name} is gated, and the pod's token has no access.",
            "Accept its terms on the Hub, with that token's account.",
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return unknown(f"{name} has no revision {revision}.", "Name one of its commits, tags or branches.")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return unknown(f"The Hub has no model {name}.", f"{CHECK_NAME} A private one needs a token. {TOKEN}")
    return unknown(
        f"{name} is not in the pod's cache and could not be fetched from the Hub ({one_line(error)}).",
        "Check the name and the pod's network, or set base_model to a folder on the pod.",
    )


def _require_model(name: str, files: Collection[str]) -> None:
    if "config.json" not in files:
        raise unknown(f"{name} has no config.json.")
    if not _weights(files):
        raise unknown(f"{name} has no weights ({' or '.join(WEIGHTS)}).")


def _weights(files: Collection[str]) -> list[str]:
    for pattern in WEIGHTS:
        if found := sorted(file for file in files if fnmatch(file, pattern)):
            return found
    return []


def unknown(message: str, fix: str = CHECK_NAME) -> Problem:
    return Problem("model.unknown", message, fix)
