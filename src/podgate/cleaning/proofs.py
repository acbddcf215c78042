"""Whether a copy that stays is whole, found by reading it. The ledger only says where to look."""

import secrets
from collections.abc import Collection

from podgate.agent import litter
from podgate.agent.archive import rechecking
from podgate.agent.archive.receipts import Receipt
from podgate.agent.findings import Finding
from podgate.archive.access import put_receipt, reach, scratch_folder
from podgate.archive.registered import part_of
from podgate.cleaning.items import unknown
from podgate.errors import PodgateError
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Pod
from podgate.fleet.volumes import Volumes
from podgate.ledger.attempts import Attempt
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.training.ancestry import HASH_SECONDS


class Proofs:
    """Each place is read once. One that cannot be is no proof, and is among the `findings`."""

    def __init__(self, run: RunContext, volumes: Volumes, discard: Collection[str]) -> None:
        self._run, self._volumes, self._discard = run, volumes, discard
        self._on_pods: dict[tuple[str, str], litter.Whole | None] = {}
        self._archived: dict[tuple[str, str], bool] = {}
        self.findings: list[Finding] = []

    def copy_of(self, model: Checkpoint, other_than: Collection[str] = ()) -> str | None:
        """Where it is whole, in a folder that has none of these identities."""
        for place in model.held("pod"):
            found = self.on_pod(place.name, place.path)
            if found and found["files"] == model.files and found["identity"] not in other_than:
                return place.name
        return next((place.name for place in model.held("archive") if self._has(place, model)), None)

    def result_of(self, attempt: Attempt) -> Checkpoint | None:
        """What takes the place of a stage's last checkpoint."""
        made = (
            one for one in self._run.ledger.checkpoints.of_run(attempt.run_id) if one.stage == attempt.stage
        )
        is_done = self._run.ledger.runs.get(attempt.run_id).status == "done"
        return next(
            (one for one in made if is_done and one.id not in self._discard and self.copy_of(one)), None
        )

    def on_pod(self, pod: str, path: str) -> litter.Whole | None:
        if (pod, path) not in self._on_pods:
            self._on_pods[pod, path] = None
            try:
                if pod in self._volumes.failures:
                    raise self._volumes.failures[pod]
                self._run.report(f"reading {path}", pod)
                link = self._run.link(self._run.fleet.pod(pod))
                self._on_pods[pod, path] = link.remote(litter.whole, HASH_SECONDS)(path)
            except PodgateError as error:
                self.findings.append(unknown(f"The copy at {path} could not be read", error, pod))
        return self._on_pods[pod, path]

    def in_archive(self, name: str, receipt: Receipt) -> bool:
        run, key = self._run, (name, receipt.sha256())
        if key not in self._archived:
            self._archived[key] = False
            try:
                pod = self.reader(name, receipt.head["pod"])
                folder = f"{scratch_folder(run, pod)}/recheck-{secrets.token_hex(3)}"
                put_receipt(run, pod, folder, receipt)
                with reach(run, pod, {name: run.fleet.archive(name)}, folder) as access:
                    read = access.job(f"{folder}/recheck", rechecking.recheck)
                    found = read(access.specs[name], name, folder, False)
                self._archived[key] = bool(found["files"]) and not found["lost"]
            except PodgateError as error:
                self.findings.append(unknown(f"{receipt.head['run']} could not be read in {name}", error))
        return self._archived[key]

    def reader(self, name: str, owner: str = "") -> Pod:
        """A folder is read by its own pod, and any other archive by the first pod that answers."""
        fleet = self._run.fleet
        if (archive := fleet.archive(name)).folder:
            return fleet.pod(archive.pod or owner)
        return next(
            (pod for pod in fleet.select(None) if pod.name not in self._volumes.failures), fleet.here()
        )

    def _has(self, place: Place, model: Checkpoint) -> bool:
        owner, _, path = (place.source or "").partition(":")
        for whole in self._run.ledger.receipts.of_run(str(place.receipt), owner or None).values():
            receipt = part_of(whole, [path]) if path else whole
            hashes = {entry.sha256 for entry in receipt.files_in(place.name)}
            if hashes.issuperset(model.files.values()) and self.in_archive(place.name, receipt):
                return True
        return False
