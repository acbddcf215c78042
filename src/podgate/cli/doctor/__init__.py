"""What is wrong on this machine. No pod is asked, nothing is started, and a failed check stops no other."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from podgate.agent.findings import Finding, by_severity, faults
from podgate.cli import context
from podgate.cli.doctor import machine, secrets
from podgate.errors import PodgateError, file_error
from podgate.fleet.lab import Lab
from podgate.fleet.pods import load_fleet
from podgate.rentals.doctor import check_providers
from podgate.report.document import Section, count
from podgate.report.outcome import Outcome

CHECKS = ("configuration", "ledger", "ssh keys", "tokens", "server", "disk")

# What it saw in a few words, and what it found.
Seen = tuple[str, list[Finding]]


class _Checks:
    def __init__(self) -> None:
        self.seen: dict[str, Seen] = {}

    @contextmanager
    def trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except PodgateError as error:
            self.seen[name] = "", error.findings
        except OSError as error:
            self.seen[name] = "", file_error(error).findings

    def run(self, name: str, check: Callable[[], Seen]) -> None:
        with self.trying(name):
            self.seen[name] = check()

    def outcome(self) -> Outcome:
        told = {name: {"result": "not checked", "detail": ""} for name in CHECKS}
        for name, (detail, findings) in self.seen.items():
            told[name] = {"result": by_severity(findings)[0].severity if findings else "ok", "detail": detail}
        rows = [[name, *one.values()] for name, one in told.items()]
        findings = [finding for _, found in self.seen.values() for finding in found]
        table = Section(columns=["Check", "Result", "What it saw"], rows=rows)
        return Outcome({"checks": told, "providers": {}}, [table], findings)


def examine_machine() -> Outcome:
    checks, root, fleet, ledger, lab = _Checks(), None, None, None, None
    with checks.trying("configuration"):
        config = context.config_file()
        root = config.parent if config.exists() else None
        fleet = load_fleet(config)
        sizes = {"pod": len(fleet.pods), "archive": len(fleet.archives), "provider": len(fleet.providers)}
        checks.seen["configuration"] = (
            ", ".join(count(size, name) for name, size in sizes.items() if size),
            [],
        )
    if root:
        with checks.trying("ledger"):
            ledger = context.ledger()
            checks.seen["ledger"] = count(len(ledger.runs.ids()), "run"), []
    if fleet and ledger:
        with checks.trying("configuration"):
            lab = Lab(fleet, ledger)
            fleet = lab.fleet
    if fleet:
        checks.run("ssh keys", lambda: secrets.ssh_keys(fleet))
        checks.run("tokens", lambda: secrets.tokens(fleet))
    if root:
        checks.run("server", lambda: machine.server(root, lab))
    checks.run("disk", lambda: machine.disk(root or Path.cwd(), fleet))

    outcome = (
        checks.outcome() + (check_providers(lab) if lab and lab.fleet.providers else Outcome())
    ).judged()
    if not outcome.findings:
        outcome.closing = ["Nothing is wrong on this machine. `podgate health` checks the pods."]
    is_invalid = faults(checks.seen["configuration"][1])
    return dataclasses.replace(outcome, verdict="invalid") if is_invalid else outcome
