"""Start a run's processes on this pod through `accelerate launch`, and tell the first failure among them."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from podgate.agent import ports, run_folder
from podgate.agent.files import read_json, write_json
from podgate.agent.messages import Manifest, Node
from podgate.trainer.distributed import lifeline, ranks
from podgate.trainer.problems import Problem, as_problem

FAILURES = "failures"


def is_needed(manifest: Manifest) -> bool:
    several = ranks.world_size(manifest) > 1 or ranks.strategy_of(manifest) in ranks.SHARDED
    return several and not ranks.is_launched()


def launch(run_dir: Path, manifest: Manifest, node: Node | None) -> None:
    """Runs this same command once for each process. If one fails, accelerate ends the others on its pod."""
    shutil.rmtree(run_dir / FAILURES, ignore_errors=True)
    try:
        port = ports.free_port()
        line, port = lifeline.meet(node, manifest["nodes"], port) if node else (lifeline.Lifeline([]), port)
        _supervise(run_dir, _command(run_dir, manifest, node, port), _environment(node), line)
    except Problem as problem:
        (run_dir / run_folder.SUMMARY).unlink(missing_ok=True)
        run_folder.note(str(run_dir), {**problem.as_progress()})
        raise


@contextlib.contextmanager
def noting_failure(run_dir: Path) -> Iterator[None]:
    """In a launched process, leave the cause where the launcher finds it."""
    try:
        yield
    except Exception as error:
        if ranks.is_launched():
            with contextlib.suppress(OSError):
                note = run_dir / FAILURES / f"{time.time_ns()}-{ranks.rank()}.json"
                write_json(str(note), as_problem(error).as_json())
        raise


def _supervise(run_dir: Path, command: list[str], env: dict[str, str], line: lifeline.Lifeline) -> None:
    process, held = subprocess.Popen(command, env=env), True
    try:
        while process.poll() is None and (held := line.holds(0.2)):
            pass
    finally:
        line.close(done=process.poll() == 0)
        process.terminate()
        process.wait()
    if process.returncode == 0:
        return
    told = [Problem(**read_json(str(file))) for file in sorted((run_dir / FAILURES).glob("*.json"))]
    for problem in (problem for problem in told if problem.code != "nodes.lost"):
        raise problem
    fix = "The log names the rank. Resume the run."
    if not held or (told and line.joins_pods):
        raise Problem("nodes.lost", "The run's part on another pod ended, so this one was ended too.", fix)
    raise Problem("rank.died", "One of the run's processes died, so the others were ended.", fix)


def _command(run_dir: Path, manifest: Manifest, node: Node | None, port: int) -> list[str]:
    """The strategy is among the Trainer's arguments. The file keeps the pod's own accelerate settings out."""
    config = {
        "compute_environment": "LOCAL_MACHINE",
        # Of accelerate's launchers, this is the one that starts several processes without MPI, also on a CPU.
        "distributed_type": "MULTI_GPU",
        "num_processes": ranks.world_size(manifest),
        "num_machines": manifest["nodes"],
        "machine_rank": node["rank"] if node else 0,
        "main_process_ip": node["address"] if node else "127.0.0.1",
        "main_process_port": port,
        "same_network": True,
        "mixed_precision": {"bfloat16": "bf16", "float16": "fp16"}.get(manifest["dtype"], "no"),
    }
    path = run_dir / "accelerate.json"
    write_json(str(path), config)
    accelerate = [sys.executable, "-I", "-m", "accelerate.commands.launch", "--config_file", str(path)]
    return [*accelerate, "--no_python", sys.executable, *sys.orig_argv[1:]]


def _environment(node: Node | None) -> dict[str, str]:
    """Left alone, gloo looks this machine's name up, and NCCL takes the first interface, which may be the public one."""
    interface = _interface_to(node["address"] if node else "127.0.0.1")
    names = ("GLOO_SOCKET_IFNAME", *(["NCCL_SOCKET_IFNAME"] if node else []))
    return {**(dict.fromkeys(names, interface) if interface else {}), **os.environ}


def _interface_to(address: str) -> str | None:
    """On the first pod, the one that holds the address. On the others, the one by which they reach it."""
    import psutil

    with contextlib.suppress(OSError):
        family, *_, place = socket.getaddrinfo(address, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect(place)  # This only chooses a route, and sends nothing.
            own = route.getsockname()[0]
        return next(
            (name for name, held in psutil.net_if_addrs().items() if any(a.address == own for a in held)),
            None,
        )
    return None
