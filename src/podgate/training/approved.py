"""An approved training, as the ledger has it: its stages, their attempts, and what is left of its limits."""

from collections.abc import Iterator
from pathlib import Path

from podgate.agent.claims import Claim
from podgate.agent.watchdog import Stop
from podgate.fleet.lab import Lab
from podgate.ledger.attempts import Attempt
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.gates import Operation
from podgate.ledger.ledger import Ledger
from podgate.recipes.recipe import FROM_STAGE
from podgate.training.keeping import Destination, receipt_name
from podgate.training.launching import Launch, pod_of, stage_folder
from podgate.training.manifest import Context, Inputs, Setup, cost_of, manifest_of, setup_of
from podgate.workspace.folder import resolve

# Of the greatest cost of rented pods, this share is left for archiving.
FOR_GIVING_BACK = 0.05


class Training:
    def __init__(self, ledger: Ledger, operation: Operation) -> None:
        self.ledger, self.operation, self.id = ledger, operation, operation.run_id
        self.inputs = Inputs.model_validate(operation.plan.inputs)
        self.context = Context.model_validate(operation.plan.context)
        self.stages, self.cells = self.inputs.stages, self.inputs.cells()
        self.setups = dict(self.inputs.pods)  # A rented pod that was lost has its successor's here.

    @classmethod
    def of_run(cls, ledger: Ledger, run_id: str) -> "Training | None":
        """None if the run trains nothing, or has not come so far."""
        operation = ledger.gates.operation(run_id)
        return cls(ledger, operation) if operation and "bundle" in operation.plan.inputs else None

    def checkpoint_id(self, key: str) -> str:
        own = "-".join(filter(None, [self.inputs.track, self.id.removeprefix("train-"), *key.split("/")]))
        return self.stages[key].sealed or own

    def receipt_name(self, key: str) -> str:
        return receipt_name(self.id, key)

    def result(self, key: str) -> Checkpoint | None:
        return self.ledger.checkpoints.find(self.checkpoint_id(key))

    def parent(self, key: str) -> Checkpoint | None:
        keys = self.cells[self.stages[key].cell]
        if key != keys[0]:
            return self.result(keys[keys.index(key) - 1])
        return self.ledger.checkpoints.find(self.stages[key].start or "")

    def judge(self, key: str) -> Checkpoint | None:
        """The stage's reward model, if an earlier stage or run has made it."""
        stage = self.stages[key]
        name = stage.reward_model["name"] if stage.reward_model else ""
        made = (one for one in self.cells[stage.cell] if FROM_STAGE + self.stages[one].stage == name)
        return self.ledger.checkpoints.find(next(map(self.checkpoint_id, made), name))

    def latest(self, key: str) -> Attempt | None:
        return next(reversed(self.ledger.attempts.of_stage(self.id, key)), None)

    def begin(self, key: str, setup: Setup) -> Attempt:
        """Give a stage its pod and its manifest, unless another process just has."""
        manifest = manifest_of(self.operation, self.inputs, key, setup, self.parent(key))
        track, placed = self.inputs.track, setup.model_dump()
        first = Attempt(run_id=self.id, stage=key, number=1, track=track, setup=placed, manifest=manifest)
        return self.ledger.attempts.add(first)

    def folder(self, attempt: Attempt) -> str:
        return stage_folder(setup_of(attempt), attempt.run_id, attempt.stage)

    def launch(self, lab: Lab, attempt: Attempt) -> Launch:
        key, setup = attempt.stage, setup_of(attempt)
        # On this machine the supervisor keeps the mirror, also when no flow is watching.
        mirror = None if pod_of(lab, setup).address else self.mirror(key)
        claim, limit = self.claim(key, setup), self.limit(key, setup)
        return Launch(
            self.stages[key],
            setup,
            attempt.manifest,
            self.folder(attempt),
            attempt.number,
            claim,
            limit,
            mirror,
        )

    def destination(self, key: str) -> Destination | None:
        name = self.stages[key].recipe.archive
        return Destination(name, self.inputs.archives[name], self.operation.decision.by) if name else None

    def mirror(self, key: str) -> str | None:
        written = self.stages[key].recipe.output_dir
        return str(self.local_path(written)) if written else None

    def claim(self, key: str, setup: Setup) -> Claim:
        """Runs queue by the time of their approval, and a sweep's cells in their order."""
        stage = self.stages[key]
        since = self.operation.decision.decided_at + list(self.cells).index(stage.cell) / 1e6
        return Claim(gpus=setup.gpus_for(stage.recipe), owner=f"{self.id} {key}".strip(), since=since)

    def limit(self, key: str, setup: Setup) -> tuple[float, Stop] | None:
        """The seconds that a new attempt may take. Each cell has the hours, and an even share of the cost."""
        return min(self._limits(key, setup), key=lambda limit: limit[0], default=None)

    def local_path(self, written: str) -> Path:
        return resolve(written, Path(self.context.recipe_file))

    def _limits(self, key: str, setup: Setup) -> Iterator[tuple[float, Stop]]:
        recipe, tried = self.stages[key].recipe, self.ledger.attempts.of_run(self.id)
        spent = [attempt for other in self.cells[self.stages[key].cell] for attempt in tried.get(other, [])]
        if hours := recipe.limits.hours:
            stop = Stop(code="limit.hours", message=f"it reached the approved limit of {hours:g} hours")
            yield 3600 * hours - sum(attempt.seconds for attempt in spent), stop
        rentals = self.ledger.rentals.of_run(self.id)
        if rate := sum(rental.rate for rental in rentals):
            most = rentals[0].terms.max_cost or 0
            left = most * (1 - FOR_GIVING_BACK) - sum(rental.cost() for rental in rentals)
            yield (
                3600 * left / rate,
                Stop(code="limit.cost", message=f"it reached the approved cost of ${most:g}"),
            )
        elif (cost := recipe.limits.cost) and (rate := setup.rate_for(recipe) or 0):
            left = cost / len(self.cells) - sum(cost_of(attempt) or 0 for attempt in spent)
            yield (
                3600 * left / rate,
                Stop(code="limit.cost", message=f"it reached the approved cost of ${cost:g}"),
            )
