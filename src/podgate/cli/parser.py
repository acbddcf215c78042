"""Every command and flag. This imports nothing slow, since `--help` ends here."""

from pathlib import Path

from podgate.cli.arguments import Parser, names_list, person

EPILOG = "Exit status: 0 done, 1 failed or refused, 2 bad call or configuration, 3 waiting at a gate."


def build_parser() -> Parser:
    root = Parser(
        prog="podgate", description="Run a small lab's GPU pods and its fine-tuning.", epilog=EPILOG
    )
    root.set_defaults(config=None, json=False, detach=False)
    root.add_commands()
    for add in (_workspace, _fleet, _archive, _data, _training, _tracks, _gates, _runs):
        add(root)
    return root


def _workspace(root: Parser) -> None:
    init = root.command("init", "workspace:init", "write a workspace that trains as it is")
    init.add_argument("folder", nargs="?", type=Path, default=Path(), help="where (default: here)")
    init.add_argument(
        "--from",
        dest="source",
        type=Path,
        metavar="FILE",
        help="convert a recipe of Axolotl or LLaMA-Factory",
    )
    demo = root.command("demo", "demo:demo", "take the tour, on three practice pods")
    demo.add_argument(
        "folder", nargs="?", type=Path, default=Path("podgate-demo"), help="where (default: %(default)s)"
    )
    root.command("up", "workspace:up", "start the Prefect server and worker, and deploy the flows")
    root.command("down", "workspace:down", "stop them; gates and work on the pods are kept")
    completion = root.command("completion", "completion:completion", "print a shell's completion script")
    completion.add_argument("shell", choices=("bash", "zsh"))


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
    restore.add_argument(
        "--pods", type=names_list, metavar="A,B", help="whose files (default: all of the run's)"
    )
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
    recheck = root.command(
        "recheck", "archive:recheck", "check that the archives still hold what the receipts say"
    )
    recheck.add_argument("archive", nargs="?", help="(default: all)")
    summary = "read every byte, or trust the Hub's listed hashes (the default)"
    recheck.add_argument("--proof", choices=("read", "listing"), default="listing", help=summary)


def _data(root: Parser) -> None:
    data = root.command("data", "datasets:list_datasets", "check, review, export and list training data")
    data.add_commands()
    check = data.command("check", "data_check:check", "put a file, a dataset or captures through the gates")
    check.add_argument(
        "data", metavar="FILE", help="a file, a folder, a glob, a Hub data set, POD:PATH or NAME@VERSION"
    )
    check.add_argument(
        "--eval", metavar="FILE", help="held-out rows to check for leaks, or a share such as 0.1"
    )
    check.add_argument("--subset", metavar="NAME", help="a Hub data set's config")
    check.add_argument("--split", metavar="NAME", help="a Hub data set's split (default: train)")
    check.add_argument("--near", choices=("warning", "error"), help="how much a paraphrase in eval matters")
    for split in ("train", "eval"):
        check.add_argument(f"--min-{split}", type=int, metavar="N", help=f"the fewest {split} rows")
    check.add_argument("--model", help="also check the rows with this model's tokenizer, on a pod")
    check.add_argument("--pod", help="where (default: the first)")
    check.add_argument(
        "--max-length", type=int, default=1024, metavar="N", help="in tokens (default: %(default)s)"
    )

    export = data.command("export", "datasets:export", "make a split, checked and versioned dataset")
    export.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="a folder of captures, rollouts, or a data file"
    )
    export.add_argument("--as", dest="method", required=True, choices=("sft", "dpo", "ppo"))
    export.add_argument(
        "--name", required=True, help="the dataset; a new version inherits the last one's split"
    )
    export.add_argument("--system-template", metavar="FILE", help="the system prompt for captures")
    export.flag("--attested", "count a verified branch of a rollout only if a verifier signed it")
    export.flag("--redact", "remove credentials and personal data")
    export.add_argument("--eval-share", type=float, default=0.2, metavar="X", help="default: %(default)s")
    export.flag("--job-manifest", "also write a job manifest in jobs/")
    export.add_argument(
        "--base-model", default="Qwen/Qwen2.5-1.5B-Instruct", help="for it (default: %(default)s)"
    )
    for parser in (check, export):
        summary = "read a column as one of podgate's keys, as in prompt=question"
        parser.add_argument("--column", action="append", default=[], metavar="KEY=COLUMN", help=summary)
        parser.add_argument(
            "--benchmark", action="append", default=[], metavar="FILE", help="must not be in training"
        )
        summary = "prompts this alike are near (default: %(default)s)"
        parser.add_argument("--similarity", type=float, default=0.6, metavar="X", help=summary)
        parser.add_allow()

    review = data.command("review", "review:review", "accept or reject pending captures")
    review.add_argument("sources", nargs="+", type=Path, metavar="FOLDER")
    rest = review.add_mutually_exclusive_group()
    for verb, status in (("accept", "accepted"), ("reject", "rejected")):
        review.add_argument(
            f"--{verb}", type=names_list, action="extend", default=[], metavar="ID", help=f"{verb} this one"
        )
        rest.add_argument(
            f"--{verb}-all", dest="rest", action="store_const", const=status, help="all other pending ones"
        )
    review.add_argument("--by", type=person, metavar="NAME", help="who reviews (default: the login name)")
    for parser in (check, export, review):
        parser.add_argument("--tools", type=Path, metavar="FILE", help="the frozen tool inventory")

    data.command("list", "datasets:list_datasets", "list the exported versions")
    show = data.command("show", "datasets:show", "show a version, and check its hashes")
    upload = data.command("upload", "datasets:upload", "copy a version to an archive, and prove the copy")
    upload.add_argument("--to", required=True, metavar="ARCHIVE")
    for parser in (show, upload):
        parser.add_argument("dataset", metavar="NAME[@VERSION]")


