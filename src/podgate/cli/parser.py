"""Every command and flag. This imports nothing slow, since `--help` ends here."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from podgate.errors import UsageError

EPILOG = "Exit status: 0 done, 1 failed or refused, 2 bad call or configuration, 3 waiting at a gate."


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could mean another flag tomorrow.
        super().__init__(**options, allow_abbrev=False)
        # Suppressed defaults let these stand before or after the command.
        self.add_argument(
            "--config", type=Path, metavar="FILE", default=argparse.SUPPRESS, help="the podgate.yaml to use"
        )
        self.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object"
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError("call.invalid", message, f"See `{self.prog} --help`.")

    def add_commands(self) -> None:
        self._commands = self.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(self, name: str, handler: str, summary: str) -> "Parser":
        """`handler` is module:function in this package."""
        parser = self._commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(handler=handler)
        return parser

    def flag(self, name: str, summary: str) -> None:
        self.add_argument(name, action="store_true", help=summary)

    def add_pods(self) -> None:
        summary = "names or tags of pods (default: all)"
        self.add_argument("--pods", "--tag", type=_names, action="extend", metavar="A,B", help=summary)

    def add_allow(self) -> None:
        summary = "only warn of this finding, on the record"
        self.add_argument("--allow", type=_names, action="extend", default=[], metavar="CODE", help=summary)

    def add_detach(self) -> None:
        self.flag("--detach", "after the approval, leave the run to the worker and return")


def build_parser() -> Parser:
    root = Parser(
        prog="podgate", description="Run a small lab's GPU pods and its fine-tuning.", epilog=EPILOG
    )
    root.set_defaults(config=None, json=False, detach=False)
    root.add_commands()
    for add in (_workspace, _fleet, _archive, _training, _gates, _runs):
        add(root)
    return root


def _workspace(root: Parser) -> None:
    init = root.command("init", "workspace:init", "write a workspace that trains as it is")
    init.add_argument("folder", nargs="?", type=Path, default=Path(), help="where (default: here)")
    demo = root.command("demo", "demo:demo", "take the tour, on three practice pods")
    demo.add_argument(
        "folder", nargs="?", type=Path, default=Path("podgate-demo"), help="where (default: %(default)s)"
    )
    root.command("up", "workspace:up", "start the Prefect server and worker, and deploy the flows")
    root.command("down", "workspace:down", "stop them; gates and work on the pods are kept")


def _fleet(root: Parser) -> None:
    pods = root.command("pods", "pods:list_pods", "list and add pods, and trust their host keys")
    pods.add_commands()
    pods.command("list", "pods:list_pods", "list the fleet")
    add = pods.command("add", "pods:add", "add a pod from an ssh command or an alias")
    add.add_argument("name")
    add.add_argument("ssh", help='such as "ssh root@203.0.113.7 -p 40122 -i ~/.ssh/id_ed25519"')
    add.add_argument("--gpus", type=int, help="how many it should have")
    listed = pods.command("import", "pods:import_pods", "add the pods of a pods.conf")
    listed.add_argument("file", type=Path)
    for parser in (add, listed):
        parser.flag("--update", "replace the address of a pod that is already listed")
    pods.command("trust", "pods:trust", "accept a pod's new host key").add_argument("pod")

    health = root.command("health", "fleet:health", "judge the pods directly, without Prefect")
    health.flag("--quick", "only reachability, disk and GPUs")
    preflight = root.command("preflight", "fleet:preflight", "see whether a pod could launch a job now")
    preflight.add_argument("pod")
    preflight.add_allow()
    audit = root.command("audit", "fleet:audit", "judge the pods in a flow, and say what changed")
    sync = root.command("sync", "fleet:sync", "bring code, venv and secrets to the pods")
    sync.add_argument("--ref", help="a branch, tag or commit (default: fast-forward)")
    sync.flag("--exact", "also remove what the lock does not ask for")
    sync.add_detach()
    for parser in (health, audit, sync):
        parser.add_pods()
        parser.add_allow()


def _archive(root: Parser) -> None:
    retire = root.command("retire", "archive:retire", "archive files, prove the copy, and then delete them")
    retire.add_argument(
        "patterns", nargs="+", metavar="PATTERN", help="a path or glob, whole or from the workspace"
    )
    retire.add_argument(
        "--discard", action="append", default=[], metavar="GLOB", help="delete this with no copy"
    )
    retire.add_pods()
    retire.add_allow()
    retire.add_detach()
    restore = root.command(
        "restore", "archive:restore", "bring back what a run archived; nothing is overwritten"
    )
    restore.add_argument("retired", metavar="RUN")
    restore.add_argument(
        "--from", dest="source", metavar="ARCHIVE", help="take the receipt from there, not the ledger"
    )
    restore.add_argument("--pods", type=_names, metavar="A,B", help="whose files (default: all of the run's)")
    restore.add_argument("--onto", metavar="POD", help="put them on another pod")
    restore.add_argument(
        "--into", metavar="FOLDER", help="put them below this folder, in place of the workspace"
    )
    upload = root.command("upload", "archive:upload", "copy a folder to an archive, and prove the copy")
    verify = root.command("verify", "archive:verify", "compare a folder with an archive, by content")
    for parser in (upload, verify):
        parser.add_argument("source", metavar="POD:PATH")
    upload.add_argument(
        "--as", dest="as_path", metavar="PATH", help="its path there (default: POD/FULL/PATH)"
    )
    verify.add_argument(
        "--against", required=True, metavar="PLACE", help="ARCHIVE[/PATH] or hf://REPO[@REV][/PATH]"
    )
    verify.add_argument("--ignore", action="append", default=[], metavar="GLOB", help="leave this out")
    for parser in (retire, upload):
        parser.add_argument(
            "--to", required=True, metavar="ARCHIVE", help="one of the archives in podgate.yaml"
        )
        parser.add_argument(
            "--secrets-to", metavar="ARCHIVE", help="a folder for secrets, which never go to the Hub"
        )
    for parser in (retire, upload, verify):
        summary = "read every byte back (the default), or trust the Hub's listed hashes"
        parser.add_argument("--proof", choices=("read", "listing"), default="read", help=summary)


def _training(root: Parser) -> None:
    train = root.command("train", "training:train", "check a recipe, wait for approval, and train it")
    train.add_argument("recipe", type=Path)
    train.add_argument("--pod", help="where to train (default: the first pod that fits)")
    train.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a key of the recipe"
    )
    train.flag("--confirm-experiment", "approve the plan that is printed; no check is skipped")
    train.add_argument("--by", type=_person, metavar="NAME", help="who approves (default: the login name)")
    train.add_allow()
    train.add_detach()
    root.command("models", "training:models", "list the registered models")


def _gates(root: Parser) -> None:
    root.command("gates", "gates:list_gates", "list the gates that wait")
    approve = root.command("approve", "gates:approve", "approve a gate's plan, and follow the run")
    reject = root.command("reject", "gates:reject", "reject a gate's plan")
    for parser in (approve, reject):
        parser.add_argument("gate", help="the gate's id, or its run's")
        parser.add_argument("--by", type=_person, metavar="NAME", required=True, help="who decides")
        parser.add_argument("--note", default="", help="a reason, for the record")
    approve.add_argument("--choice", help="one of the gate's choices (default: the first)")
    approve.add_detach()


def _runs(root: Parser) -> None:
    runs = root.command("runs", "runs:list_runs", "list the latest runs")
    runs.add_argument("--limit", type=int, default=20, help="how many (default: %(default)s)")
    root.command("show", "runs:show", "show a run: its plan, decision and result").add_argument("run")
    root.command("logs", "runs:logs", "print the end of a run's log from the pod").add_argument("run")
    root.command("attach", "runs:attach", "follow a run, and pick it up if its flow died").add_argument("run")
    root.command("cancel", "runs:cancel", "stop a run and its work on the pods").add_argument("run")


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:  # An empty shell variable must not come to mean every pod.
        raise argparse.ArgumentTypeError("name at least one")
    return names


def _person(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("the name is empty")
    return text.strip()
