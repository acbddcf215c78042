"""Each call to a provider fails in turn, in each way. `make faults` runs them all, and `make test` a few."""

import pytest

from podgate.providers.kinds import KINDS
from support.runs import commit_script, script_recipe
from support.trees import write

# An error; the work done and the reply lost; the work done late; and podgate killed, before and after the work.
MODES = ("error", "lost", "late", "killed", "killed after")
MOST_CALLS = 40


def rent(lab):
    return lab.podgate("rent", "box", "--gpu", "H100", expect=3)["run"]


def release(lab):
    lab.rent()
    write(lab.machine.workspace, {"result.json": "the only copy"})
    return lab.podgate("release", "box", expect=3)["run"]


def train(lab):
    commit_script(lab.podgate.root)
    script_recipe(lab.podgate, archive="shelf", resources={"rent": {"gpu": ["H100"]}})
    return lab.podgate("train", "recipe.yaml", expect=3)["run"]


def survives(lab, flow, number, mode):
    """Says whether the flow made so many calls."""
    run, calls = flow(lab), []

    def on_call(method, path):
        calls.append(path)
        if len(calls) == number and mode.startswith("killed"):
            process.kill()
            return "error" if mode == "killed" else "lost"
        return mode if len(calls) == number else None

    theirs, lab.provider.on_call = lab.provider.add_foreign("podgate-0123456789ab-box"), on_call
    process = lab.podgate.spawn("approve", run, "--by", "ada")
    process.communicate()
    has_fired, lab.provider.on_call = len(calls) >= number, lambda *_: None
    lab.provider.catch_up()

    lab.reconcile()

    billing = {rental.token for rental in lab.rentals if rental.state != "gone"}
    assert len(lab.own) <= 1, "a machine is doubled"
    assert {machine.name for machine in lab.own} <= billing, "a machine bills unknown to the ledger"
    assert theirs in lab.provider.machines
    assert flow is not release or lab.own or lab.archived("result.json"), "a file is lost"
    assert lab.podgate.retry(run) == "done"
    assert len(lab.own) == sum(rental.state != "gone" for rental in lab.rentals) == (flow is rent)
    assert len(lab.archived("result.json")) == (flow is not rent)
    return has_fired


@pytest.mark.parametrize(
    ("kind", "flow", "number", "mode"),
    [("runpod", rent, 3, "killed after"), ("vast", rent, 3, "lost"), ("lambda", release, 4, "killed after")],
)
def test_a_sample(cloud, kind, flow, number, mode):
    assert survives(cloud(kind), flow, number, mode)


@pytest.mark.faults
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("flow", [rent, release, train])
@pytest.mark.parametrize("kind", KINDS)
def test_every_call(cloud, direct, tmp_path, kind, flow, mode):
    for number in range(1, MOST_CALLS):
        workspace = type(direct)(tmp_path / f"{number}/lab")
        print(f"call {number}")
        if not survives(cloud(kind, workspace=workspace), flow, number, mode):
            break
    assert 2 < number < MOST_CALLS - 1
