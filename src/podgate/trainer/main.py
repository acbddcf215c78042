"""The trainer's command line. Each command checks its environment before it imports the training stack."""

from __future__ import annotations

import argparse
import atexit
import gc
import json
import os
import platform
import signal
import sys
import time
import traceback
from pathlib import Path

from podgate.agent import exports, run_folder
from podgate.agent.files import holds, read_json, write_json
from podgate.agent.messages import EvaluationRequest, Manifest, Node, ProbeReport, ProbeRequest
from podgate.trainer import devices, libraries
from podgate.trainer.attempt import Attempt, read_document
from podgate.trainer.distributed import launcher, ranks
from podgate.trainer.problems import Problem, as_problem
from podgate.trainer.progress import Progress
from podgate.trainer.talking import talk

RUNS = ("train", "rehearse")


def main() -> None:
    arguments = _parser().parse_args()
    # The libraries read these when they are first imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(200_000)  # At the usual 700, a fifth of the imports' time goes to looking for garbage.
    atexit.register(gc.freeze)
    try:
        if arguments.command in RUNS:
            _run(arguments.run_dir.absolute(), arguments.node, rehearsal=arguments.command == "rehearse")
        elif arguments.command == "evaluate":
            _evaluate(arguments.folder.absolute())
        elif arguments.command == "export":
            _export(arguments.folder.absolute())
        elif arguments.command == "talk":
            talk(arguments.folder.absolute())
        else:
            write_json(os.path.abspath(arguments.result), _probe(read_json(arguments.request)))
    except KeyboardInterrupt:
        sys.exit("Cancelled.")
    except Exception as error:
        if not isinstance(error, Problem):
            traceback.print_exc()
        sys.exit(str(as_problem(error)))


def _run(run_dir: Path, node: Node | None, *, rehearsal: bool) -> None:
    """Leaves a final status in progress.json however it ends, and a summary only on success."""
    started, summary_file = time.monotonic(), run_dir / run_folder.SUMMARY
    summary_file.unlink(missing_ok=True)
    manifest: Manifest = read_document(run_dir / run_folder.MANIFEST)
    if launcher.is_needed(manifest):
        launcher.launch(run_dir, manifest, node)
        return
    progress = Progress(run_dir, manifest["track"])
    with progress.to_the_end(), launcher.noting_failure(run_dir):
        attempt = Attempt(run_dir, manifest, read_document(run_dir / run_folder.LAUNCH))
        attempt.require_same_environment()
        devices.claim(manifest["device"])
        progress.enter(status="loading_model")

        from podgate.trainer.train import rehearse, train

        summary = rehearse(attempt, progress) if rehearsal else train(attempt, progress)
        if summary and ranks.rank() == 0:
            summary.update({"minutes": (time.monotonic() - started) / 60, "finished": run_folder.now()})
            write_json(str(summary_file), summary)


def _evaluate(folder: Path) -> None:
    request: EvaluationRequest = read_document(folder / run_folder.EXAM)
    progress = Progress(folder, request["track"])
    with progress.to_the_end():
        for problem in libraries.unfit(libraries.installed()):
            raise problem
        if not holds(request["data"], request["sha256"]):
            raise Problem("data.changed", f"{request['data']} is not the sealed set.", "Run it again.")
        devices.claim(request["device"])

        from podgate.trainer.scoring.measuring import measure

        write_json(str(folder / run_folder.MEASURED), measure(request, progress))


def _export(folder: Path) -> None:
    request: exports.Request = read_document(folder / exports.REQUEST)
    progress = Progress(folder, request["track"])
    with progress.to_the_end():
        for problem in libraries.unfit(libraries.installed()):
            raise problem
        devices.claim(request["device"])

        from podgate.trainer.exports.job import export

        export(folder, request, progress)


def _probe(request: ProbeRequest) -> ProbeReport:
    versions = libraries.installed()
    report = ProbeReport(
        python={"executable": sys.executable, "prefix": sys.prefix, "version": platform.python_version()},
        libraries=versions,
        problems=[problem.as_json() for problem in libraries.unfit(versions)],
        warnings=[],
        optimizers=[],
        cuda=None,
        model=None,
        reward_model=None,
        tokens=None,
        sample=None,
        chat=None,
        adapted=None,
    )
    if report["problems"]:
        return report
    if recipe := request.get("recipe"):
        report["problems"] += [problem.as_json() for problem in libraries.missing_for(recipe)]
    try:
        libraries.require_importable()
        report["optimizers"], report["cuda"] = libraries.optimizers(), devices.cuda()

        from podgate.trainer.probe import probe

        probe(request, report)
    except Problem as problem:
        report["problems"].append(problem.as_json())
    return report


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="podgate.trainer")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in RUNS:
        command = commands.add_parser(name)
        command.add_argument("run_dir", type=Path)
        command.add_argument("--node", type=json.loads)
    commands.add_parser("evaluate").add_argument("folder", type=Path)
    commands.add_parser("export").add_argument("folder", type=Path)
    commands.add_parser("talk").add_argument("folder", type=Path)
    command = commands.add_parser("probe")
    command.add_argument("request")
    command.add_argument("result")
    return parser


if __name__ == "__main__":
    main()
