"""What `train.group_by_prefix` does to learning. Run: python benchmarks/grouping.py [SEED...]

It trains the demo's recipe on the demo's rows, once with the key and once without. Those rows all have one system prompt,
which would make one group. So each is given one of four openings before that prompt, in turn.
"""

import json
import sys

from timing import podgate, workspace

from podgate.practice.starter import RECIPE

OPENINGS = ("You are Ada.", "Be exact here.", "Help the user.", "Route requests.")

if __name__ == "__main__":
    with workspace() as root:
        podgate(root, "init", "--template", "toolcaller-cpu")
        for file in (root / "data/train.jsonl", root / "data/eval.jsonl"):
            rows = list(map(json.loads, file.read_text().splitlines()))
            for number, row in enumerate(rows):
                row["messages"][0]["content"] = f"{OPENINGS[number // 4 % 4]} {row['messages'][0]['content']}"
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        for seed in sys.argv[1:] or ["0"]:
            for grouped in ("false", "true"):
                changes = ["--set", f"seed={seed}", "--set", f"train.group_by_prefix={grouped}"]
                run = podgate(
                    root,
                    "train",
                    RECIPE,
                    *changes,
                    "--confirm-experiment",
                    "--no-rehearsal",
                    "--by",
                    "benchmark",
                )
                measured = podgate(root, "eval", run["run"])
                right = measured["models"]["candidate"]["metrics"]["decision_accuracy"] * measured["rows"]
                told = f"{right:.0f} of {measured['rows']} right, {run['train_seconds']:.0f} s; {run['sharing']['reason']}"
                print(f"seed {seed}, group_by_prefix {grouped}: {told}", flush=True)
