"""`health` beside pyinfra, and `audit`, on pods with a real sshd each. Run: python benchmarks/fleet.py"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from timing import podgate, side_by_side, workspace
from uv import find_uv_bin

from podgate.practice.pods import PracticePod, make_venv
from podgate.workspace.documents import dump_yaml

FEW, MANY = 50, 200
PYINFRA = "pyinfra==3.10.0"  # It needs an older paramiko than podgate, and so a venv of its own.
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


def list_pods(root: Path, pods: list[PracticePod], ports: list[int]) -> None:
    entries = {pod.name: {**pod.entry(), "port": port} for pod, port in zip(pods, ports, strict=True)}
    policy = {"min_free_gb": 0.1, "stale": ["{workspace}/old"]}
    (root / "podgate.yaml").write_text(dump_yaml({"pods": entries, "policy": policy}))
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
                "ssh_known_hosts_file": str(root / "known_hosts"),
            },
        )
        for name, e in entries.items()
    ]
    (root / "inventory.py").write_text(f"pods = {hosts!r}\n")


def start(root: Path, pods: list[PracticePod], count: int) -> None:
    while len(pods) < count:
        pods.append(pod := PracticePod(root, f"pod{len(pods)}"))
        if pod.start() != "OpenSSH":
            sys.exit("This benchmark needs OpenSSH's sshd.")
        make_venv(pod.venv)
    list_pods(root, pods, [pod.port for pod in pods])


def main(root: Path) -> None:
    for words in (
        ["venv", "--python", sys.executable, "peer"],
        ["pip", "install", "--python", "peer", PYINFRA],
    ):
        subprocess.run([find_uv_bin(), "--quiet", *words], cwd=root, check=True)
    (root / "deploy.py").write_text(DEPLOY)
    (root / "known_hosts").touch()
    argv = [root / "peer/bin/pyinfra", "-y", "--parallel", str(FEW), "inventory.py", "deploy.py"]
    pyinfra = partial(subprocess.run, argv, cwd=root, check=True, capture_output=True)
    health, pods = partial(podgate, root, "health"), []

    start(root, pods, FEW)
    ours, theirs = side_by_side(health, pyinfra)
    print(
        f"{FEW} pods on loopback: health {ours:.2f} s, pyinfra {theirs:.2f} s, {theirs / ours:.2f} times as fast"
    )

    argv = [sys.executable, Path(__file__).with_name("proxy.py"), *(str(pod.port) for pod in pods)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as proxy:
        try:
            list_pods(root, pods, json.loads(proxy.stdout.readline()))
            far, theirs = side_by_side(health, pyinfra)
        finally:
            proxy.terminate()
    print(
        f"With 100 ms a round trip: health {far:.2f} s, pyinfra {theirs:.2f} s, {theirs / far:.2f} times as fast"
    )

    start(root, pods, FEW)
    plain, audit = side_by_side(health, partial(podgate, root, "audit"))
    print(f"audit {audit:.2f} s beside health {plain:.2f} s: {audit - plain:.2f} s more")
    subprocess.run([sys.executable, "-m", "podgate", "down"], cwd=root, check=True, capture_output=True)

    pods.clear()
    start(root, pods, MANY)
    (many,) = side_by_side(health)
    print(f"{MANY} pods: health {many:.2f} s, {many / ours:.2f} times as long as {FEW}")


if __name__ == "__main__":
    with workspace() as scratch:
        main(scratch)