def _training(root: Parser) -> None:
    train = root.command("train", "training:train", "check a recipe, wait for approval, and train it")
    train.add_argument("recipe", nargs="?", type=Path, help="a recipe or a job manifest")
    train.add_argument("--pod", help="a pod, several, or a tag (default: any that fits)")
    train.flag("--dry-run", "stop after the rehearsal; it needs no approval")
    train.flag("--no-rehearsal", "take no trial step")
    train.flag("--fresh", "also run the stages that an earlier run has sealed")
    train.add_argument("--resume", metavar="RUN", help="go on from the run's newest whole checkpoint")
    train.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a key of the recipe"
    )
    train.flag("--confirm-experiment", "approve the plan that is printed; no check is skipped")
    train.add_argument("--by", type=person, metavar="NAME", help="who approves (default: the login name)")
    train.add_allow()
    train.add_detach()
    root.command("models", "models:models", "list the registered models")
    lineage = root.command("lineage", "models:lineage", "show what a model came from, and check its hashes")
    lineage.add_argument("model", metavar="ID", help="a model, or its run")
    compare = root.command("compare", "models:compare", "tabulate runs, with mean and spread over seeds")
    compare.add_argument("runs", nargs="+", metavar="RUN")
    root.command("loss", "loss:loss", "read a log's losses, and rate their health").add_argument(
        "file", type=Path
    )


def _tracks(root: Parser) -> None:
    root.command("tracks", "tracks:tracks", "show the board: gates, live runs, champions and GPU owners")
    evaluate = root.command(
        "eval", "tracks:evaluate", "measure a model, its base and the champion on the sealed rows"
    )
    evaluate.add_argument("model", metavar="RUN", help="a run or a model; for a baseline, a recipe")
    evaluate.add_argument("--pod", help="a pod or a tag (default: where it was trained, or any that fits)")
    evaluate.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a key of the recipe"
    )
    evaluate.add_allow()
    promote = root.command("promote", "tracks:promote", "make a model that has won its track's champion")
    promote.add_argument("model", metavar="RUN", help="a run or a model")
    promote.add_detach()
    rollback = root.command("rollback", "tracks:rollback", "undo a track's last promotion")
    rollback.add_argument("track")
    rollback.add_argument("--by", type=person, metavar="NAME", help="who decides (default: the login name)")
    rollback.add_argument("--note", default="", help="a reason, for the record")


def _gates(root: Parser) -> None:
    root.command("gates", "gates:list_gates", "list the gates that wait")
    approve = root.command("approve", "gates:approve", "approve a gate's plan, and follow the run")
    reject = root.command("reject", "gates:reject", "reject a gate's plan")
    for parser in (approve, reject):
        parser.add_argument("gate", help="the gate's id, or its run's")
        parser.add_argument("--by", type=person, metavar="NAME", required=True, help="who decides")
        parser.add_argument("--note", default="", help="a reason, for the record")
    approve.add_argument("--choice", help="one of the gate's choices (default: the first)")
    approve.add_detach()


def _runs(root: Parser) -> None:
    runs = root.command("runs", "runs:list_runs", "list the latest runs")
    runs.add_argument("--limit", type=int, default=20, help="how many (default: %(default)s)")
    root.command("show", "runs:show", "show a run: its plan, decision and result").add_argument("run")
    logs = root.command("logs", "logs:logs", "print the end of a run's log from the pod")
    logs.add_argument("run")
    logs.add_argument("-f", "--follow", action="store_true", help="go on printing until the run ends")
    note = root.command("note", "runs:note", "append a caveat to a run")
    note.add_argument("run")
    note.add_argument("text")
    note.add_argument("--by", type=person, metavar="NAME", help="who writes it (default: the login name)")
    root.command("attach", "runs:attach", "follow a run, and pick it up if its flow died").add_argument("run")
    cancel = root.command("cancel", "runs:cancel", "stop a run and its work on the pods")
    cancel.add_argument("run")
    cancel.add_allow()
