import multiprocessing

import pytest

from podgate.errors import PodgateError
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.ledger.ledger import Ledger


def made(run, name, **changes):
    fields = {
        "stage": "",
        "track": "t",
        "kind": "adapter",
        "fingerprint": "f",
        "parent": None,
        "dataset": None,
    }
    fields.update(
        files={"weights": name}, tensors=2, manifest={}, places=[Place(kind="pod", name="p", path="/x")]
    )
    return Checkpoint(id=name, run_id=run, **{**fields, **changes})


def register(url, number, barrier):
    barrier.wait()
    ledger = Ledger(url)
    run = ledger.runs.begin("train", "", "flow").id
    for name in (f"own-{number}", "shared"):
        ledger.checkpoints.register(made(run, name))


def test_twenty_processes_lose_and_duplicate_nothing(url):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(20)
    processes = [context.Process(target=register, args=(url, number, barrier)) for number in range(20)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 20
    found = Ledger(url).checkpoints.all()
    assert sorted(c.id for c in found) == sorted(["shared", *(f"own-{number}" for number in range(20))])
    assert {len(c.places) for c in found} == {1}


def test_an_empty_adapter_and_other_files_under_one_id_are_refused(ledger):
    run = ledger.runs.begin("train", "", "flow").id
    with pytest.raises(PodgateError, match="has no tensors"):
        ledger.checkpoints.register(made(run, "empty", tensors=0))
    ledger.checkpoints.register(made(run, "one"))
    with pytest.raises(PodgateError, match="other files"):
        ledger.checkpoints.register(made(run, "one", files={"weights": "else"}))
    assert [c.files for c in ledger.checkpoints.all()] == [{"weights": "one"}]
