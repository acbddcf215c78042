import json

import psutil
import pytest
from trainer.conftest import Bench

from podgate.agent import exports, messages, seals
from support import exporting


class Exporter(Bench):
    """Trains one adapter, and exports it in this process."""

    def learn(self, rows, adapter, **train):
        self.rows = self.data(rows)
        summary = self.train(adapter=adapter, data={"train": self.rows}, train=train)
        self.subject = {"name": "tiny", "base_model": self.pin(), "model": None, "quantized": False}
        self.subject |= {"adapter": None, summary["seal"]["kind"]: summary["adapter_dir"]}
        return self

    def few(self):
        return [("train", self.data(exporting.CHATS[:2], "few")["path"])]

    def request(self, to, quant=None, exam=False, **changes):
        sealed = {
            "format": 1,
            "track": "t",
            "device": "cpu",
            "function": None,
            "script": None,
            "subjects": {},
        }
        sealed |= {"data": self.rows["path"], "sha256": self.rows["sha256"], "max_new_tokens": 32}
        request = {
            "format": 1,
            "track": "t",
            "device": "cpu",
            "subject": self.subject,
            "to": to,
            "quant": quant,
        }
        request |= {
            "name": "tiny",
            "max_length": 512,
            "rows": [("train", self.rows["path"])],
            "fingerprint": "f1",
        }
        tools = changes["tools"] if "tools" in changes else None if to == "merged" else exporting.tools()
        return {**request, "exam": sealed if exam else None, "tools": tools, **changes}

    def export(self, folder, *arguments, **changes):
        """The report, or the progress of an export that was refused. However it ends, it must leave nothing."""
        (folder / exports.REQUEST).write_text(json.dumps(self.request(*arguments, **changes)))
        before = set(psutil.Process().children(recursive=True))
        error = self.run("export", folder)
        assert set(psutil.Process().children(recursive=True)) <= before
        left = {path.name for path in folder.iterdir()} - {exports.REQUEST, "progress.json"}
        if error:
            assert not left
            return self.read(folder / "progress.json", messages.Progress)
        report = self.read(folder / exports.REPORT, exports.Report)
        is_kept = report["proof"]["verdict"] != "fail"
        assert left == {exports.REPORT, *[exports.OUTPUT] * is_kept}
        assert bool(seals.whole(str(folder / exports.OUTPUT))) == is_kept
        return report


@pytest.fixture(scope="session")
def exporter():
    return Exporter


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """With rsLoRA, whose scale is four times what its alpha and rank would otherwise give."""
    folder = tmp_path_factory.mktemp("trained")
    adapter = {"rank": 16, "alpha": 8, "rslora": True}
    bench = Exporter(folder, exporting.build(folder / "base", dtype="bfloat16"))
    return bench.learn(
        exporting.ROWS, adapter, max_steps=70, batch_size=18, micro_batch_size=18, max_length=512
    )


@pytest.fixture(scope="session")
def first(trained, tmp_path_factory):
    """Its report as a GGUF, and that file."""
    folder = tmp_path_factory.mktemp("gguf")
    return trained.export(folder, "gguf"), folder / "output" / "tiny-f16.gguf"
