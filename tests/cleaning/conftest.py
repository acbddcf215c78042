import shutil
import time
from pathlib import Path
from unittest import mock

import pytest

from podgate.agent import locks, seals
from podgate.agent.archive import planning, receipts, sending
from podgate.archive.planning import Request, wish_for
from podgate.fleet.bundles import bundle
from podgate.ledger.attempts import Attempt
from podgate.ledger.checkpoints import Checkpoint, Place
from support.direct import Direct
from support.trees import write


class Littered(Direct):
    """One local pod with a home of its own, and a workspace apart from the controller's."""

    def set_up(self, spec=None, **archives):
        self.spec = spec
        entry = {"local": True, "gpus": 0, "workspace": str(self.own.parent)}
        self.configure({self.pod: entry, **self.others}, archives=archives)

    def train(self, seed, fails=False):
        """What a training leaves, without its cost. Returns its model, or the id of a run that `fails`."""
        ledger, manifest = self.lab().ledger, {"fingerprint": f"of {seed}", "data": {}}
        run = ledger.runs.begin("train", "recipe.yaml", str(seed)).id
        told = {"run_id": run, "stage": "", "track": "own", "manifest": manifest}
        ledger.attempts.add(Attempt(**told, number=1, setup={"pod": self.pod}))
        ledger.runs.update(run, "failed" if fails else "done")
        folder = write(self.own / f"runs/{run}", {"run_manifest.json": "{}", "output/result.json": run})
        if fails:
            return run
        seal = seals.seal(str(folder / "output"), manifest["fingerprint"])
        told.update({key: seal[key] for key in ("kind", "fingerprint", "files", "tensors")})
        place = Place(kind="pod", name=self.pod, path=str(folder / "output"))
        return ledger.checkpoints.register(
            Checkpoint(**told, id=f"own-{seed}", parent=None, dataset=None, places=[place])
        )

    def checkpoint(self, run, step, to=None, **more):
        """Sealed and archived as the trainer's are."""
        files, name = {"weights.bin": f"{run} {step}", **more}, f"checkpoint-{step}-attempt-1"
        folder = write(self.own / f"runs/{run}/checkpoints/checkpoint-{step}", files)
        lab = self.lab()
        seals.seal(str(folder), lab.ledger.attempts.of_stage(run, "")[0].manifest["fingerprint"], step)
        if to:
            self._archive(lab, folder, to, f"own/own-{run}.checkpoints/{name}", f"{run}.{name}")
        return folder

    def _archive(self, lab, folder, to, base, name):
        """The jobs of `keeping.keep`, in this process."""
        site, scratch = lab.fleet.site(lab.fleet.pod(self.pod)), str(self.root.parent / name)
        request = Request(retire=False, patterns=[str(folder)], to=to, base=base)
        wish, specs = wish_for(lab, request, lab.fleet.pod(self.pod), [], None), {to: self.spec}
        heading = {"run": name, "to": to, "proof": "read", "approved_by": "ada", "archives": {to: {}}}
        with mock.patch.object(locks, "take"):  # A job keeps its lock until its process ends.
            digest = planning.plan(site, wish, specs, scratch, None)["digest"]
            sending.send(site, specs, scratch, digest, heading)
        lab.ledger.receipts.store(name, receipts.on_pod(scratch))

    def copy(self, model, where):
        time.sleep(0.02)  # Copies are told apart by their times.
        return Path(shutil.copytree(model.places[0].path, self.own / where))

    def plan(self, *words, expect=3):
        return self("clean", "--older-than", "0", *words, expect=expect)

    def approve(self, waiting, expect=0):
        return self("approve", waiting["gate"]["id"], "--by", "ada", expect=expect)

    def clean(self, *words):
        return self.approve(self.plan(*words))


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """Saves compiling the agent in each new home."""
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture
def lab(direct, tmp_path, monkeypatch, compiled):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    made = Littered(direct.root)
    (made.pod,), made.others = direct.lab().fleet.pods, {}
    made.own, made.cache = tmp_path / "pod/.podgate", tmp_path / "home/.cache/podgate"
    made.own.mkdir(parents=True)
    made.set_up()
    shutil.copytree(compiled, made.cache)
    yield made
    for code in made.cache.glob(f"agent-{bundle().sha256[:16]}.zip.code"):
        shutil.copytree(code, compiled / code.name, dirs_exist_ok=True)
