"""A lab that can be put back as it was: a ledger, a local pod and a Hub, and flows that run in a fork."""

import contextlib
import functools
import importlib
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
from faults import controller
from faults.switch import Switch
from uv import find_uv_bin

from podgate.errors import PodgateError
from podgate.fleet.bundles import bundle
from podgate.fleet.lab import Lab
from podgate.ledger.runs import run_id
from support import direct, s3
from support.hub import TOKEN, Handler, StandInHub
from support.workspace import Workspace, until


class FailingHandler(Handler):
    def route(self):
        bench, words = self.server.bench, self.path.partition("?")[0].split("/")
        known = ("create", "objects", "tree", "preupload", "commit", "resolve")
        mode = bench.switch.meet("hub", f"{self.command} {next((w for w in words if w in known), 'info')}")
        if mode == "error":  # One that is not tried again, unlike a lost reply.
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return self.reply({"error": "Refused"}, 400)
        if mode == "death":
            return os.kill(bench.jobs[-1][0], signal.SIGKILL)
        if mode == "lost":
            self.wfile = io.BytesIO()
        return super().route()

    do_GET = do_POST = do_PUT = do_HEAD = route


class Bench(contextlib.ExitStack):
    def __enter__(self):
        super().__enter__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="faults-"))).resolve()
        self.world, self.switch = self.folder / "world", Switch(self.folder)
        self.pod, self._saved = self.world / "pod", {}
        self.hub = self.enter_context(StandInHub())
        self.hub.RequestHandlerClass, self.hub.bench = FailingHandler, self
        self._start_pod()
        importlib.import_module("scipy.stats")  # Or each promotion would, which takes longer than the rest.
        bundle()
        return self

    @functools.cached_property
    def bucket(self):
        """A real server, started for the first scenario that needs it."""
        bucket = self.enter_context(s3.Bucket(self.enter_context(s3.Seaweed())))
        bucket.before = self._before_s3
        return bucket

    def _before_s3(self, line, _):
        mode = self.switch.meet("s3", line.split()[0] + " list" * ("list-type" in line))
        if mode == "death":
            os.kill(self.jobs[-1][0], signal.SIGKILL)
        return {"error": 400, "death": 500, "lost": "lost"}.get(mode)

    def _start_pod(self):
        cache = self.folder / f"home/.cache/podgate/agent-{bundle().sha256[:16]}.zip"
        cache.parent.mkdir(parents=True)
        cache.write_bytes(bundle().content)
        (self.folder / "bin").mkdir()
        (self.folder / "bin/uv").symlink_to(find_uv_bin())
        (self.folder / "bin/python3").symlink_to(os.path.realpath(sys.executable))
        env = {
            "HOME": str(self.folder / "home"),
            "PATH": f"{self.folder}/bin:/usr/bin:/bin",
            "PYTHONPATH": str(Path(__file__).parent.parent),
            "SSL_CERT_DIR": str(self.folder / "bin"),  # Saves loading certificates in every job.
            "LANG": "C.UTF-8",
            **dict.fromkeys(("HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"), "1"),
            **dict.fromkeys(("HF_HUB_DISABLE_PROGRESS_BARS", "UV_OFFLINE", "PIP_NO_INDEX"), "1"),
        }
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.folder / "socket"))
            listener.listen()
            self.server = psutil.Popen(
                [sys.executable, "-m", "faults.pod", str(self.folder), str(listener.fileno())],
                env=env,
                cwd=self.folder,
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        self.callback(self._stop_pod)

    def _stop_pod(self):
        self._kill_jobs()
        self.server.kill()
        self.server.communicate()

    def _kill_jobs(self):
        for process in self.server.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.settle()

    def settle(self):
        until(lambda: not self.server.children(), 60)

    def reset(self, scenario):
        """Put the lab where the scenario begins. It is prepared once, and copied after that."""
        self._kill_jobs()
        shutil.rmtree(self.world, ignore_errors=True)
        self.impose()
        self._forget()
        for name in self.bucket.names() if scenario.name.endswith("bucket") else ():
            self.bucket.remove(name)
        copy, hub = self.folder / scenario.name, self.hub
        hub.private, hub.commits, hub.objects, hub.received = None, {}, {}, []
        if scenario.name not in self._saved:
            self.pod.mkdir(parents=True)
            self.workspace = Workspace(self.world / "lab")
            scenario.prepare(self)
            self.ledger = self.workspace.lab().ledger
            self.settle()
            shutil.copytree(self.world, copy, symlinks=True)
            self._saved[scenario.name] = hub.private, dict(hub.commits), dict(hub.objects)
            self._forget()
        else:
            shutil.copytree(copy, self.world, symlinks=True)
            hub.private, commits, objects = self._saved[scenario.name]
            hub.commits, hub.objects = dict(commits), dict(objects)

    def _forget(self):
        for sent in self.folder.glob("home/.cache/podgate/uploader-*"):
            sent.unlink()
        self.switch.arm(None)
        (self.folder / "jobs").write_text("")

    def impose(self, **condition):
        """A lasting state of the pod: `clock`, `quota` or `unlink_early`."""
        (self.folder / "condition").write_text(json.dumps(condition))

    @property
    def jobs(self):
        """Process and folder of each of the agent's jobs that has begun its work."""
        lines = (line.split(" ", 1) for line in (self.folder / "jobs").read_text().splitlines())
        return [(int(pid), folder) for pid, folder in lines]

    def run(self, flow, parameters, flow_run=None, on_operation=lambda name: None):
        """One process's work on a flow run, new or old. Returns its record, if it got one, and its id."""
        flow_run = flow_run or str(uuid.uuid4())

        def work():
            direct.without_prefect(self._open_lab)
            controller.install(self.switch, str(self.folder / "socket"), on_operation)
            with contextlib.suppress(PodgateError):  # Prefect fails the flow run with its message.
                if direct.one_pass(flow, flow_run, parameters):
                    gate = self.ledger.gates.get(run_id(flow, flow_run))
                    direct.answers[gate.id] = {"decision": gate.label(gate.choices[0]), "approver": "ada"}
                    direct.one_pass(flow, flow_run, parameters)
            return 0

        status = os.waitstatus_to_exitcode(os.waitpid(direct.in_a_fork(work), 0)[1])
        assert status in (0, -signal.SIGKILL), f"the flow's process crashed or hung: {status}"
        return self.ledger.runs.find(run_id(flow, flow_run)), flow_run

    def _open_lab(self, allow):
        lab = self.workspace.lab()
        return Lab(
            lab.fleet,
            lab.ledger,
            secrets={"LAB_KEY": "new"},
            archive_keys={"hub": {"token": TOKEN}, "bucket": s3.KEYS},
        )
