from types import SimpleNamespace

from podgate.fleet import pace
from podgate.ledger.runs import Progress


def test_a_transfer_shows_its_rate_and_time_left_and_a_new_stage_starts_anew(monkeypatch):
    times, own = iter([0, 10, 11]), pace.Pace()
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: next(times)))
    stages = [("sending", 0), ("sending", 1e9), ("deleting", 2e9)]
    assert [
        str(own.of(Progress(doing=doing, done=done, total=4e9, unit="bytes"))) for doing, done in stages
    ] == [
        "sending (0 Bytes of 4.0 GB)",
        "sending (1.0 GB of 4.0 GB, 100.0 MB/s, 30 seconds left)",
        "deleting (2.0 GB of 4.0 GB)",
    ]
