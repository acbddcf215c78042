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

from podgate.data import checking
from podgate.data.settings import DataChecks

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


def planted(folder: Path) -> None:
    """For each kind of leak: 1,000 eval requests of 8 to 40 words, against 5,000 rows with and without 200 leaks."""
    characters = np.array([chr(0x4E00 + n % 3000) for n in range(WORDS)])

    def drawn(of: np.ndarray, rows: int, least: int, most: int) -> list[list[str]]:
        found = of[random.choice(WORDS, (rows, most), p=weights / weights.sum())].tolist()
        return [words[: random.integers(least, most + 1)] for words in found]

    def counted(train: list[list[str]], held: list[list[str]], space: str) -> int:
        for name, rows in (("few", train), ("held", held)):
            lines = (json.dumps({"prompt": space.join(words), "completion": "Yes."}) for words in rows)
            (folder / name).write_text("\n".join(lines))
        return sum(
            checking.check({"train": folder / "few", "eval": folder / "held"}, DataChecks()).leakage.values()
        )

    def reworded(words: list[str], other: list[str]) -> list[str]:
        return [other[at] if at % 10 == 5 else word for at, word in enumerate(words)]

    kinds = {
        "reworded": reworded,
        "quoted": lambda words, other: other[:40] + words + other[40:],
        "quoted and reworded": lambda words, other: other[:40] + reworded(words, other) + other[40:],
    }
    for script, of, space in (("Latin", vocabulary, " "), ("Chinese", characters, "")):
        held, clean = drawn(of, 1000, 8, 40), drawn(of, 5000, 60, 120)
        alarms = counted(clean + drawn(of, 5000, 8, 40), held, space)
        print(f"{script}, no leak: {alarms} false alarms in 1,000")
        alarms = counted(clean, held, space)
        for kind, leak in kinds.items():
            found = counted([*map(leak, held[:200], clean), *clean[200:]], held, space) - alarms
            print(f"{script}, {kind}: {found} of 200")
        (same,) = drawn(of, 1, 30, 30)
        alike = [[*same[:15], *own, *same[15:]] for own in drawn(random.permutation(of), 1200, 2, 2)]
        print(f"{script}, all rows alike: {counted(alike[200:], alike[:200], space)} of 200")
        framed = [same + own for own in drawn(of, 6000, 8, 40)]
        print(
            f"{script}, one template, no leak: {counted(framed[1000:], framed[:1000], space)} false alarms in 1,000"
        )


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
        planted(Path(scratch))
