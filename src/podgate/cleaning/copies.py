"""Which checkpoints and copies of models on the pods can be spared."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from podgate.agent.archived_litter import CHECKPOINT
from podgate.agent.grouping import grouped
from podgate.agent.litter import Thing
from podgate.agent.run_folder import CHECKPOINTS
from podgate.cleaning.holds import Holds
from podgate.cleaning.items import Item
from podgate.cleaning.pods import Survey
from podgate.cleaning.proofs import Proofs
from podgate.fleet.context import RunContext
from podgate.ledger.attempts import Attempt
from podgate.ledger.checkpoints import Checkpoint
from podgate.training.ancestry import weights_of


@dataclass
class Copy:
    survey: Survey
    thing: Thing
    item: Item

    @property
    def path(self) -> str:
        return min(self.item.stamps)

    @property
    def files(self) -> dict[str, str]:
        return self.thing["seal"]["files"] if self.thing["seal"] else {}


class Judge:
    def __init__(self, run: RunContext, holds: Holds, proofs: Proofs, cutoff: float) -> None:
        self._run, self._holds, self._proofs, self._cutoff = run, holds, proofs, cutoff

    def pods(self, surveys: Sequence[Survey]) -> None:
        every = [Copy(survey, *pair) for survey in surveys for pair in survey.things]
        models = grouped(self._holds.models, lambda model: str(sorted(model.files.items())))
        copies = (copy for copy in every if copy.item.kind == "copy")
        for key, some in grouped(copies, lambda copy: str(sorted(copy.files.items()))).items():
            if key in models:
                self._model(models[key], some)
            for copy in () if key in models else some:
                self._restored_checkpoint(copy)
        checkpoints = (copy for copy in every if copy.item.kind == "checkpoint")
        for some in grouped(checkpoints, lambda c: (c.survey.pod.name, posixpath.dirname(c.path))).values():
            self._stage(some)
        for copy in every:
            if copy.item.kind not in ("copy", "checkpoint"):
                self.spare_young(copy.item, copy.thing["changed"])

    def spare_young(self, item: Item, changed: float) -> None:
        if item.goes and changed > self._cutoff:
            item.keep("newer than --older-than")

    def named_run(self, run_id: str) -> bool:
        """A champion's run cannot be named: if the model is damaged, its checkpoints are what is left."""
        made = (model.id for model in self._holds.models if model.run_id == run_id)
        return run_id in self._holds.discard and self._holds.names.keys().isdisjoint(made)

    def last_checkpoints(self, attempt: Attempt, last: Sequence[Item]) -> None:
        """They go if the stage's result is whole, or by name."""
        run = self._holds.runs[attempt.run_id]
        going = [item for item in last if item.goes]
        result = self._proofs.result_of(attempt) if going else None
        how = "whose result was not found whole" if run.status == "done" else f"which is {run.status}"
        for item in going:
            if result:
                item.drop(f"its result {result.id} is whole")
            elif self.named_run(run.id):
                item.drop(f"the last of {run.id}, {how}", only_copy=True)
            else:
                item.keep(f"the last of {run.id}, {how}")

    def _stage(self, copies: list[Copy]) -> None:
        """One folder of checkpoints."""
        run_id, root = copies[0].item.name, copies[0].item.root
        key = posixpath.dirname(copies[0].path)[len(f"{root}/runs/{run_id}/") : -len(CHECKPOINTS)].rstrip("/")
        tried = self._run.ledger.attempts.of_stage(run_id, key)
        for copy in copies:
            if copy.item.goes and not (tried and (copy.files or "script" not in tried[0].manifest)):
                copy.item.keep("podgate did not make it")
            elif not self.named_run(run_id):
                self.spare_young(copy.item, copy.thing["changed"])
        if not any(copy.item.goes for copy in copies):
            return
        last, is_needed = list[Item](), not self._proofs.result_of(tried[0])
        for copy in reversed(copies):
            last.append(copy.item)
            if is_needed and self._is_whole(copy) and self._is_of(copy, tried[0]):
                break
        for copy in copies:
            if copy.item.goes:
                copy.item.drop("a later checkpoint is whole")
        self.last_checkpoints(tried[0], last)

    def _restored_checkpoint(self, copy: Copy) -> None:
        item, run_id = copy.item, copy.item.name.partition(".")[0]
        stages = self._run.ledger.attempts.of_run(run_id).values()
        attempt = next((tried[0] for tried in stages if self._is_of(copy, tried[0])), None)
        if not attempt or not posixpath.basename(copy.path).startswith("checkpoint-"):
            return item.keep("no model or checkpoint that the ledger knows")
        if why := self._holds.of_run(run_id):
            return item.keep(why)
        if self.named_run(run_id):
            return self.last_checkpoints(attempt, [item])
        self.spare_young(item, copy.thing["changed"])
        # An archive keeps the last of a stage, and so this one or a later one.
        for receipt in self._run.ledger.receipts.of_run(item.name).values() if item.goes else ():
            hashes = {entry.sha256 for entry in receipt}
            is_same = CHECKPOINT.fullmatch(item.name) and hashes.issuperset(copy.files.values())
            if is_same and self._is_whole(copy) and self._proofs.in_archive(receipt.head["to"], receipt):
                return item.drop(f"restored from {receipt.head['to']}, where it is whole")
        return self.last_checkpoints(attempt, [item])

    def _model(self, models: list[Checkpoint], copies: list[Copy]) -> None:
        """`models` have the same files, so any one's place will do, and any one's hold counts."""
        holds, name = self._holds, models[0].id
        held = next(filter(None, (holds.names.get(model.id) for model in models)), None)
        is_named = all(map(holds.is_named, models))
        for copy in copies:
            if held:
                copy.item.keep(held)
            elif not is_named:
                self.spare_young(copy.item, copy.thing["changed"])
            if copy.item.goes and not self._is_whole(copy):
                copy.item.keep("it differs from its seal")
        going = [copy for copy in copies if copy.item.goes]
        if not going:
            return
        going.sort(key=lambda copy: copy.path not in copy.survey.registered)
        identities = [self._is_whole(copy) for copy in going]
        where = next(filter(None, (self._proofs.copy_of(model, identities) for model in models)), None)
        child = next((one.id for one in holds.models if self._needs(one, models)), None)
        for copy, identity in zip(going, identities, strict=True):
            if where:
                copy.item.drop(f"{name} is whole in {where}")
            elif is_named and not child:
                copy.item.drop(f"the only copy of {name}", only_copy=True)
            elif identity == identities[0]:
                copy.item.keep(f"the only copy of {name}" + f", and {child} stands on it" * bool(child))
            else:
                copy.item.drop(f"{name} is whole in {going[0].survey.pod.name}")

    def _needs(self, one: Checkpoint, models: list[Checkpoint]) -> bool:
        """Whether it is an adapter that stays, and is of no use without these."""
        if one.kind != "adapter" or one.status == "missing":
            return False
        base = weights_of(self._run.ledger, one)[0]
        return any(base and base.id == model.id for model in models)

    def _is_whole(self, copy: Copy) -> str:
        """Its identity, if so."""
        found = self._proofs.on_pod(copy.survey.pod.name, copy.path)
        return found["identity"] if found else ""

    def _is_of(self, copy: Copy, attempt: Attempt) -> bool:
        seal = copy.thing["seal"]
        return bool(seal and seal["fingerprint"] == attempt.manifest["fingerprint"])
