"""The faults on a real server: who works on the run, what befalls it, and the documented way on."""

import contextlib
import os
import pty
import re
import select
import signal

import psutil
from faults.outage import Outage

from support.runs import read
from support.workspace import Workspace, finish, until

SECONDS = 180


class Fault(contextlib.ExitStack):
    """The flow runs in a command, unless a subclass says otherwise."""

    def __init__(self, flow, server):
        super().__init__()
        self.flow, self.server, self.podgate, self.command = flow, server, flow.workspace, None

    def daemon(self, name):
        return psutil.Process(read(self.server.folder / "state.json")[name]["pid"])

    def kill(self, name):
        family = [leader := self.daemon(name), *leader.children(recursive=True)]
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        until(lambda: not any(map(is_alive, family)), SECONDS)
        return family

    def spawn(self, *words, through=None, **options):
        self.command = (through or self.podgate).spawn(*words, **options)
        self.callback(self.command.wait)
        self.callback(self.command.kill)

    def begin(self):
        self.spawn(*self.flow.words)

    def approve(self):
        self.spawn("approve", self.flow.run.id, "--by", "ada")

    def come_to_gate(self):
        self.podgate(*self.flow.words, expect=3)

    def wait_for(self, has_come):
        """The worker is frozen meanwhile, or it might win the run from the command."""
        (worker := self.daemon("worker")).suspend()
        try:
            until(lambda: has_come() or self.command.poll() is not None, SECONDS)
        finally:
            worker.resume()
        assert self.command.poll() is None, f"the stage never came: {finish(self.command)}"

    def play_out(self):
        """A command that is left goes as far as it can while the fault lasts."""
        if self.command:
            until(lambda: self.command.poll() is not None, SECONDS)
            print(reply := finish(self.command))
            assert "[internal]" not in reply.out + reply.err
            assert not re.search("prefect[.]_internal|Error logging", reply.err), (
                "Prefect's own errors are shown"
            )
            assert reply.status == 0 or "Once the server is back" in reply.err, "no way on is named"

    def go_on(self):
        reply = self.podgate.text("attach", self.flow.run.id)
        assert reply.status in (0, 3), reply

    def pass_gate(self):
        self.podgate("approve", self.flow.run.id, "--by", "ada")


class KilledCommand(Fault):
    def come_to_gate(self):
        """At its prompt."""
        ours, theirs = pty.openpty()
        self.callback(os.close, ours)
        self.callback(os.close, theirs)
        self.spawn(*self.flow.words, stdin=theirs, stdout=theirs, stderr=theirs)
        screen = bytearray()

        def is_asking():
            while select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 65536))
            return b"or later: " in screen

        self.wait_for(is_asking)

    def strike(self):
        self.command.kill()

    def play_out(self):
        assert self.command.wait() == -signal.SIGKILL


class KilledServer(Fault):
    def begin(self):
        self.be_brief()
        super().begin()

    def approve(self):
        self.be_brief()
        super().approve()

    def be_brief(self):
        """Prefect's client would try each request for a minute."""
        (self.podgate.root / "prefect.toml").write_text("[client]\nmax_retries = 2\n")

    def strike(self):
        self.kill("server")

    def go_on(self):
        (self.podgate.root / "prefect.toml").unlink(missing_ok=True)
        self.podgate("up")
        super().go_on()


class KilledWorker(Fault):
    def begin(self):
        """From the UI's form, whose fleet is the one that was deployed last."""
        self.podgate("up")
        self.server.start(self.flow.words[0], **self.flow.form)

    def approve(self):
        self.podgate("approve", self.flow.run.id, "--by", "ada", "--detach")

    def wait_for(self, has_come):
        until(has_come, SECONDS)

    def strike(self):
        is_at_work = self.flow.run.status == "running"
        assert len(self.kill("worker")) > is_at_work, "the flow was not the worker's"

    def go_on(self):
        self.podgate("reconcile")
        flow_run = self.flow.run.flow_run_id
        until(
            lambda: self.server.flow_run(flow_run)["state_type"] in ("PAUSED", "COMPLETED", "FAILED"), SECONDS
        )

    def pass_gate(self):
        self.approve()
        until(lambda: not self.flow.run.is_open, SECONDS)


class Refusals(Fault):
    """Of each request of the command and its flow, until the command has ended."""

    def spawn(self, *words):
        self.proxy = self.enter_context(Outage(self.server.http.base_url.port))
        env = {**self.podgate.env, **self.server.env, "PREFECT_API_URL": self.proxy.api}
        super().spawn(*words, through=Workspace(self.podgate.root, env))

    def strike(self):
        if not self.command:  # At the gate, it is the approval that is refused.
            self.approve()
        self.proxy.refusing = True

    def play_out(self):
        super().play_out()
        assert self.proxy.refused, "nothing was refused"


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


FAULTS = {"server": KilledServer, "worker": KilledWorker, "command": KilledCommand, "503": Refusals}
