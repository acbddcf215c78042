"""The real commands, flows and procedures, with no Prefect server.

Only what would call the server is replaced: a task runs where it is submitted, a suspension ends the pass, and
artifacts and events go nowhere. Each command is a fork of the tests' process, which has imported all of it already.
The tests that use `served` cover the rest.
"""

import ast
import contextlib
import importlib
import os
import pkgutil
import signal
import sys
import tempfile
import traceback
import uuid
import warnings
from types import SimpleNamespace
from unittest.mock import MagicMock

from prefect.client.schemas.objects import State

from podgate import flows
from podgate.cli import context, main, output
from podgate.errors import log
from podgate.fleet.keys import provide_key
from podgate.fleet.lab import Lab
from podgate.ledger.runs import run_id
from podgate.runtime import artifacts, events, gates, links, logs, naming, routing, steps
from podgate.runtime import flow as decorator
from support.workspace import Workspace

FLOWS = {
    name: getattr(importlib.import_module(f"podgate.flows.{name}"), name)
    for name in {module.name for module in pkgutil.iter_modules(flows.__path__)} - {"parameters"}
}
for module in ("cli.gated", "cli.data_check", "cli.logs", "evaluation.lineage", "training.comparing"):
    importlib.import_module(f"podgate.{module}")
importlib.import_module("podgate.providers.kinds")

flow_run = SimpleNamespace(id=None, tags=[], parameters={})
answers = {}


class Suspended(BaseException):
    pass


def without_prefect(open_lab):
    """For a forked process only: nothing is put back."""

    def submit(step, *args, **kwargs):
        try:
            result = step._task.fn(*args, **kwargs)
        except Exception as error:
            result = error
        result = result.data if isinstance(result, State) else result
        return SimpleNamespace(result=lambda raise_on_failure: result)

    def map_all(step, run, items, *args, **kwargs):
        return step.results([submit(step, run, item, *args, **kwargs) for item in items])

    def suspend(form, key):
        if (gate := key.rsplit("-", 2)[0]) not in answers:
            raise Suspended
        return form(**answers[gate])

    client = MagicMock()
    client.read_flow_run.return_value.state = None
    steps.Step.submit, steps.Step.map, gates.suspend_flow_run = submit, map_all, suspend
    decorator.get_client = lambda **_: contextlib.nullcontext(client)
    decorator.FleetBlock = SimpleNamespace(named=lambda _: SimpleNamespace(open=open_lab))
    for module in (decorator, events, artifacts, routing):
        module.runtime = SimpleNamespace(flow_run=flow_run)
    events.emit_event = artifacts.create_markdown_artifact = artifacts._keep_current = lambda *_, **__: None
    naming.name_run = lambda *_: None
    links.ui_url, artifacts.loss_chart = str, str
    logs.get_run_logger = lambda: SimpleNamespace(log=lambda *_, exc_info: exc_info and traceback.print_exc())


def one_pass(kind, identifier, parameters):
    """Says whether the flow has suspended."""
    flow_run.id, flow_run.parameters = identifier, parameters
    try:
        FLOWS[kind].fn(**parameters)
    except Suspended:
        return True
    return False


def in_a_fork(work):
    """Returns the process id. `work` returns its exit status."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        status = 99
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(900)
            status = work()
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
    return pid


class Driver:
    """What the commands ask of `runtime.driver`. Prefect would keep the parameters."""

    def __init__(self, redeploy=False):
        self.ledger, self._folder, self._id = context.ledger(), context.fleet().root.parent, ""
        if context.fleet().providers:
            provide_key(context.fleet().own_key)
        log.removeHandler(output.TO_TERMINAL)

    def link(self, run):
        return f"/runs/flow-run/{run.flow_run_id}"

    def progress(self):
        return (run := self.ledger.runs.find(self._id)) and run.progress

    def start(self, kind, **parameters):
        identifier = str(uuid.uuid4())
        (self._folder / identifier).write_text(repr({k: v for k, v in parameters.items() if v is not None}))
        return self.follow(SimpleNamespace(kind=kind, flow_run_id=identifier))

    def answer(self, gate, choice, by, note, claim):
        answers[gate.id] = {"decision": gate.label(choice), "approver": by, "note": note}
        return self.ledger.runs.get(gate.run_id)

    def follow(self, run):
        self._id = run_id(run.kind, run.flow_run_id)
        one_pass(run.kind, run.flow_run_id, ast.literal_eval((self._folder / run.flow_run_id).read_text()))
        return self.ledger.runs.get(self._id)

    def reopen(self, run, claim):
        pass

    def settle(self, run):
        pass


class Forked:
    """As much of `Popen` as the tests use."""

    def __init__(self, workspace, words, **streams):
        self._files = {name: tempfile.TemporaryFile("w+") for name in ("stdout", "stderr")}  # noqa: SIM115
        self.returncode = None

        def work():
            os.chdir(workspace.root)
            os.environ.clear()
            os.environ.update(workspace.env)
            given = {name: file.fileno() for name, file in self._files.items()}
            given = {"stdin": os.open(os.devnull, os.O_RDONLY), **given, **streams}
            for number, name in enumerate(("stdin", "stdout", "stderr")):
                os.dup2(given[name], number)
                setattr(sys, name, open(number, "w" if number else "r", 1))  # noqa: SIM115
            without_prefect(open_lab)
            context.driver = Driver
            return main.main(list(map(str, words)))

        self.pid = in_a_fork(work)

    def poll(self, options=os.WNOHANG):
        if self.returncode is None and (ended := os.waitpid(self.pid, options))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    def communicate(self):
        self.poll(0)
        with self._files["stdout"] as out, self._files["stderr"] as err:
            return [file.seek(0) or file.read() for file in (out, err)]


def open_lab(allow):
    fleet = context.fleet().allowing(allow)
    names = {name for pod in fleet.pods.values() for name in pod.secrets}
    return Lab(
        fleet, context.ledger(), secrets={name: os.environ[name] for name in names & os.environ.keys()}
    )


class Direct(Workspace):
    def spawn(self, *words, **streams):
        return Forked(self, words, **streams)

    def retry(self, run):
        """As Retry in the UI: the run's flow again, from the top. Returns the run's status."""

        def work():
            context.options.config = self.root
            without_prefect(open_lab)
            Driver().follow(self.lab().ledger.runs.get(run))
            return 0

        assert os.waitpid(in_a_fork(work), 0)[1] == 0
        return self.lab().ledger.runs.get(run).status
