from podgate.ledger.runs import run_id
from support.workspace import flow_run_of


def test_one_task_a_pod_and_a_dead_pod_stops_no_other(served, ssh_pod, server):
    alive, dead = ssh_pod("alive"), ssh_pod("dead")
    dead.stop()
    served.configure({"alive": {**alive.entry(), "tags": ["h200"]}, "dead": dead.entry()})

    reply = served("audit", expect=1)

    assert reply.codes == ["pod.unreachable"]
    assert reply["pods"] == served("health", expect=1)["pods"]
    assert reply["pods"]["alive"]["healthy"]
    flow_run = flow_run_of(reply)
    assert server.tasks(flow_run, "", 2) == {"examine alive": "Completed", "examine dead": "Unhealthy"}
    assert (reply["status"], server.flow_run(flow_run)["state_name"]) == ("failed", "Unhealthy")
    story = server.story(flow_run, "Unhealthy. pod.unreachable on dead")
    log = "\n".join(text for _, text in story)
    assert story[0][1].startswith(f"{reply['run']}: audit all pods")
    assert story[-1][1].startswith("Unhealthy")
    assert "examine dead: unhealthy" in log and "examine alive: healthy" in log
    tasks = server.post("/task_runs/filter", flow_runs={"id": {"any_": [flow_run]}})
    assert {task["name"]: task["run_count"] for task in tasks} == {"examine alive": 1, "examine dead": 3}
    assert {level for level, _ in story} == {"INFO", "WARNING"}
    assert not any(word in log for word in ("Traceback", "Timeout", "Failed"))
    assert server.events("pod.dead", 1)["podgate.pod.unhealthy"]["codes"] == ["pod.unreachable"]
    assert server.events(f"run.{reply['run']}", 1)["podgate.run.failed"]["url"] == reply["url"]
    assert "| dead | unreachable |" in server.artifacts(flow_run_of(reply))["audit-report"]
    assert list(served("audit", "--pods", "h200")["pods"]) == ["alive"]


def test_the_terminal_calls_an_audit_unhealthy_and_not_failed(direct):
    assert direct.text("audit").out.splitlines()[-1].endswith(": healthy")
    direct.configure(policy={"min_free_gb": 1e9})
    reply = direct.text("audit")
    assert (reply.status, reply.out.splitlines()[-1].partition(": ")[2]) == (1, "unhealthy")


def test_a_run_from_the_ui_needs_neither_key_file_nor_configuration(served, ssh_pod, server):
    pod = ssh_pod()
    first = served.configure({"pod1": pod.entry()})("audit")
    ledger, key = served.lab().ledger, pod.identity_file.read_text().splitlines()[1]
    pod.identity_file.unlink()
    (served.root / "podgate.yaml").unlink()

    flow_run = server.start("audit", **server.flow_run(flow_run_of(first))["parameters"])

    assert server.at_rest(flow_run) == "Completed"
    assert ledger.runs.get(run_id("audit", flow_run)).result["pods"]["pod1"]["healthy"]
    assert key not in str(
        [server.post("/block_documents/filter"), server.post("/logs/filter"), server.flow_run(flow_run)]
    )


def test_a_run_from_the_ui_says_when_the_blocks_are_behind_the_file(served, server):
    parameters = server.flow_run(flow_run_of(served("audit")))["parameters"]
    served.configure(policy={"stale": ["/old"]})
    flow_run = server.start("audit", **parameters)
    server.at_rest(flow_run)
    assert served("show", run_id("audit", flow_run)).codes == ["config.changed"]
