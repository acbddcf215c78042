"""Each stage of a flow meets a fault, on a real Prefect server and worker that are this module's own.

SERVED_FAULTS is the seed of the sample, or `all`.
"""

import itertools
import os
import random

import pytest
from faults.stages import FLOWS
from faults.victims import FAULTS

from podgate.runtime.embedded import State
from podgate.workspace.documents import read_yaml
from podgate.workspace.folder import PACKAGED, state_folder
from support.runs import read
from support.workspace import Server, Workspace

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("served-faults")]


def cases(seed):
    """A sample has each stage once, and deals out all faults within each flow."""
    if seed == "all":
        return [(name, *case) for name in FLOWS for case in itertools.product(FLOWS[name].stages, FAULTS)]
    chance, sample = random.Random(seed), []
    for name, flow in FLOWS.items():
        dealt = itertools.cycle(chance.sample(list(FAULTS), len(FAULTS)))
        sample += [(name, stage, next(dealt)) for stage in chance.sample(flow.stages, len(flow.stages))]
    return sample


def unscheduled(root):
    """A workspace whose runs no scheduled `reconcile` picks up behind a case's back."""
    workspace, listed = Workspace(root).configure(), read_yaml(PACKAGED / "prefect.yaml", "deployments")
    listed["deployments"] = [
        {**one, "schedules": []}
        for one in listed["deployments"]
        if one["name"] in ("audit", "reconcile", "retire", "train")
    ]
    workspace.write("prefect.yaml", listed)
    return workspace


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    home = unscheduled(tmp_path_factory.mktemp("home"))
    try:
        yield Server(home("up").json)
    finally:
        home("down")


@pytest.fixture
def lab(tmp_path, own_server):
    """A new workspace and ledger. Its embedded server is the module's, which its commands start again if need be."""
    workspace = unscheduled(tmp_path / "lab")
    (state_folder(workspace.root) / "server").symlink_to(own_server.folder)
    state = State.model_validate(read(own_server.folder / "state.json"))
    if not all(
        daemon and daemon.alive for daemon in (state.server, state.worker)
    ):  # After a case that failed.
        workspace("up")
    return workspace


@pytest.mark.parametrize(("name", "stage", "victim"), cases(os.environ.get("SERVED_FAULTS", "0")))
def test_the_promises_hold_and_the_run_is_finished(lab, own_server, name, stage, victim):
    with FLOWS[name](lab) as flow, FAULTS[victim](flow, own_server) as fault:
        if stage == "waiting":
            fault.come_to_gate()
            fault.strike()
        else:
            if stage != "planning":
                lab(*flow.words, expect=3)
            with getattr(flow, stage)() as has_come:
                fault.begin() if stage == "planning" else fault.approve()
                fault.wait_for(has_come)
                gates = [gate.status for gate in flow.ledger.gates.all_of(flow.run.id)]
                assert gates[:1] == {"planning": [], "approved": ["approved"]}.get(stage, ["spent"])
                fault.strike()
        fault.play_out()
        flow.check_safe()

        fault.go_on()
        if stage in ("planning", "waiting"):
            assert flow.run.status == "waiting", flow.run.findings
            fault.pass_gate()

        assert flow.run.status == "done", flow.run.findings
        flow.check_done()
