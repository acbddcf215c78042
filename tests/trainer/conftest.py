import gc
import json
import os
import shutil
import signal
import subprocess
import sys
from unittest import mock

import pytest

from podgate.agent import messages
from podgate.agent.files import sha256_of
from podgate.trainer import libraries
from podgate.trainer.main import main
from podgate.trainer.models import model_files
from podgate.trainer.progress import Fields
from support import tiny_model
from support.schemas import assert_is

TRAIN = {
    "learning_rate": 1e-2,
    "epochs": 1.0,
    "max_steps": None,
    "batch_size": 4,
    "micro_batch_size": None,
    "max_length": 256,
    "save_steps": None,
    "save_total_limit": 2,
    "eval_steps": None,
    "optimizer": "adamw",
    "warmup_steps": 0,
    "weight_decay": 0.0,
    "lr_scheduler": "constant",
    "gradient_checkpointing": False,
    "max_new_tokens": 8,
    "share_prefixes": True,
    "settings": {},
}
LORA = {"rank": 8, "alpha": 16, "dropout": 0.0, "bias": "none", "target_modules": None, "rslora": False}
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

    def spawn(self, *arguments, **options):
        """Several processes are started from a process of their own."""
        return subprocess.Popen([sys.executable, "-m", "podgate.trainer.main", *arguments], **options)

    def ask(self, command, **request):
        question, answer = self.folder / "request.json", self.folder / "result.json"
        question.write_text(json.dumps(request, default=str))
        return self.run(command, question, answer) or self.read(answer, messages.ProbeReport)

    def read(self, path, kind):
        """Whatever the trainer writes in any test must be as `messages` describes it."""
        told = json.loads(path.read_text())
        assert_is(kind, told, path.name)
        return told

    def data(self, chats=CHATS, name="train"):
        """Each is a list of messages, or a row as podgate stores it."""
        path = self.folder / f"{name}.jsonl"
        rows = [chat if isinstance(chat, dict) else {"messages": chat} for chat in chats]
        rows = [{"line": line, **row} for line, row in enumerate(rows, 1)]
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return {"path": str(path), "sha256": sha256_of(str(path)), "rows": len(rows)}

    def own_model(self):
        """A copy of the model that the test may damage."""
        self.model = shutil.copytree(self.model, self.folder / "base")
        return self.model

    def pin(self):
        return model_files.pin(str(self.model), None)[0]

    def plan(self, name="run", adapter=LORA, train=None, data=None, launch=None, recipe=None, **changes):
        data = data or {"train": self.data()}
        settings = {"name": "tiny", "job_name": None, "method": "sft", "seed": 7, "report_to": []}
        settings |= {"quantization": "none", "merge": False, "reward": None, "promotion": None}
        settings |= {"resources": {"strategy": "ddp"}}
        manifest = {
            "format": 1,
            "run": name,
            "track": "tiny",
            "fingerprint": "f1",
            "recipe": settings
            | {"adapter": adapter and LORA | adapter, "train": TRAIN | (train or {})}
            | (recipe or {}),
            "base_model": self.pin(),
            "data": {split: {"sha256": file["sha256"], "rows": file["rows"]} for split, file in data.items()},
            "libraries": libraries.installed(),
            "optimizer": "adamw",
            "device": "cpu",
            "processes": 1,
            "nodes": 1,
            "sharing": None,
            "reward_model": None,
            "dtype": "float32",
            "git": {"sha": "abc123", "dirty": False},
        }
        run_dir = self.folder / name
        run_dir.mkdir(exist_ok=True)
        (run_dir / "run_manifest.json").write_text(json.dumps(manifest | changes))
        paths = {split: file["path"] for split, file in data.items() if "path" in file}
        usual = {
            "format": 1,
            "python": sys.prefix,
            "data": paths,
            "model": None,
            "adapter": None,
            "resume": None,
            "reward_script": changes.get("reward_script"),
        }
        (run_dir / "launch.json").write_text(json.dumps(usual | (launch or {}), default=str))
        return run_dir

    def train(self, *arguments, command="train", **changes):
        run_dir = self.plan(*arguments, **changes)
        if changes.get("processes", 1) > 1:
            assert self.spawn(command, run_dir).wait() == 0
        else:
            assert self.run(command, run_dir) is None
        self.read(run_dir / "progress.json", Fields)
        return self.read(run_dir / "training_summary.json", messages.Summary)

    def refusal(self, *arguments, **changes):
        """The progress that a failed run leaves."""
        run_dir = self.plan(*arguments, **changes)
        error = self.run("train", run_dir)
        progress = self.read(run_dir / "progress.json", Fields)
        assert (progress["status"], progress["error"]) == ("failed", error)
        assert not (run_dir / "training_summary.json").exists()
        return progress


@pytest.fixture(autouse=True)
def _old_objects_set_aside():
    """Trainer looks for garbage as it starts. Among all that torch has loaded, that takes longer than a tiny run."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    import torch

    torch.set_num_threads(1)  # On a model this small, more threads only wait for each other.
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
