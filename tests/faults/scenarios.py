"""For each flow: where it begins, what must never be lost, and where it must end."""

import json
import random

from podgate.agent import packages
from podgate.evaluation.sitting import sitting_of
from podgate.ledger.evaluations import Evaluation
from podgate.practice.pods import make_venv
from podgate.practice.project import PracticeProject, git
from support.promoting import write_track
from support.runs import commit_script
from support.trees import write
from support.workspace import chat

ORIGINALS = {"notes.txt": b"written once", "deep/weights.bin": random.Random(0).randbytes(20_000)}
SCRIPT = """\
import json, os, sys

out, starts = sys.argv[1:]
with open(starts, "a") as log:
    log.write(out + "\\n")
header = json.dumps({"lora_A": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}}).encode()
with open(os.path.join(out, "adapter_model.safetensors"), "wb") as weights:
    weights.write(len(header).to_bytes(8, "little") + header + b"best")
with open(os.path.join(out, "adapter_config.json"), "w") as config:
    config.write("{}")
print("loss=0.5")
"""


def configure(bench, **more):
    pod = {"local": True, "gpus": 0, "workspace": str(bench.pod), **more}
    archives = {"hub": bench.hub.archive(), "shelf": {"folder": str(bench.world / "shelf")}}
    bench.workspace.configure({"pod1": pod}, archives=archives)


