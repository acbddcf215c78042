"""The lab at a glance. It reads the ledger and the workspace, and asks no pod."""

from collections.abc import Iterator
from pathlib import Path

from podgate.data import captures, versions
from podgate.errors import PodgateError
from podgate.evaluation.costs import billing_now, by_run
from podgate.fleet.pods import Fleet
from podgate.ledger.champions import standing
from podgate.ledger.datasets import Exported
from podgate.ledger.ledger import Ledger
from podgate.ledger.pods import Owners
from podgate.ledger.rentals import month_began
from podgate.ledger.runs import Run
from podgate.recipes.track import Track, read_track
from podgate.report.document import Section, ago, money
from podgate.report.outcome import Outcome, Printed
from podgate.training.manifest import cost_of

SUFFIXES = (".yaml", ".yml", ".json")
NOT_RECIPES = ("podgate.yaml", "prefect.yaml")


def read_board(fleet: Fleet, ledger: Ledger) -> Outcome:
    known = {track.name: track for track in _written(fleet)}
    trained = set(ledger.attempts.tracks())
    known |= {name: Track(name, "active", None) for name in trained if name not in known}
    exports, under_way = ledger.datasets.all(), {run.id: run for run in ledger.runs.open()}
    in_order = sorted(
        known.values(), key=lambda one: (one.name not in trained, one.status != "active", one.name)
    )
    spent = by_run(ledger, month_began())
    data = {
        "tracks": [
            _track(fleet, ledger, track, exports)
            | {"cost_this_month": sum(c for (_, name), c in spent.items() if name == track.name) or None}
            for track in in_order
        ],
        "runs": [_run(ledger, run) for run in under_way.values() if run.status == "running"],
        "gates": [
            {
                **gate.model_dump(include={"id", "created_at"}),
                "run": gate.run_id,
                "title": gate.plan.title,
                "url": under_way[gate.run_id].result.get("url"),
            }
            for gate in ledger.gates.waiting()
            if gate.run_id in under_way
        ],
        "owners": {pod: seen for pod, seen in sorted(ledger.pods.owners().items()) if pod in fleet.pods},
    }
    return Outcome(data, list(_sections(data))) + billing_now(ledger)


def _written(fleet: Fleet) -> Iterator[Track]:
    """All files in recipes/, and the YAML files beside podgate.yaml that have a name and a way to train."""
    for path in [*sorted(fleet.root.glob("*.y*ml")), *sorted(fleet.root.glob("recipes/**/*"))]:
        beside = path.parent == fleet.root
        if path.suffix.lower() not in SUFFIXES or path.name in NOT_RECIPES or path == fleet.config:
            continue
        try:
            if (track := read_track(path)).is_recipe or not beside:
                yield track
        except PodgateError as error:
            if not beside:
                yield Track(path.stem, "unreadable", str(error))


def _track(fleet: Fleet, ledger: Ledger, track: Track, exports: list[Exported]) -> Printed:
    last = next((one for one in reversed(exports) if one.name == (track.dataset or track.name)), None)
    folders = track.captures or [path for path in map(Path, last.sources if last else []) if path.is_dir()]
    statuses = [
        capture.word("review_status")
        for capture in captures.find_captures(folders, None)
        if capture.word("schema_version")
    ]
    promotion = next(reversed(standing(ledger.champions.of(track=track.name))), None)
    return {
        "name": track.name,
        "status": track.status,
        "blocked_reason": track.blocked_reason,
        "staged": len(statuses) if folders else None,
        "accepted": statuses.count("accepted") if folders else None,
        "exported": last and _exported(fleet, last),
        "dataset": last and f"{last.name}@{last.version}",
        "champion": promotion and promotion.model,
        "approved_by": promotion and promotion.by,
    }


def _exported(fleet: Fleet, last: Exported) -> int | None:
    folder = versions.folder_of(fleet.root, last.name) / last.version
    try:
        return int(versions.Version(last.name, last.version, folder).meta()["rows_out"])
    except PodgateError:
        return None


def _run(ledger: Ledger, run: Run) -> Printed:
    attempts = [attempt for tried in ledger.attempts.of_run(run.id).values() for attempt in tried]
    costs = [rental.cost() for rental in ledger.rentals.of_run(run.id)]
    costs = costs or [cost for attempt in attempts if (cost := cost_of(attempt)) is not None]
    return {
        "run": run.id,
        "of": attempts[0].track if attempts else run.subject,
        "progress": str(run.progress or "starting"),
        "heartbeat": run.seen_at,
        "cost": sum(costs) if costs else None,
        "url": run.result.get("url"),
    }


def _sections(data: Printed) -> Iterator[Section]:
    gates, runs, tracks = data["gates"], data["runs"], data["tracks"]
    yield Section(
        heading="Waiting for a decision",
        lines=[] if gates else ["No gate is waiting."],
        columns=["Gate", "Plan", "Opened"],
        rows=[[gate["id"], gate["title"], ago(gate["created_at"])] for gate in gates],
        links={gate["id"]: gate["url"] for gate in gates if gate["url"]},
    )
    yield Section(
        heading="Running",
        lines=[] if runs else ["Nothing is running."],
        columns=["Run", "Of", "Progress", "Heartbeat", "Cost so far"],
        rows=[[r["run"], r["of"], r["progress"], ago(r["heartbeat"]), _usd(r["cost"])] for r in runs],
        links={run["run"]: run["url"] for run in runs if run["url"]},
    )
    # These count captures and exports, which most labs have none of.
    counts = [c for c in ("staged", "accepted", "exported") if any(t[c] is not None for t in tracks)]
    idle = [t for t in tracks if t["status"] == "template" and not any(t[c] for c in (*counts, "champion"))]
    tracks = [t for t in tracks if t not in idle]
    yield Section(
        heading="Tracks",
        lines=[] if tracks or idle else ["There is no recipe in recipes/."],
        columns=["Track", "Status", "Champion", *map(str.title, counts), "This month"],
        rows=[
            [
                t["name"],
                t["status"],
                t["champion"] or "-",
                *(_shown(t[c], ",") for c in counts),
                _usd(t["cost_this_month"]),
            ]
            for t in tracks
        ],
    )
    if idle:
        yield Section(lines=[f"Templates, not yet active: {', '.join(t['name'] for t in idle)}"])
    if owners := [row for pod, seen in data["owners"].items() for row in _owners(pod, seen)]:
        yield Section(heading="GPUs", columns=["Pod", "Slots", "Owner", "Seen"], rows=owners)
    if reasons := [
        [t["name"], t["blocked_reason"]] for t in tracks if t["status"] != "active" and t["blocked_reason"]
    ]:
        yield Section(heading="Blocked", rows=reasons)


def _owners(pod: str, seen: Owners) -> Iterator[list[str]]:
    for owner in dict.fromkeys(seen["slots"].values()):
        slots = ", ".join(name for name, its in seen["slots"].items() if its == owner)
        yield [pod, slots.replace(", GPU ", ", "), owner or "free", ago(seen["at"])]


def _shown(number: float | None, form: str) -> str:
    return "-" if number is None else format(number, form)


def _usd(cost: float | None) -> str:
    return "-" if cost is None else money(cost)
