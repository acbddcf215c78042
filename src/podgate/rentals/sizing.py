"""What a training will need of a pod, from its model's size alone. The rehearsal then measures it."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

from podgate.errors import Blocked, PodgateError
from podgate.recipes.recipe import FROM_STAGE
from podgate.rentals.offers import is_called
from podgate.training.checking import CheckedStage
from podgate.workspace.folder import resolve

# Dense 16-bit TFLOPS, by the makers' data sheets. A training reaches about USE of them.
TFLOPS = {
    "B200": 2250,
    "H200": 989,
    "GH200": 989,
    "H100": 756,
    "L40S": 362,
    "A100": 312,
    "4090": 165,
    "A40": 150,
    "A10": 125,
    "L4": 121,
}
OTHER_TFLOPS, USE = 70, 0.3
BYTES_A_TOKEN = 3.5
# To boot, build the venv, download, rehearse and archive.
AROUND_SECONDS = 900
VENV_GB = 20


@dataclass(frozen=True)
class Size:
    parameters: int | None  # None where the model cannot be looked at from here.
    revision: str | None = None
    is_gated: bool = False


def size_of(stage: CheckedStage, recipe_file: Path) -> Size:
    name = stage.base_model
    if not name or stage.start or stage.recipe.command or name.startswith(FROM_STAGE):
        return Size(None)
    if (folder := resolve(name, recipe_file)).is_dir():
        return Size(sum(map(_parameters_in, folder.glob("*.safetensors"))) or None)
    return Size(None) if name.startswith("/") else _on_the_hub(name)


def memory_gb(stage: CheckedStage, size: Size) -> float:
    """A floor, for each GPU: weights, gradients and optimizer, and a little for the smallest pass."""
    recipe, resources = stage.recipe, stage.recipe.resources
    if not size.parameters or resources.gpus == 0:
        return 0
    weights = 0.6 if recipe.quantization == "4bit" else 4 if recipe.dtype == "float32" else 2
    state = 0 if recipe.adapter else 4 if "8bit" in recipe.train.optimizer else 6
    shards = resources.gpus or 1
    held = {"ddp": weights + state, "zero2": weights + state / shards}.get(
        resources.strategy, (weights + state) / shards
    )
    return math.ceil(size.parameters * held / 1e9 + 1.5)


def disk_gb(stage: CheckedStage, size: Size) -> int:
    """The venv, the download, and for a full fine-tune, its checkpoints with their optimizers."""
    copies = 2 if stage.recipe.adapter else 3 + 6 * (stage.recipe.train.save_total_limit + 1)
    return 2 * VENV_GB + math.ceil(2 * copies * size.parameters / 1e9) if size.parameters else 5 * VENV_GB


def seconds_of(stage: CheckedStage, size: Size, gpu: str) -> float | None:
    """None for a script, and for a method that samples: those cannot be told from their rows."""
    recipe = stage.recipe
    if not size.parameters or recipe.reward or not stage.data:
        return None
    split, train = stage.data.splits["train"], recipe.train
    rows = train.max_steps * train.batch_size if train.max_steps else train.epochs * split.scan.rows
    a_row = stage.frozen["train"].stat().st_size / split.scan.rows / BYTES_A_TOKEN
    is_whole = "text" in split.scan.kinds and not train.max_steps  # A long document is trained in pieces.
    tokens = rows * (a_row if is_whole else min(2 * train.max_length, a_row))
    speed = (
        next((tflops for name, tflops in TFLOPS.items() if is_called(gpu, name)), OTHER_TFLOPS) * 1e12 * USE
    )
    return 6 * size.parameters * tokens / speed / (recipe.resources.gpus or 1)


def _parameters_in(file: Path) -> int:
    with file.open("rb") as weights:
        header = json.loads(weights.read(int.from_bytes(weights.read(8), "little")))
    return sum(math.prod(tensor["shape"]) for name, tensor in header.items() if name != "__metadata__")


def _on_the_hub(name: str) -> Size:
    import httpx2
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        info = HfApi().model_info(name, files_metadata=True, timeout=30)
    except (RepositoryNotFoundError, ValueError):
        raise Blocked(
            "model.unknown",
            f"The Hub has no model {name} that can be seen from here",
            "Check the name, and HF_TOKEN.",
        ) from None
    except (OSError, httpx2.HTTPError) as error:
        message = f"The Hub could not be asked about {name}: {str(error).splitlines()[0]}"
        raise PodgateError("model.unchecked", message, "Try again. Nothing was rented.") from None
    weights = sum(file.size or 0 for file in info.siblings or () if file.rfilename.endswith(".safetensors"))
    return Size(
        info.safetensors.total if info.safetensors else weights // 2 or None,
        info.sha,
        bool(info.gated or info.private),
    )
