"""`health` beside pyinfra, and `audit`, on pods with a real sshd each. Run: python benchmarks/fleet.py"""

import argparse
import contextlib
import json
import site
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil
from timing import podgate, seconds, workspace
from uv import find_uv_bin

from podgate.fleet import keeper
from podgate.practice.pods import PracticePod, make_venv
from podgate.practice.project import PracticeProject
from podgate.workspace.documents import dump_yaml

PYINFRA = "pyinfra==3.10.0"  # It needs an older paramiko than podgate, and so a venv of its own.
PARTS = ("link", "loopback", "audit")
# What `health` looks at, as a script would ask it. pyinfra has no facts of its own for most of these.
DEPLOY = """
from pyinfra import host
from pyinfra.facts.server import Command

venv, workspace = host.data.venv, host.data.workspace
answers = [
    host.get_fact(Command, command)
    for command in (
        f"df -Pk {workspace}",
        "command -v nvidia-smi || echo none",
        f"{venv}/bin/python -c 'import sys; print(sys.version, sys.prefix)'",
        f"ls -a {venv}/lib/*/site-packages",
        f"ls -d {workspace}/old 2>/dev/null || echo none",
        "env | cut -d= -f1",
        "grep -s activate ~/.bashrc ~/.profile || echo none",
        "ps -eo pid,args",
    )
]
assert all(answers)
"""


class Bench:
    """Each pod has an empty venv, and beside it a checkout whose venv holds all of this one's packages."""

    def __init__(self, root: Path, count: int, rounds: int) -> None:
        self.root, self.rounds, self.pods = root, rounds, list[PracticePod]()
        installed = [path for folder in site.getsitepackages() for path in Path(folder).glob("*.dist-info")]
        project = PracticeProject(root / "project")
        project.create([path.stem.replace("-", "==") for path in installed])
        self.add_pods(count)
        for pod in self.pods:
            subprocess.run(["git", "clone", "--quiet", project.remote, pod.project], check=True)
            fill_venv(pod.venv)
        print(f"{count} pods. A full venv has {len(installed)} packages, and uv.lock lists them all.")

    def add_pods(self, count: int) -> None:
        for _ in range(count):
            self.pods.append(pod := PracticePod(self.root, f"pod{len(self.pods)}"))
            if pod.start() != "OpenSSH":
                sys.exit("This benchmark needs OpenSSH's sshd.")
            make_venv(pod.workspace / "empty")

    def list_pods(self, full: bool, ports: list[int] | None = None) -> None:
        entries = {}
        for pod, port in zip(self.pods, ports or [pod.port for pod in self.pods], strict=True):
            own = {"project": str(pod.project)} if full else {"venv": str(pod.workspace / "empty")}
            entries[pod.name] = {**pod.entry(), "port": port, **own}
        policy = {"min_free_gb": 0.1, "stale": ["{workspace}/old"]}
        (self.root / "podgate.yaml").write_text(dump_yaml({"pods": entries, "policy": policy}))
        hosts = [
            (
                name,
                {
                    "ssh_hostname": e["host"],
                    "ssh_port": e["port"],
                    "ssh_user": e["user"],
                    "ssh_key": e["identity_file"],
                    "venv": e["venv"],
                    "workspace": e["workspace"],
                    "ssh_strict_host_key_checking": "off",
                    "ssh_known_hosts_file": str(self.root / "known_hosts"),
                },
            )
            for name, e in entries.items()
        ]
        (self.root / "inventory.py").write_text(f"pods = {hosts!r}\n")

    def in_turn(self, *works: Callable[[], float]) -> list[float]:
        """Each one's median, after a round that warms the caches."""
        times, others = [], []
        for _ in range(self.rounds + 1):
            others.append(psutil.cpu_percent(0.5))
            times.append([work() for work in works])
        print(f"Before each round, the cores were this busy: {', '.join(f'{one:.0f}%' for one in others)}")
        return [statistics.median(own) for own in zip(*times[1:], strict=True)]

    def warm(self, command: str = "health") -> float:
        return seconds(partial(podgate, self.root, command))

    def cold(self) -> float:
        """No connection is open, and the keeper has yet to start. The pods have the agent."""
        keeper.stop(self.root)
        return self.warm()

    def pyinfra(self) -> float:
        keeper.stop(self.root)  # Or its `ps` would have a process more to list for each pod.
        argv = ["peer/bin/pyinfra", "-y", "--parallel", str(len(self.pods)), "inventory.py", "deploy.py"]
        return seconds(partial(subprocess.run, argv, cwd=self.root, check=True, capture_output=True))

    def beside_pyinfra(self, what: str, targets: str) -> None:
        theirs, cold, warm = self.in_turn(self.pyinfra, self.cold, self.warm)
        print(
            f"{what}: pyinfra {theirs:.2f} s, health cold {cold:.2f} s ({theirs / cold:.3f}x),"
            f" warm {warm:.2f} s ({theirs / warm:.3f}x). {targets}"
        )

    @contextlib.contextmanager
    def far_away(self) -> Iterator[list[int]]:
        argv = [sys.executable, Path(__file__).with_name("proxy.py"), *(str(pod.port) for pod in self.pods)]
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as proxy:
            try:
                yield json.loads(proxy.stdout.readline())
            finally:
                proxy.terminate()


