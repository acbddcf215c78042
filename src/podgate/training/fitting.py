"""What to try next when a rehearsal has run out of memory. Neither change alters the rows of a step."""

from podgate.agent.findings import Finding
from podgate.agent.messages import Fitted
from podgate.recipes.recipe import Recipe

OUT_OF_MEMORY = "train.out_of_memory"


def smaller(recipe: Recipe, tried: Fitted, micro: int) -> Fitted | None:
    """`micro` is the micro-batch that was too large."""
    share = recipe.train.batch_size // (recipe.resources.nodes * recipe.resources.processes_a_pod)
    if micro > 1:
        return {
            **tried,
            "micro_batch_size": max(size for size in range(1, micro // 2 + 1) if share % size == 0),
        }
    if tried.get("gradient_checkpointing") or recipe.train.gradient_checkpointing:
        return None
    return {**tried, "gradient_checkpointing": True}


def described(fitted: Fitted) -> str:
    chosen = [f"micro-batches of {fitted['micro_batch_size']}"] if "micro_batch_size" in fitted else []
    return " and ".join(chosen + ["gradient checkpointing"] * ("gradient_checkpointing" in fitted))


def nothing_fits(recipe: Recipe, pod: str, has_loaded: bool) -> Finding:
    is_sharded = recipe.resources.strategy in ("fsdp", "zero3")
    ways = {
        "an adapter in place of `adapter: none`": not recipe.adapter,
        "a 4-bit base (`quantization: 4bit`)": recipe.quantization == "none" and not is_sharded,
        f"shorter rows (a train.max_length under {recipe.train.max_length})": has_loaded,
        "more GPUs" + " (`resources: {gpus: 2, strategy: fsdp}`)" * (not is_sharded): True,
        "a smaller model": True,
    }
    when = (
        "also with micro-batches of 1 and gradient checkpointing"
        if has_loaded
        else "while it loaded the model"
    )
    fix = f"Try {', or '.join(way for way, helps in ways.items() if helps)}."
    return Finding(OUT_OF_MEMORY, "error", f"The rehearsal ran out of memory, {when}", fix, pod)
