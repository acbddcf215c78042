"""The device that a job was given, and no other."""

import os
import resource
import sys

from podgate.agent.messages import Cuda
from podgate.agent.run_folder import NO_CUDA
from podgate.trainer.distributed import ranks
from podgate.trainer.problems import Problem


def claim(device: str) -> None:
    """Hide every other device from this process. Call it before torch is imported."""
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        # On cores that other work shares, threads that spin as long as usual slow each other many times over.
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")
        return
    if not ranks.is_launched():  # TRL refuses a single process that sees several GPUs.
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

    import torch

    if not torch.cuda.is_available():
        raise Problem(
            NO_CUDA,
            f"The run needs a GPU, and torch {torch.__version__} finds none that it can use.",
            "Check nvidia-smi and torch's CUDA build on the pod, or set resources.gpus to 0 for a CPU pod.",
        )
    torch.cuda.set_device(ranks.local_rank())


def own(device: str) -> str:
    """This process's device, as torch names it."""
    return f"cuda:{ranks.local_rank()}" if device == "cuda" else device


def cuda() -> Cuda:
    import torch

    if not torch.cuda.is_available():
        return Cuda(devices=0, bf16=False)
    return Cuda(
        devices=torch.cuda.device_count(), bf16=torch.cuda.is_bf16_supported(including_emulation=False)
    )


def usual_dtype(device: str) -> str:
    return "bfloat16" if device == "cuda" and cuda()["bf16"] else "float32"


def peak_memory_bytes(device: str) -> int:
    if device == "cpu":
        # Linux counts in KiB, and macOS in bytes.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    import torch

    return torch.cuda.max_memory_reserved()
