"""The ledger as a whole."""

import os
from pathlib import Path

import sqlalchemy as sa

from podgate.errors import UsageError
from podgate.ledger import prefixes
from podgate.ledger.attempts import Attempts
from podgate.ledger.champions import Champions
from podgate.ledger.checkpoints import Checkpoint, Checkpoints
from podgate.ledger.database import Database
from podgate.ledger.datasets import Datasets
from podgate.ledger.evaluations import Evaluations
from podgate.ledger.gates import Gates
from podgate.ledger.host_keys import HostKeys
from podgate.ledger.notices import Notices
from podgate.ledger.pods import Pods
from podgate.ledger.receipts import Receipts
from podgate.ledger.rentals import Rentals
from podgate.ledger.runs import Runs

FILE = "ledger.db"


class Ledger:
    def __init__(self, url: str) -> None:
        self.database = database = Database(url)
        self.runs = Runs(database)
        self.gates = Gates(database)
        self.checkpoints = Checkpoints(database)
        self.attempts = Attempts(database)
        self.evaluations = Evaluations(database)
        self.champions = Champions(database)
        self.notices = Notices(database)
        self.pods = Pods(database)
        self.receipts = Receipts(database)
        self.datasets = Datasets(database)
        self.rentals = Rentals(database)
        self.host_keys = HostKeys(database)

    def model(self, named: str) -> Checkpoint:
        """A model, the run that made it, or the track whose champion it is. A unique prefix of an id will do."""
        if found := self.checkpoints.find(named):
            return found
        if named not in self.attempts.tracks():
            return self.checkpoints.get(self.whole_id(named) or named)
        if champion := self.champions.current(named):
            return self.checkpoints.get(champion)
        fix = "Name a run, which `podgate models` lists, or promote one."
        raise UsageError("model.unknown", f"The track {named} has no champion", fix)

    def whole_id(self, typed: str) -> str | None:
        """Of the one run or model that starts so."""
        return prefixes.whole_id(typed, self.runs.ids(), "model.unknown", self.checkpoints.ids())


def ledger_url(state_folder: Path) -> str:
    default = sa.URL.create("sqlite", database=str(state_folder / FILE))
    return os.environ.get("PODGATE_LEDGER_URL") or default.render_as_string()
