import json

from podgate.evaluation.board import read_board
from podgate.ledger.plan import Plan
from podgate.ledger.runs import Progress
from podgate.report import markdown


def test_the_board_reads_recipes_captures_and_the_ledger(workspace):
    for folder in ("recipes", "staged"):
        (workspace.root / folder).mkdir()
    workspace.write("recipes/a.yaml", {"name": "calls", "base_model": "a/b", "captures": "../staged"})
    workspace.write(
        "recipes/b.yaml", {"name": "boss", "status": "template", "blocked_reason": "No [data](x)."}
    )
    workspace.write("compose.yaml", {"name": "not a track", "services": {}})
    (workspace.root / "recipes/c.yaml").write_text("name: [")
    for number, status in enumerate(["accepted", "accepted", "rejected", "pending"]):
        capture = {"schema_version": "toolcaller-v2", "review_status": status}
        (workspace.root / f"staged/{number}.json").write_text(json.dumps(capture))
    lab = workspace.lab()
    waiting, live = (lab.ledger.runs.begin("train", "recipes/a.yaml", name) for name in "ab")
    gate = lab.ledger.gates.open(waiting.id, Plan(title="Train calls", choices=["approve"], inputs={}))
    lab.ledger.runs.update(waiting.id, "waiting", result={"url": "http://127.0.0.1/run (1)"})
    lab.ledger.runs.report(live.id, Progress(doing="training", done=3, total=9))
    lab.ledger.pods.note_owners(
        {key: {"GPU 0": live.id, "GPU 1": None, "GPU 2": live.id} for key in lab.fleet.pods}
    )

    listed = workspace("tracks")["tracks"]
    assert [(t["name"], t["status"], t["staged"], t["accepted"]) for t in listed] == [
        ("calls", "active", 4, 2),
        ("boss", "template", None, None),
        ("c", "unreadable", None, None),
    ]
    text = markdown.render(read_board(lab.fleet, lab.ledger).sections)
    for part in (
        f"[{gate.id}](http://127.0.0.1/run%20%281%29)",
        "step 3 of 9",
        f"GPU 0, 2 | {live.id}",
        "Templates, not yet active: boss",
    ):
        assert part in text
