"""Keep what this version of podgate stores, for later ones to read: PYTHONPATH=tests python tests/stored/write.py

Run it when a stored format changes. The folders of earlier versions are never rewritten.
"""

import contextlib
import importlib.metadata
import json
import shutil
import sqlite3
from pathlib import Path

from podgate.agent import seals
from podgate.practice.pods import make_venv
from support import tiny_model
from support.promoting import write_track
from support.trees import write
from support.workspace import Workspace

# The records hold this path, so it says nothing of whoever writes them.
ROOT = Path("/tmp/lab")


def tour(lab):
    make_venv(ROOT / "venv", borrow=True)
    pod = {"local": True, "machine": "box", "gpus": 0, "venv": str(ROOT / "venv")}
    lab.configure({"box": pod}, archives={"shelf": {"folder": "shelf"}})
    model = tiny_model.build(ROOT / "model")
    write_track(lab, model)
    for side in ("train", "eval"):
        rows = [
            {**json.loads(line), "split": side} for line in (ROOT / f"{side}.jsonl").read_text().splitlines()
        ]
        (ROOT / f"{side}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    export = ("data", "export", "train.jsonl", "eval.jsonl", "--as", "sft", "--name", "calls")
    write_track(lab, model, data={"dataset": lab(*export, "--similarity", "1")["dataset"]})
    trained = lab("train", "recipe.yaml", "--confirm-experiment", "--no-rehearsal", "--by", "ada")
    lab("note", trained["run"], "A caveat.", "--by", "bo")
    lab("eval", trained["run"])
    lab("approve", lab("promote", trained["run"], expect=3)["run"], "--by", "ada")
    write(ROOT / "old", {"notes.txt": "Kept.\n", "bin/run.sh": "#!/bin/sh\n"})
    (ROOT / "old/bin/run.sh").chmod(0o755)
    (ROOT / "old/latest").symlink_to("notes.txt")
    lab("approve", lab("retire", "old", "--to", "shelf", expect=3)["run"], "--by", "ada")
    lab("retire", "train.jsonl", "--to", "shelf", expect=3)
    return trained


def keep(trained, folder):
    shutil.copytree(ROOT / ".podgate/datasets", folder / "datasets", ignore=shutil.ignore_patterns(".lock"))
    shutil.copytree(ROOT / "shelf", folder / "shelf")
    shutil.copy(Path(trained["dir"], "run_manifest.json"), folder)
    shutil.copy(Path(trained["output"], seals.NAME), folder)
    with contextlib.closing(sqlite3.connect(ROOT / ".podgate/ledger.db")) as ledger:
        (folder / "ledger.sql").write_text("".join(f"{line}\n" for line in ledger.iterdump()))


if __name__ == "__main__":
    folder = Path(__file__).parent / importlib.metadata.version("podgate")
    folder.mkdir()
    ROOT.mkdir()
    lab = Workspace(ROOT, {"PODGATE_MACHINE": "box", "OMP_NUM_THREADS": "1"})
    try:
        keep(tour(lab), folder)
    finally:
        lab("down")
        shutil.rmtree(ROOT)
