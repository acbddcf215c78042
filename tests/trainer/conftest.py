import json
import os
import shutil
import signal
import sys
from unittest import mock

import pytest

from podgate.agent.files import sha256_of
from podgate.trainer import base_model
from podgate.trainer.main import main
from support import tiny_model

TRAIN = {
    "learning_rate": 1e-2,
    "epochs": 1.0,
    "max_steps": None,
    "batch_size": 4,
    "micro_batch_size": None,
    "max_length": 256,
    "save_steps": None,
    "warmup_steps": 0,
    "weight_decay": 0.0,
    "lr_scheduler": "constant",
    "gradient_checkpointing": False,
}
LORA = {"rank": 8, "alpha": 16, "dropout": 0.0, "target_modules": None}
# The answers differ in length, so that a mean of micro-batch means is not the batch's loss.
CHATS = [
    [{"role": "user", "content": f"{word} {n}"}, {"role": "assistant", "content": json.dumps(answer)}]
    for n in range(4)
    for word, answer in [("go", {"decision": "call"}), ("what now", {"decision": "clarify", "n": 1})]
]


class Bench:
    """Drives the trainer's command line in this process, which saves importing torch for each test."""

    def __init__(self, folder, model):
        self.folder = folder
        self.model = model

    def run(self, *arguments):
        """None on success, or else the line that the trainer exits with."""
        handler = signal.getsignal(signal.SIGTERM)
        try:
            with mock.patch.dict(os.environ), mock.patch.object(sys, "argv", ["", *map(str, arguments)]):
                main()
        except SystemExit as stop:
            return stop.code
        finally:
            signal.signal(signal.SIGTERM, handler)
        return None

    def ask(self, command, **request):
        question, answer = self.folder / "request.json", self.folder / "result.json"
        question.write_text(json.dumps(request, default=str))
        return self.run(command, question, answer) or json.loads(answer.read_text())

    def data(self, chats=CHATS, name="train"):
        path = self.folder / f"{name}.jsonl"
        rows = [{"line": line, "messages": chat} for line, chat in enumerate(chats, 1)]
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return {"path": str(path), "sha256": sha256_of(str(path)), "rows": len(rows)}

    def own_model(self):
        """A copy of the model that the test may damage."""
        self.model = shutil.copytree(self.model, self.folder / "base")
        return self.model

    def pin(self):
        return base_model.pin(str(self.model), None)[0]

    def plan(self, name="run", adapter=LORA, train=None, **changes):
        manifest = {
            "format": 1,
            "run": name,
            "track": "tiny",
            "recipe": {"name": "tiny", "seed": 7, "adapter": adapter, "train": TRAIN | (train or {})},
            "base_model": self.pin(),
            "data": {"train": self.data()},
            "device": "cpu",
            "dtype": "float32",
            "git": {"sha": "abc123", "dirty": False},
        }
        run_dir = self.folder / name
        run_dir.mkdir()
        (run_dir / "run_manifest.json").write_text(json.dumps(manifest | changes))
        return run_dir

    def train(self, *arguments, **changes):
        run_dir = self.plan(*arguments, **changes)
        assert self.run("train", run_dir) is None
        return json.loads((run_dir / "training_summary.json").read_text())


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    return tiny_model.build(tmp_path_factory.mktemp("tiny-base"))


@pytest.fixture
def bench(tmp_path, tiny_base, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return Bench(tmp_path, tiny_base)


@pytest.fixture
def cached(bench):
    """The tiny model in the Hub's cache, as lab/tiny."""
    repository = bench.folder / "hub" / "models--lab--tiny"
    snapshot = shutil.copytree(bench.model, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    return snapshot
