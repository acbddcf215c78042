"""What the ledger says must stay: champions, what models stand on, and all that open runs use."""

import contextlib
from collections.abc import Iterable, Iterator

from podgate.errors import Blocked, PodgateError
from podgate.fleet.context import RunContext
from podgate.ledger.champions import standing
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.runs import CLOSED, Run
from podgate.training.ancestry import ancestors

# Runs of these kinds read or write archives, also while they have no plan that says which.
ARCHIVING = ("recheck", "release", "restore", "retire", "upload", "verify")


class Holds:
    """Each table gives the reason. A path counts on every pod."""

    def __init__(self, run: RunContext, discard: Iterable[str]) -> None:
        self._run, self._ledger, self.discard = run, run.ledger, set(discard)
        self.runs = {one.id: one for one in run.ledger.runs.latest(1 << 30)}
        self.models = run.ledger.checkpoints.all()
        self.names: dict[str, str] = {}  # Of models, runs and archives, and hashes of data and bundles.
        self.paths: dict[str, str] = {}  # What holds one of these stays.
        self.trees: dict[str, str] = {}  # So does what lies in one of these.
        self.every_archive = ""
        self._champions()
        for other in self.runs.values():
            if other.id != run.id and (other.is_open or self._has_approval(other)):
                self._open(other)
        self._foundations()

    def of_run(self, run_id: str) -> str:
        return self.names.get(run_id, "") if run_id in self.runs else "its run is not in this ledger"

    def of_archive(self, name: str) -> str:
        archive = self._run.fleet.archive(name)
        words = filter(None, (name, archive.repo, archive.s3, archive.folder))
        return next((self.names[word] for word in words if word in self.names), self.every_archive)

    def is_named(self, model: Checkpoint) -> bool:
        return model.id in self.discard

    def _champions(self) -> None:
        for track in {model.track for model in self.models}:
            for number, move in enumerate(reversed(standing(self._ledger.champions.of(track=track)))):
                role = f"an earlier champion of {track}" if number else f"the champion of {track}"
                self._model(self._ledger.checkpoints.find(move.model or ""), role, f"{role} stands on it")

    def _model(self, model: Checkpoint | None, why: str, why_below: str) -> None:
        for one in ancestors(self._ledger, model):
            self.names.setdefault(one.id, why if one is model else why_below)
            self._mention([one.manifest.get("data"), one.manifest.get("resume_from")], why_below)
            self._mention([place.path for place in one.held("pod")], why if one is model else why_below)

    def _has_approval(self, run: Run) -> bool:
        return run.status not in CLOSED and self._ledger.gates.has_approval(run.id)

    def _open(self, run: Run) -> None:
        why = f"{run.id} is {run.status if run.is_open else 'approved'}, and uses it"
        self.names.setdefault(run.id, why)
        if run.kind == "clean":  # Only one removes at a time, which `require_alone` sees to.
            return
        gates = self._ledger.gates
        plans = [gate.plan for gate in gates.all_of(run.id)] + [one.plan for one in gates.operations(run.id)]
        words = self._mention([[plan.inputs, plan.context] for plan in plans], why)
        self.trees.update({path: why for plan in plans for paths in plan.uses.values() for path in paths})
        for model in self.models:
            if {model.id, model.run_id} & {*words, run.id}:
                self._model(model, why, why)
        with contextlib.suppress(PodgateError):  # Its subject may be no model.
            self._model(self._ledger.model(run.subject), why, why)
        if run.kind in ARCHIVING and not plans:
            self.every_archive = why

    def _foundations(self) -> None:
        fleet = self._run.fleet
        for model in self.models:
            self._mention(model.manifest.get("data", {}).get("eval"), "sealed data")
            if model.status != "missing" or model.id in self.names:
                self._mention(model.manifest.get("base_model"), f"{model.id} stands on it", paths_only=True)
        self._mention([one.eval_sha256 for one in self._ledger.evaluations.of()], "sealed data")
        for run in self.runs.values():
            if run.kind == "train" and run.status not in CLOSED and run.id not in self.discard:
                for operation in self._ledger.gates.operations(run.id):
                    self._mention(operation.plan.inputs, f"`--resume {run.id}` needs it", paths_only=True)
        for pod in fleet.pods.values():
            self._mention([pod.venv, pod.trainer_venv, pod.project], f"podgate.yaml names it for {pod.name}")

    def _mention(self, value: object, why: str, paths_only: bool = False) -> set[str]:
        words = set(_strings(value))
        for word in words:
            if word.startswith("/") and word.isprintable():
                self.paths.setdefault(word, why)
            if not paths_only:
                self.names.setdefault(word, why)
        return words


def require_alone(run: RunContext) -> None:
    """Of two at once, each could remove the copy that the other counts on."""
    for other in run.ledger.gates.under_way():
        if other.run_id != run.id and run.ledger.runs.get(other.run_id).kind == "clean":
            fix = f"`podgate attach {other.run_id}` finishes it, and `podgate cancel {other.run_id}` ends it."
            raise Blocked("clean.busy", f"{other.run_id} is still cleaning", fix)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
