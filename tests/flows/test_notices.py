import uuid

import pytest

from support.promoting import webhook
from support.runs import commit_script, script_recipe
from support.workspace import flow_run_of, script, until


@pytest.mark.slow
def test_a_pods_turn_and_a_failure_are_told_once_and_wait_for_their_block(served, server, ssh_pod):
    name = f"lab-{uuid.uuid4().hex[:6]}"
    pod = ssh_pod(name)
    script(pod.bin / "nvidia-smi", 'case "$*" in *query-gpu*) echo "0, GPU-1, 81559, 0, 0, H100";; esac')
    served.configure({name: {**pod.entry(), "gpus": 1, "price_per_hour": 3}}, notify=name)
    commit_script(pod.workspace)
    script_recipe(served, "--fail", "42", resources={"gpus": 0})
    idle = served("audit")
    assert "pod.idle" in idle.codes

    with webhook(server, name) as received:
        served("audit")
        failed = served("train", "recipe.yaml", "--confirm-experiment", expect=1)
        pod.stop()
        for _ in range(2):
            served("audit", expect=1)

    run = failed["run"]
    assert [notice["subject"] for notice in received] == [
        f"The pod {name} sits idle",
        f"{run} is waiting for approval",
        f"{run} failed",
        f"The pod {name} is unhealthy",
    ]
    assert received[0]["text"].endswith(flow_run_of(idle))
    assert "this seed is unlucky" in received[2]["text"]


def test_a_scheduled_run_that_no_worker_takes_in_time_is_skipped(server):
    deployment = server.http.get("/deployments/name/audit/audit").json()
    assert [schedule["schedule"]["interval"] for schedule in deployment["schedules"]] == [3600]
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2099-01-01T00:00:00Z"}}
    by_hand, scheduled = (
        server.post(f"/deployments/{deployment['id']}/create_flow_run", state=later, tags=tags)["id"]
        for tags in ([], ["auto-scheduled"])
    )
    for flow_run in (by_hand, scheduled):
        server.post(f"/flow_runs/{flow_run}/set_state", state={**later, "name": "Late"}, force=True)
    until(lambda: server.flow_run(scheduled)["state_name"] == "Skipped", 60)
    assert server.flow_run(by_hand)["state_name"] == "Late"