def fill_venv(venv: Path) -> None:
    """With links to this venv's packages, which pyinfra's `ls` then sees too, and its scripts."""
    make_venv(venv)
    (packages,) = venv.glob("lib/python*/site-packages")
    for path in (path for folder in site.getsitepackages() for path in Path(folder).iterdir()):
        (packages / path.name).symlink_to(path)
    for script in Path(sys.executable).parent.iterdir():
        if script.is_file() and script.stat().st_size < 10_000 and not (venv / "bin" / script.name).exists():
            text = script.read_bytes().replace(sys.prefix.encode(), bytes(venv))
            (venv / "bin" / script.name).write_bytes(text)


def install_pyinfra(root: Path) -> None:
    for words in (
        ["venv", "--python", sys.executable, "peer"],
        ["pip", "install", "--compile-bytecode", "--python", "peer", PYINFRA],
    ):
        subprocess.run([find_uv_bin(), "--quiet", *words], cwd=root, check=True)
    (root / "deploy.py").write_text(DEPLOY)
    (root / "known_hosts").touch()


def main(bench: Bench, parts: list[str]) -> None:
    if "link" in parts:
        with bench.far_away() as ports:
            bench.list_pods(full=False, ports=ports)
            bench.beside_pyinfra("100 ms link, empty venv", "Targets: 2x cold, 4x warm.")
    if "loopback" in parts:
        bench.list_pods(full=True)
        bench.beside_pyinfra("Loopback, checkout and full venv", "Target: 1x.")
    if "audit" in parts:
        bench.list_pods(full=False)
        health, audit = bench.in_turn(bench.warm, partial(bench.warm, "audit"))
        print(f"audit {audit:.2f} s, health {health:.2f} s: {audit - health:.2f} s more. Target: under 4 s.")
    if "many" in parts:
        bench.list_pods(full=False)
        (few,) = bench.in_turn(bench.cold)
        bench.add_pods(3 * len(bench.pods))
        bench.list_pods(full=False)
        (many,) = bench.in_turn(bench.cold)
        print(f"{len(bench.pods)} pods, cold: {many:.2f} s, {many / few:.3f}x of {few:.2f} s. Target: 4.5x.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=(*PARTS, "many"), action="append", help="many: four times the pods")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with workspace() as scratch:
        (scratch / "podgate.yaml").touch()  # So that `podgate down` stops the pods, whatever fails.
        install_pyinfra(scratch)
        try:
            main(Bench(scratch, given.pods, given.rounds), given.only or list(PARTS))
        finally:
            keeper.stop(scratch)
