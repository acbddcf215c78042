"""Ask nvidia-smi about the pod's GPUs."""

from __future__ import annotations

import os
import re
from typing import Mapping, TypedDict

from podgate.agent import commands, usage
from podgate.agent.protocol import AgentError

FIELDS = ("index", "uuid", "memory.total", "memory.used", "utilization.gpu", "name")
LIST_PROCESSES = ("nvidia-smi", "--query-compute-apps=gpu_uuid,pid", "--format=csv,noheader,nounits")
FAULTS = ("requires reset", "unknown error", "gpu is lost", "err!")
DRIVER_FAULTS = (
    "Failed to initialize NVML",
    "NVIDIA-SMI has failed",
    "Unable to determine the device handle",
)
# An idle GPU shows a few MiB, or a few hundred with a desktop on it.
IDLE_MIB = 1024


class Gpu(TypedDict):
    index: str
    uuid: str | None
    name: str
    total_mib: int | None
    used_mib: int | None
    utilization: int | None
    fault: str | None
    unreadable: list[str]


class Gpus(TypedDict):
    devices: list[Gpu]
    fault: str | None
    ownerless: list[str]  # The indexes of those whose memory no process on the pod accounts for.


def survey(env: Mapping[str, str], seconds: float) -> Gpus:
    found = query(env, seconds)
    held = [gpu for gpu in found["devices"] if (gpu["used_mib"] or 0) >= IDLE_MIB]
    if held:
        # In a container nvidia-smi lists the host's process numbers or none, so open devices count too.
        owned = {uuid for uuid, pid in processes_on_gpus(env, seconds) if os.path.exists(f"/proc/{pid}")}
        if not usage.running(usage.holds_a_gpu):
            found["ownerless"] = [gpu["index"] for gpu in held if gpu["uuid"] not in owned]
    return found


def processes_on_gpus(env: Mapping[str, str], seconds: float) -> list[tuple[str, str]]:
    """The UUID of a GPU and the number of a process, for each pair."""
    return re.findall(r"^(GPU-\S+), *(\d+)\s*$", commands.run(LIST_PROCESSES, env, seconds).out, re.M)


def query(env: Mapping[str, str], seconds: float) -> Gpus:
    program = commands.find("nvidia-smi", env.get("PATH"))
    if program is None:
        return Gpus(devices=[], fault=None, ownerless=[])
    argv = [program, "--query-gpu=" + ",".join(FIELDS), "--format=csv,noheader,nounits"]
    found = parse(commands.run(argv, env, seconds))
    if any(gpu["utilization"] is None for gpu in found["devices"]):  # As it is for a card that is split.
        listing = commands.run([program, "-L"], env, seconds).out
        found["devices"] = [part for gpu in found["devices"] for part in instances(gpu, listing) or [gpu]]
    return found


def instances(gpu: Gpu, listing: str) -> list[Gpu]:
    """The MIG instances that `nvidia-smi -L` lists under a card. Each is a GPU to a job."""
    below = re.search(rf"^GPU {gpu['index']}:.*\n((?:[ \t].*\n?)*)", listing, re.M)
    listed = re.findall(r"MIG (\S+) +Device +(\d+): \(UUID: (MIG-[^)]+)\)", below[1] if below else "")
    unmeasured: Gpu = {**gpu, "total_mib": None, "used_mib": None, "unreadable": []}
    index, name = gpu["index"], gpu["name"]
    return [
        {**unmeasured, "index": f"{index}:{number}", "uuid": uuid, "name": f"{name} MIG {profile}"}
        for profile, number, uuid in listed
    ]


def driver(env: Mapping[str, str], seconds: float) -> tuple[int, float]:
    """The driver's major version and the lowest compute capability. Each is 0 if it is unknown."""

    def ask(field: str) -> float:
        said = commands.run(["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"], env, seconds).out
        return min(map(float, re.findall(r"^(\d+\.\d+)[\d.]*\s*$", said, re.M)), default=0)

    return int(ask("driver_version")), ask("compute_cap")


def parse(output: commands.Output) -> Gpus:
    lines = [line.strip() for line in f"{output.out}\n{output.err}".splitlines()]
    rows = [[cell.strip() for cell in line.split(",", len(FIELDS) - 1)] for line in lines]
    devices = [_device(row) for row in rows if len(row) > 1 and _number(row[0]) is not None]
    fault = next((line for line in lines if line.startswith(DRIVER_FAULTS)), None)
    if fault is None and "No devices were found" not in lines and (output.status or not devices):
        raise AgentError(f"nvidia-smi's answer could not be read: {output.complaint}")
    return Gpus(devices=devices, fault=fault, ownerless=[])


def _device(row: list[str]) -> Gpu:
    if len(row) < len(FIELDS):  # Its last number may have lost digits.
        last = "cut off" if row[-1].isdigit() else row[-1]
        row = [*row[:-1], last, *["missing"] * (len(FIELDS) - len(row))]
    index, uuid, total, used, utilization, name = row
    values = (uuid if uuid.startswith(("GPU-", "MIG-")) else None, *map(_number, (total, used, utilization)))
    return Gpu(
        index=index,
        uuid=uuid if values[0] else None,
        name=name,
        total_mib=_number(total),
        used_mib=_number(used),
        utilization=_number(utilization),
        fault=next((cell for cell in row if any(word in cell.lower() for word in FAULTS)), None),
        unreadable=[f"{field} is {cell}" for field, cell, v in zip(FIELDS[1:], row[1:], values) if v is None],
    )


def _number(cell: str) -> int | None:
    return int(cell) if cell.isascii() and cell.isdigit() and len(cell) < 20 else None
