"""`demo`: a tour made of the commands that a user would type."""

import importlib.util
import os
import shlex
import time
from pathlib import Path

from podgate.archive.planning import DELETE
from podgate.cli import context
from podgate.cli.main import run_command
from podgate.cli.output import err, out, show
from podgate.errors import PodgateError, UsageError
from podgate.practice import captures, demo_lab
from podgate.practice.demo_lab import ARCHIVE, DRIFTED, STALE
from podgate.practice.starter import RECIPE
from podgate.report import terminal
from podgate.report.document import Section
from podgate.report.outcome import Outcome, Printed
from podgate.runtime.connect import how_to_sign_in

PROMPT = "What is the weather in Lisbon?"


class Tour:
    def __init__(self) -> None:
        self.asks = context.is_interactive()
        self._json = ["--json"] if context.options.json else []
        self._console = err if context.options.json else out
        self._stops = 0

    def stop(self, heading: str) -> None:
        self._stops += 1
        terminal.say(self._console, f"\n{self._stops}. {heading}", "bold cyan")

    def say(self, line: str) -> None:
        terminal.say(self._console, line)

    def type(self, command: str, expect: str | None = None) -> Outcome:
        """Run a command. `expect` is a finding that it must have; without it the command must succeed."""
        terminal.say(self._console, f"$ podgate {command}", "bold")
        outcome = run_command([*shlex.split(command), *self._json])
        assert outcome
        show(outcome, self._console)
        if outcome.data.get("status") == "waiting" and not self.asks:
            self.say("This is not a terminal, so the demo approves as `demo`.")
            return self.type(f"approve {outcome.data['gate']['id']} --by demo")
        codes = [finding.code for finding in outcome.findings]
        if (expect not in codes) if expect else outcome.verdict != "done":
            why = f"did not report {expect}" if expect else f"ended as {outcome.data.get('status', 'failed')}"
            fix = f"Run the demo again, or stop its servers with `podgate down` in {Path.cwd()}."
            raise PodgateError("demo.stopped", f"The tour stops here: `podgate {command}` {why}", fix)
        return outcome


def take_tour(root: Path) -> Outcome:
    if importlib.util.find_spec("trl") is None:
        fix = "Run `make demo` in podgate's checkout, or install its `demo` extra."
        raise UsageError(
            "lib.missing", "The demo trains a model, and the training libraries are not installed", fix
        )
    began, tour = time.monotonic(), Tour()
    # Practice stays out of a real lab's records and accounts.
    for name in ("PODGATE_CONFIG", "PODGATE_LEDGER_URL", "RUNPOD_API_KEY"):
        os.environ.pop(name, None)

    tour.stop("Start three practice pods, and a practice provider")
    server = demo_lab.set_up(root)
    os.chdir(root)
    tour.say(f"They run {server} on loopback, in {root}. {STALE} still has an old project's venv,")
    tour.say(f"and {DRIFTED} has another version of a library than the project's lock.")

    tour.stop("Audit them over SSH")
    tour.type("audit", expect="venv.stale")

    tour.stop("Sync changes a version, so it waits for approval")
    tour.type(f"sync --pods {DRIFTED}")

    tour.stop("Training on the stale pod is refused")
    tour.type(f"train {RECIPE} --pod {STALE}", expect="venv.stale")

    _retire_and_restore(tour, root)

    tour.stop("Export a dataset from captures, one of which leaks an eval request")
    captures.write_captures(root)
    export = f"data export {captures.FOLDER} --as sft --name toolcaller-cpu --tools {captures.TOOLS}"
    export += f" --system-template {captures.TEMPLATE}"
    tour.type(export, expect="split.conflict")
    tour.type(f"data review {captures.FOLDER} --reject leak --by demo")
    dataset = tour.type(export).data["dataset"]

    tour.stop("The practice provider rents out SSH servers on loopback, under the names of GPUs")
    tour.type("offers")

    tour.stop(
        "One approval rents a pod, trains, measures on phrasings that training never saw, and gives it back"
    )
    changes = [
        "data=",
        f"data.dataset={dataset}",
        f"archive={ARCHIVE}",
        "resources.rent.gpu=H100",
        "limits.cost=2",
    ]
    trained = tour.type(f"train {RECIPE} --set {' --set '.join(changes)}")
    measured = trained.data["evaluations"][trained.data["checkpoint"]]
    cost = tour.type("costs").data["runs"][trained.data["run"]]

    tour.stop("It has won by the rules that were frozen before the training, so it may be promoted")
    # Run a second time, the demo trains the same model again, which cannot beat itself.
    tie = "promotion.margin" if measured["incumbent"] else None
    promoted = tour.type(f"promote {trained.data['run']}", expect=tie).data
    tour.type("tracks")

    tour.stop("Ask the champion. Its pod is gone, so it comes from the archive")
    answer = tour.type(f"chat {measured['track']} --prompt {shlex.quote(PROMPT)}").data["answer"]

    outcome = _result(trained.data["run"], measured, promoted.get("champion") or measured["incumbent"])
    outcome += Outcome({"cost": cost, "answer": answer}) + Outcome.saying(
        f"The rented pod is gone. At its made-up price it cost ${cost:.2f}."
    )
    outcome.data["seconds"] = round(time.monotonic() - began)
    outcome.closing = [
        f"The tour took {outcome.data['seconds']} s. The pods and the server are still running.",
        *how_to_sign_in(context.lab(), trained.data["url"]),
        f"Stop them with: podgate down --config {root}",
    ]
    return outcome


def _retire_and_restore(tour: Tour, root: Path) -> None:
    tour.stop("Retire the old project: archive, prove, and only then delete")
    before = demo_lab.fingerprints(demo_lab.stale_folder(root))
    retired = tour.type(f"retire old-project --to {ARCHIVE} --pods {STALE}").data
    if retired["decision"]["choice"] == DELETE:
        tour.type(f"audit --pods {STALE}")

    tour.stop("Restore it, beside its old place")
    (place,) = tour.type(f"restore {retired['run']} --into {retired['run']}").data["pods"][STALE]["paths"]
    after = demo_lab.fingerprints(Path(place))
    wrong = [name for name in {*before, *after} if before.get(name) != after.get(name)]
    if any(name in after or not name.startswith(".venv/") for name in wrong):
        raise PodgateError(
            "demo.stopped", f"The restored files differ: {', '.join(wrong)}", "This is a fault in podgate."
        )
    tour.say(f"All {len(after)} restored entries match the originals in bytes, mode and time.")
    tour.say(f"The other {len(wrong)} were the venv's scaffolding, which the plan discarded.")


def _result(run: str, measured: Printed, champion: str) -> Outcome:
    total, roles = measured["rows"], {"before": "base", "after": "candidate"}
    accuracy = {
        when: measured["models"][role]["metrics"]["decision_accuracy"] for when, role in roles.items()
    }
    lines = [
        f"Tool-decision accuracy {when}: {x:.1%} ({x * total:.0f} of {total})" for when, x in accuracy.items()
    ]
    data = {"run": run, "status": "done", "accuracy": accuracy, "rows": total, "champion": champion}
    return Outcome(data, [Section(lines=[*lines, f"Champion: {champion}"])])
