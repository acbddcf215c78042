"""The flows that meet a real server: how each is held at each of its stages, and what it has promised.

A stage is a context manager. It holds the flow until it is left, and gives a function that says if the flow is there.
"""

import contextlib
import json
import os
import sys
import threading
import uuid
from pathlib import Path

from faults.scenarios import ORIGINALS, content

from podgate.agent import locks
from podgate.practice.pods import PracticePod, make_venv
from podgate.practice.providers import STAND_INS
from podgate.providers.kinds import KINDS
from support.runs import commit_script, git
from support.trees import write
from support.workspace import script

OFFLINE = {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
SCRIPT = """\
import os, sys, time

out, world = sys.argv[1:]
with open(world + "/starts", "a") as log:
    log.write(out + "\\n")
while os.path.exists(world + "/hold-script"):
    time.sleep(0.1)
with open(out + "/weights.bin", "w") as weights:
    weights.write("the only copy")
print("loss=0.5")
"""
PYTHON = """\
while [ -e {world}/hold-pod ]; do touch {world}/called; sleep 0.1; done
exec {python} "$@"\
"""


class Flow(contextlib.ExitStack):
    def __init__(self, workspace):
        super().__init__()
        self.workspace, self.world = workspace, workspace.root.parent
        self.shelf = self.world / "shelf"
        self.prepare()
        self.ledger = workspace.lab().ledger

    @property
    def run(self):
        found = self.ledger.runs.latest(2)
        assert len(found) < 2, "a second run was made"
        return found[0] if found else None

    @property
    def jobs(self):
        return [Path(folder) for _, folder in self.ledger.runs.jobs(self.run.id)]

    def start_pod(self):
        """Over SSH, with a `python3` that waits while there is a file."""
        pod = PracticePod(self.world, f"pod-{uuid.uuid4().hex[:6]}")
        self.callback(pod.power_off)
        script(self.world / "bin/python3", PYTHON.format(world=self.world, python=sys.executable))
        pod.start(True, {**OFFLINE, "PATH": f"{self.world}/bin:{pod.bin}:/usr/bin:/bin"})
        make_venv(pod.venv)
        self.workspace.configure({pod.name: pod.entry()}, archives={"shelf": {"folder": str(self.shelf)}})
        self.pod, self.folder = pod.name, pod.workspace

    @contextlib.contextmanager
    def file(self, name):
        (self.world / name).touch()
        try:
            yield
        finally:
            (self.world / name).unlink()

    @contextlib.contextmanager
    def planning(self):
        with self.file("hold-pod"):
            yield (self.world / "called").exists

    def approved(self):
        """The plan is made once more before the approval is spent."""
        return self.planning()

    @contextlib.contextmanager
    def archive_job(self, name, before, is_past):
        """The job has started, and waits for the pod's archive lock. That is taken while `before` still holds the flow."""
        with contextlib.ExitStack() as earlier, contextlib.ExitStack() as later:
            earlier.enter_context(before)
            taken = []

            def has_come():
                if not taken and is_past():
                    taken.append(later.enter_context(locks.held(f"archive:{self.pod}:{self.folder}")))
                    earlier.close()
                return taken and any(
                    job.name == name and (job / "started.json").exists() for job in self.jobs
                )

            yield has_come

    def check_safe(self):
        spent = [gate.id for gate in self.ledger.gates.all_of(self.run.id) if gate.status == "spent"]
        assert [one.gate_id for one in self.ledger.gates.operations(self.run.id)] == spent
        assert spent or not list(self.shelf.glob("*/")), "something was archived without an approval"
        assert all(job.name.rpartition("-")[2] == "1" for job in self.jobs), f"a job ran twice: {self.jobs}"

    def check_done(self):
        self.check_safe()
        gates = self.ledger.gates.all_of(self.run.id)
        assert [(gate.status, gate.decision.by) for gate in gates] == [("spent", "ada")] * self.gates
        names = [f"cpu:{self.pod}", f"archive:{self.pod}:{self.folder}", *(f"job:{job}" for job in self.jobs)]
        for name in names:
            lock = locks.take(name)
            assert lock is not None, f"the lock {name} is left"
            os.close(lock)

    def is_archived(self, path, original):
        receipts = [json.loads(file.read_text()) for file in self.shelf.glob("**/podgate-receipts/**/*.json")]
        listed = [entry for receipt in receipts for entry in receipt["entries"] if entry["path"] == str(path)]
        return any(content(self.shelf / entry["name"]) == original for entry in listed)


class Retire(Flow):
    stages = ("planning", "waiting", "approved", "sending", "deleting")
    words, gates = ("retire", "old", "--to", "shelf"), 1
    form = {"patterns": ["old"], "to": "shelf"}

    def prepare(self):
        self.start_pod()
        write(self.folder, {"stays.txt": "not named", **{f"old/{name}": b for name, b in ORIGINALS.items()}})

    def sending(self):
        return self.archive_job("send-1", contextlib.nullcontext(), lambda: True)

    def deleting(self):
        job = Path(self.ledger.gates.get(self.run.id).plan.context["folders"][self.pod], "delete-1")
        return self.archive_job(job.name, locks.held(f"job:{job}"), lambda: job in self.jobs)

    def check_safe(self):
        super().check_safe()
        assert content(self.folder / "stays.txt") == b"not named"
        for name, original in ORIGINALS.items():
            if content(path := self.folder / "old" / name) != original:
                assert self.is_archived(path, original), f"{name} is lost"
                assert self.ledger.receipts.of_run(self.run.id), f"{name} went without a stored receipt"

    def check_done(self):
        super().check_done()
        assert not (self.folder / "old").exists()


class Train(Flow):
    stages = ("planning", "waiting", "approved", "training", "archiving")
    words, gates = ("train", "recipe.yaml"), 1
    form = {"recipe": "recipe.yaml", "dry_run": False}

    def prepare(self):
        self.start_pod()
        self.write_recipe()

    def write_recipe(self, **more):
        commit_script(self.workspace.root, SCRIPT)
        command = {"script": "work.py", "args": ["{output}", str(self.world)]}
        recipe = {"name": "own", "method": "command", "command": command, "archive": "shelf", **more}
        self.workspace.write("recipe.yaml", recipe)

    def starts(self):
        return (content(self.world / "starts") or b"").decode().splitlines()

    @contextlib.contextmanager
    def training(self):
        with self.file("hold-script"):
            yield self.starts

    def archiving(self):
        return self.archive_job("send-1", self.training(), self.starts)

    def check_safe(self):
        super().check_safe()
        is_approved = bool(self.ledger.gates.operations(self.run.id))
        assert len(self.starts()) <= is_approved, "the script ran twice, or without an approval"

    def check_done(self):
        super().check_done()
        (output,) = self.starts()
        assert self.is_archived(f"{output}/weights.bin", b"the only copy"), "the result is not archived"


class Rental(Train):
    """A training that rents its pod. The second gate is passed within the first."""

    stages = ("planning", "waiting", "approved", "renting", "training", "archiving", "giving_back")
    gates = 2

    def prepare(self):
        self.provider = self.enter_context(STAND_INS["runpod"](self.world / "runpod", OFFLINE))
        self.workspace.env[KINDS["runpod"].key_variable] = self.provider.key
        make_venv(self.world / "venv")
        settings = self.provider.settings()
        settings["pod"]["venv"] = str(self.world / "venv")
        self.workspace.configure(
            {"home": {"local": True, "gpus": 0}},
            providers={"runpod": settings},
            archives={"shelf": {"folder": str(self.shelf), "pod": "home"}},
        )
        self.write_recipe(resources={"rent": {"gpu": ["H100"]}})

    @property
    def pod(self):
        return self.ledger.rentals.all()[0].pod

    @property
    def folder(self):
        return self.starts()[0].partition("/.podgate/")[0]

    @contextlib.contextmanager
    def call(self, route):
        """The provider has the request, and acts on it only afterwards."""
        has_come, go = threading.Event(), threading.Event()

        def on_call(method, path):
            if self.provider.route(method, path) == route:
                has_come.set()
                go.wait()

        self.provider.on_call = on_call
        try:
            yield has_come.is_set
        finally:
            go.set()

    def planning(self):
        return self.call("offers")

    @contextlib.contextmanager
    def approved(self):
        """No provider is asked again, but git is, about the script. Its settings now include a pipe."""
        git(self.workspace.root, "config", "include.path", pipe := self.world / "pipe")
        os.mkfifo(pipe)
        with contextlib.ExitStack() as stack:

            def is_read():
                with contextlib.suppress(OSError):
                    return stack.callback(os.close, os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))

            try:
                yield is_read
            finally:
                pipe.unlink()

    def renting(self):
        return self.call("create")

    def giving_back(self):
        return self.call("terminate")

    def check_safe(self):
        super().check_safe()
        known = {rental.token for rental in self.ledger.rentals.all() if rental.state != "gone"}
        assert {one.name for one in list(self.provider.machines.values())} <= known, "a machine is unknown"
        assert self.provider.created <= bool(self.ledger.gates.operations(self.run.id))

    def check_done(self):
        super().check_done()
        assert (self.provider.created, self.provider.machines) == (1, {})
        assert [rental.state for rental in self.ledger.rentals.all()] == ["gone"]


FLOWS = {"retire": Retire, "train": Train, "rental": Rental}
