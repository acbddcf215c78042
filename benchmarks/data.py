"""`data check` of 100,000 and of 1,000,000 chat rows against 10,000. Run: python benchmarks/data.py

Words are drawn by Zipf's law, so that the rows share common words and pairs as real text does.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

SYSTEM = "You are a careful assistant for a small lab. Answer briefly, and say when you do not know. " * 2
WORDS, ASKED, ANSWERED, PLANTED = 30_000, 70, 40, 100
random = np.random.default_rng(0)
vocabulary = np.array(
    ["".join(random.choice(list("etaoinshrdlucmfwyp"), random.integers(3, 10))) for _ in range(WORDS)]
)
weights = 1 / np.arange(1, WORDS + 1)


def texts(rows: int) -> list[list[str]]:
    return vocabulary[random.choice(WORDS, (rows, ASKED + ANSWERED), p=weights / weights.sum())].tolist()


def line(words: list[str], number: int) -> str:
    turns = {"system": SYSTEM, "user": " ".join(words[:ASKED]), "assistant": " ".join(words[ASKED:])}
    return (
        json.dumps({"messages": [{"role": r, "content": c} for r, c in turns.items()], "example_id": number})
        + "\n"
    )


def measure(train: Path, held: Path) -> float:
    began, peak = time.perf_counter(), 0
    argv = [sys.executable, "-m", "podgate", "data", "check", str(train), "--eval", str(held), "--json"]
    with psutil.Popen(argv, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(
                    peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
                )
            time.sleep(0.1)
        seconds, reply = time.perf_counter() - began, json.load(process.stdout)
    rows = reply["splits"]["train"]["rows"]
    size = train.stat().st_size / rows
    print(
        f"{rows:,} rows of {size:.0f} B: {seconds:.1f} s, {peak / 1e6:.0f} MB in all processes, {reply['leakage']}"
    )
    return seconds


def main(folder: Path) -> None:
    held, train, sealed = folder / "eval.jsonl", folder / "train.jsonl", texts(10_000)
    held.write_text("".join(map(line, sealed, range(10_000))))
    times = []
    with train.open("w") as file:
        for block in range(100):
            rows = texts(10_000)
            if block == 0:
                rows[:PLANTED] = sealed[:PLANTED]
                for number in range(PLANTED, 2 * PLANTED):  # Every tenth word replaced.
                    rows[number] = [word if at % 10 else "changed" for at, word in enumerate(sealed[number])]
            file.writelines(map(line, rows, range(block * 10_000, 10**7)))
            if block in (9, 99):
                file.flush()
                times.append(measure(train, held))
    print(
        f"Planted: {PLANTED} exact and {PLANTED} near. Ten times the rows took {times[1] / times[0]:.1f} times as long."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
