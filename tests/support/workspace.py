"""A workspace driven through the installed `podgate` command."""

import hashlib
import json
import logging
import os
import pty
import select
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx

from podgate.fleet.lab import Lab
from podgate.fleet.pods import load_fleet
from podgate.ledger.ledger import Ledger, ledger_url
from podgate.workspace.documents import dump_yaml
from podgate.workspace.folder import state_folder

BIN = Path(sys.executable).parent


@dataclass
class Reply:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def __getitem__(self, key):
        return self.json[key]

    @property
    def codes(self):
        return [finding["code"] for finding in self["findings"]]

    @property
    def errors(self):
        return {f["code"]: f["message"] for f in self["findings"] if f["severity"] != "warning"}


class Workspace:
    def __init__(self, root, env=None):
        self.root = root
        self.env = {**os.environ, **(env or {})}
        self.podgate = str(BIN / "podgate")
        root.mkdir(parents=True, exist_ok=True)

    def configure(self, pods=None, **sections):
        sections["policy"] = {"min_free_gb": 0.01, **sections.get("policy", {})}
        self.write("podgate.yaml", {"pods": pods or {}, **sections})
        return self

    def write(self, name, value):
        (self.root / name).write_text(dump_yaml(value))

    def recipe(self, model, rows=8, **changes):
        (self.root / "train.jsonl").write_text("".join(json.dumps(chat(n)) + "\n" for n in range(rows)))
        train = {"learning_rate": 0.01, "max_steps": 4, "batch_size": 4, "max_length": 256}
        recipe = {"name": "tiny", "base_model": str(model), "data": {"train": "train.jsonl"}, "train": train}
        self.write("recipe.yaml", {**recipe, **changes})

    def spawn(self, *words, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(
            [self.podgate, *map(str, words)], cwd=self.root, env=self.env, text=True, **pipes
        )

    def text(self, *words):
        return finish(self.spawn(*words))

    def at_terminal(self, typed, *words):
        ours, theirs = pty.openpty()
        process = self.spawn(*words, stdin=theirs, stdout=theirs, stderr=theirs)
        os.write(ours, typed.encode())
        screen = b""
        while process.poll() is None or select.select([ours], [], [], 0)[0]:
            if select.select([ours], [], [], 0.1)[0]:
                screen += os.read(ours, 65536)
        os.close(ours)
        os.close(theirs)
        return Reply(process.returncode, screen.decode(), "")

    def __call__(self, *words, expect=0):
        reply = self.text(*words, "--json")
        assert reply.status == expect, reply.out + reply.err
        return reply

    def lab(self):
        return Lab(
            load_fleet(self.root / "podgate.yaml"),
            Ledger(self.env.get("PODGATE_LEDGER_URL") or ledger_url(state_folder(self.root))),
        )

    def settled(self, run):
        """The run's record, once it neither waits nor runs."""
        runs = self.lab().ledger.runs
        until(lambda: runs.get(run).status not in ("waiting", "running"))
        return self("show", run)


class Server:
    """A Prefect server's HTTP API, as the UI uses it."""

    def __init__(self, up):
        self.ui = up["ui"]
        self.folder = Path(up["password_file"]).parent
        self.password = Path(up["password_file"]).read_text().strip()
        self.env = {"PREFECT_API_URL": up["api"], "PREFECT_API_AUTH_STRING": self.password}
        auth = tuple(self.password.split(":"))
        once = httpx.Limits(
            max_keepalive_connections=0
        )  # A plain Prefect server closes idle ones unannounced.
        self.http = httpx.Client(base_url=up["api"], auth=auth, trust_env=False, timeout=60, limits=once)

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def flow_run(self, identifier):
        return self.http.get(f"/flow_runs/{identifier}").raise_for_status().json()

    def resume(self, flow_run, **form):
        return self.post(f"/flow_runs/{flow_run}/resume", run_input=form)["status"]

    def set_state(self, flow_run, kind, name):
        self.post(f"/flow_runs/{flow_run}/set_state", state={"type": kind, "name": name}, force=True)

    def retry(self, flow_run):
        """Retry as the UI does it. Returns the state in which the worker leaves the run."""
        self.set_state(flow_run, "SCHEDULED", "AwaitingRetry")
        return self.at_rest(flow_run)

    def at_rest(self, flow_run):
        moving = ("SCHEDULED", "PENDING", "RUNNING", "CANCELLING")
        until(lambda: self.flow_run(flow_run)["state_type"] not in moving)
        return self.flow_run(flow_run)["state_name"]

    def start(self, flow, named=None, **parameters):
        deployment = self.http.get(f"/deployments/name/{flow}/{flow}").raise_for_status().json()
        run = {"parameters": parameters} | ({"name": named} if named else {})
        return self.post(f"/deployments/{deployment['id']}/create_flow_run", **run)["id"]

    def save_block(self, kind, name, **data):
        kind = self.http.get(f"/block_types/slug/{kind}").raise_for_status().json()["id"]
        schema = self.post("/block_schemas/filter", block_schemas={"block_type_id": {"any_": [kind]}})[0][
            "id"
        ]
        self.post("/block_documents/", name=name, data=data, block_type_id=kind, block_schema_id=schema)

    def board(self, workspace):
        ending = hashlib.sha256(bytes(workspace.root / "podgate.yaml")).hexdigest()[:6]
        (found,) = self.post("/artifacts/filter", artifacts={"key": {"any_": [f"board-lab-{ending}"]}})
        return found

    def tasks(self, flow_run, prefix, count):
        """The end states of a flow run's tasks, by name, once the server has recorded so many."""

        def ended():
            found = self.post("/task_runs/filter", flow_runs={"id": {"any_": [flow_run]}})
            final = [task for task in found if task["name"].startswith(prefix) and task["end_time"]]
            return len(final) == count and {task["name"]: task["state_name"] for task in final}

        return until(ended, 60)

    def logs(self, flow_run):
        found = self.post("/logs/filter", logs={"flow_run_id": {"any_": [flow_run]}})
        return "\n".join(log["message"] for log in found)

    def story(self, flow_run, verdict):
        """A flow run's log as (level, text), once a line that starts with the verdict has arrived."""

        def told():
            found = self.post(
                "/logs/filter", logs={"flow_run_id": {"any_": [flow_run]}}, sort="TIMESTAMP_ASC"
            )
            lines = [(logging.getLevelName(log["level"]), log["message"]) for log in found]
            return any(text.startswith(verdict) for _, text in lines) and lines

        return until(told, 60)

    def events(self, resource, count):
        """The payloads of podgate's events about something, by name, once there are so many."""

        def found():
            events = self.post("/events/filter", filter={"resource": {"id": [f"podgate.{resource}"]}})[
                "events"
            ]
            return len(events) >= count and events

        events = until(found, 60)
        assert len(events) == count
        return {event["event"]: event["payload"] for event in events}

    def artifacts(self, flow_run):
        found = self.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [flow_run]}})
        return {artifact["key"]: artifact["data"] for artifact in found}


def flow_run_of(reply):
    return reply["url"].rpartition("/")[2]


def chat(number):
    turns = [("user", f"Say {number}"), ("assistant", f"It is {number}.")]
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def finish(process):
    out, err = process.communicate()
    assert "Traceback" not in out + err, out + err
    return Reply(process.returncode, out, err)


def until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return value


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