def content(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


class Retire:
    flow = "retire"

    def __init__(self, to):
        self.name, self.parameters = f"retire-{to}", {"patterns": ["old"], "to": to}

    def prepare(self, bench):
        write(bench.pod, {"stays.txt": "not named", **{f"old/{name}": b for name, b in ORIGINALS.items()}})
        configure(bench)

    def archived(self, bench, name):
        return (
            bench.hub.files.get(name)
            if self.parameters["to"] == "hub"
            else content(bench.world / "shelf" / name)
        )

    def check_safe(self, bench):
        assert content(bench.pod / "stays.txt") == b"not named"
        for name, original in ORIGINALS.items():
            path = bench.pod / "old" / name
            if content(path) != original:
                assert self.archived(bench, f"pod1{path}") == original, f"{name} is lost"
                receipts = [bench.ledger.receipts.of_run(run.id) for run in bench.ledger.runs.latest(9)]
                listed = [entry.path for by_pod in receipts for entry in by_pod.get("pod1", ())]
                assert str(path) in listed, f"{name} went without a receipt"

    def check_done(self, bench, record):
        assert not (bench.pod / "old").exists(), "the folder is still there"


class RetireToBucket(Retire):
    def prepare(self, bench):
        super().prepare(bench)
        pod = {"local": True, "gpus": 0, "workspace": str(bench.pod)}
        bench.workspace.configure({"pod1": pod}, archives={"bucket": bench.bucket.archive()})

    def archived(self, bench, name):
        return bench.bucket.get(name)


class Sync:
    """New code, a package upgraded and a secret replaced, so the plan waits at the gate."""

    name = flow = "sync"
    parameters = {}

    def prepare(self, bench):
        project = PracticeProject(bench.world / "project")
        project.create(["alpha==1.0"])
        project.check_out(bench.pod / "lab")
        project.require(["alpha==2.0"])
        write(bench.pod / "lab", {"notes.txt": "untracked", ".env": "MINE=1\nLAB_KEY=old\n"})
        configure(bench, project=str(bench.pod / "lab"), secrets=["LAB_KEY"])

    def check_safe(self, bench):
        assert content(bench.pod / "lab/notes.txt") == b"untracked"
        assert content(bench.pod / "lab/.env").startswith(b"MINE=1\nLAB_KEY="), ".env is damaged"

    def check_done(self, bench, record):
        project = bench.pod / "lab"
        assert git(project, "rev-parse", "HEAD") == git(bench.world / "project/author", "rev-parse", "HEAD")
        assert not git(project, "status", "--porcelain", "--untracked-files=no")
        assert packages.installed(packages.site_packages(str(project / ".venv")))["alpha"]["version"] == "2.0"
        assert b"new" in content(project / ".env")


class Train:
    name = flow = "train"
    parameters = {"recipe": "recipe.yaml", "dry_run": False}

    def prepare(self, bench):
        make_venv(bench.pod / "venv")
        configure(bench, venv=str(bench.pod / "venv"))
        commit_script(bench.workspace.root, SCRIPT)
        (bench.workspace.root / "rows.jsonl").write_text(json.dumps(chat(1)))
        bench.workspace.write(
            "recipe.yaml", {"name": "own", "data": {"train": "rows.jsonl"}, **self.command(bench)}
        )

    def command(self, bench):
        script = {"script": "work.py", "args": ["{output}", str(bench.world / "starts")]}
        return {"method": "command", "command": script}

    def check_safe(self, bench):
        starts = (content(bench.world / "starts") or b"").decode().splitlines()
        assert len(starts) == len(set(starts)), "the script ran twice"
        approved = [run.id for run in bench.ledger.runs.latest(9) if bench.ledger.gates.operation(run.id)]
        assert all(any(run in out for run in approved) for out in starts), "the script ran without approval"

    def check_done(self, bench, record):
        (model,) = bench.ledger.checkpoints.of_run(record.id)
        (place,) = model.held("pod")
        assert {"adapter_config.json", "adapter_model.safetensors"} == set(model.files)
        assert content(bench.pod / place.path / "adapter_model.safetensors").endswith(b"best")
        assert record.result["losses"] == [0.5]


class Promote(Train):
    """The script's adapter, with an evaluation that is written straight into the ledger."""

    name = flow = "promote"

    def prepare(self, bench):
        super().prepare(bench)
        base = write(bench.pod / "base", {"config.json": "{}"})
        write_track(bench.workspace, base, archive="hub", adapter=None, train=None, **self.command(bench))
        text = (bench.workspace.root / "recipe.yaml").read_text().splitlines(keepends=True)
        (bench.workspace.root / "recipe.yaml").write_text(
            "".join(line for line in text if "null" not in line)
        )
        lab = bench.workspace.lab()
        bench.ledger = lab.ledger
        trained, _ = bench.run("train", Train.parameters)
        assert trained.status == "done", trained.findings
        (self.model,) = lab.ledger.checkpoints.of_run(trained.id)
        self.parameters, exam = {"model": self.model.id}, sitting_of(lab, self.model).exam

        def subject(name, right):
            scores = {"decision_accuracy": right, "valid_json": 1}
            rows = [
                {"line": line, "group": question.group, "family": question.family, "scores": scores}
                for line, question in exam.questions.items()
            ]
            return {"name": name, "latency": None, "rows": rows}

        evaluation = Evaluation(
            run_id=lab.ledger.runs.begin("eval", self.model.id, "measured").id,
            track="tiny",
            exam=exam.identity,
            eval_sha256=exam.sha256,
            base_model=str(base),
            candidate=self.model.id,
            incumbent=None,
            conditions={"pod": "pod1", "device": "cpu", "dtype": "float32", "scorer": 2},
            subjects={"base": subject("base", 0), "candidate": subject(self.model.id, 1)},
        )
        lab.ledger.runs.update(lab.ledger.evaluations.add(evaluation).run_id, "done")

    def check_safe(self, bench):
        weights = content(bench.pod / self.model.held("pod")[0].path / "adapter_model.safetensors")
        assert weights.endswith(b"best")
        moves = bench.ledger.champions.of(track="tiny")
        assert len(moves) <= 1, "the champion moved twice"
        for move in moves:
            assert bench.ledger.gates.operation(move.run_id), "the champion moved without approval"
            assert bench.hub.files[f"{move.place.path}/adapter_model.safetensors"] == weights
            assert b"ada" in bench.hub.files[f"{move.place.path}/README.md"]
            assert bench.ledger.receipts.of_run(move.run_id)["pod1"].head["run"] == move.run_id

    def check_done(self, bench, record):
        assert bench.ledger.champions.current("tiny") == record.result["champion"] == self.model.id


def scenarios():
    return {
        one.name: one
        for one in (Retire("shelf"), Retire("hub"), RetireToBucket("bucket"), Sync(), Train(), Promote())
    }
