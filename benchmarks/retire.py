"""Archiving to a real S3 server beside rclone, and the memory that many files take.

Run: python benchmarks/retire.py [large] [small] [memory]
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import psutil
from timing import podgate, seconds, workspace

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import s3

SMALL, MANY = 50_000, 500_000


def large_files(folder: Path) -> None:
    folder.mkdir()
    for number in range(8):
        with (folder / f"shard-{number}.bin").open("wb") as file:
            block = os.urandom(64 << 20)
            file.writelines([block] * 8)


def small_files(folder: Path, count: int = SMALL) -> None:
    for number in range(count):
        parent = folder / f"run-{number // 500}"
        if number % 500 == 0:
            parent.mkdir(parents=True)
        (parent / f"sample-{number}.json").write_text(json.dumps({"sample": number, "text": "word " * 100}))


def with_rclone(server: s3.Seaweed, folder: Path) -> float:
    """With more connections than its default, and no request that it does not need."""
    remote = (
        f":s3,provider=SeaweedFS,env_auth,no_check_bucket,endpoint='{server.url}':lab/rclone-{folder.name}"
    )
    rclone = [s3.program(s3.RCLONE, "rclone"), "--config=", "--transfers=8", "--checkers=8"]
    commands = [
        [*rclone, "copy", folder, remote],
        [*rclone, "check", "--download", "--quiet", folder, remote],
    ]
    env = {name: value for name, value in os.environ.items() if name != "AWS_CA_BUNDLE"}
    return seconds(lambda: [subprocess.run(argv, env=env, check=True) for argv in commands])


def approve(root: Path) -> None:
    (gate,) = podgate(root, "gates")["gates"]
    podgate(root, "approve", gate["id"], "--by", "benchmark")


def compare(root: Path, server: s3.Seaweed, name: str) -> None:
    {"large": large_files, "small": small_files}[name](root / name)
    os.sync()
    theirs = with_rclone(server, root / name)
    os.sync()
    with Peaks(root) as peaks:
        ours = seconds(lambda: podgate(root, "upload", f"here:{name}", "--to", f"{name}-1"))
    print(
        f"{name}: rclone {theirs:.1f} s, `podgate upload` {ours:.1f} s, {theirs / ours:.2f} times as fast; {peaks}"
    )
    os.sync()
    whole = seconds(lambda: (podgate(root, "retire", name, "--to", f"{name}-2", expect=3), approve(root)))
    print(f"{name}: `retire` and `approve`, up to the last unlink, {whole:.1f} s", flush=True)


def memory(root: Path) -> None:
    small_files(root / "many", MANY)
    steps = {
        "retire": lambda: podgate(root, "retire", "many", "--to", "memory-1", expect=3),
        "approve": lambda: approve(root),
        "restore": lambda: podgate(
            root, "restore", podgate(root, "archive", "ls", "memory-1")["runs"][0]["run"]
        ),
        "retire again": lambda: podgate(root, "retire", "many", "--to", "memory-1", expect=3),
    }
    for name, step in steps.items():
        with Peaks(root) as peaks:
            took = seconds(step)
        print(f"{MANY:,} files, `{name}`: {took:.1f} s; {peaks}", flush=True)
    shutil.rmtree(root / "many")


class Peaks:
    """The most memory that the command, and any job on the pod, has had resident, by the kernel's own mark."""

    def __init__(self, root: Path) -> None:
        self._root, self._most, self._over = str(root), {"command": 0, "pod": 0}, threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def _watch(self) -> None:
        while not self._over.wait(0.25):
            own = set(psutil.Process().children())
            for process in psutil.process_iter(["cmdline", "cwd"]):
                words, folder = " ".join(process.info["cmdline"] or ()), process.info["cwd"] or ""
                side = "pod" if "/uploader-" in words else "command" if process in own else None
                if side and folder.startswith(self._root):
                    try:
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        self._most[side] = max(self._most[side], int(status.split("VmHWM:")[1].split()[0]))
                    except (OSError, IndexError):
                        pass

    def __enter__(self) -> "Peaks":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def __str__(self) -> str:
        return ", ".join(f"{side} {kib * 1024 / 1e6:.0f} MB" for side, kib in self._most.items())


if __name__ == "__main__":
    os.environ.update(s3.ENV, AWS_EC2_METADATA_DISABLED="true")
    wanted = sys.argv[1:] or ["large", "small", "memory"]
    with s3.Seaweed() as server, workspace() as root:
        names = [f"{name}-{number}" for name in wanted for number in (1, 2)]
        archives = {name: {"s3": f"s3://lab/{name}", "endpoint": server.url} for name in names}
        (root / "podgate.yaml").write_text(json.dumps({"archives": archives}))
        podgate(root, "up")
        for name in wanted:
            memory(root) if name == "memory" else compare(root, server, name)
