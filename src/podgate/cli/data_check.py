"""`data check`."""

import functools
import os
import sys
from argparse import Namespace
from pathlib import Path

from podgate.agent.findings import faults
from podgate.cli.output import Outcome
from podgate.data import captures, checking, hub_sets, reviewing, tables
from podgate.data.settings import DataGates
from podgate.recipes.recipe import Data
from podgate.report.document import facts
from podgate.training import inputs
from podgate.workspace.documents import validate


def check(arguments: Namespace) -> Outcome:
    """Files on this machine need neither podgate.yaml nor Prefect."""
    source = Path(arguments.data)
    if _holds_captures(source, bool(arguments.tools)):
        counts, findings = reviewing.check_captures(source, arguments.tools)
        told = {key.capitalize(): tables.counted(counts[key]) for key in ("review", "split", "decision")}
        section = facts(
            f"{counts['valid']:,} of {counts['total']:,} captures are valid",
            {**told, "Inventory": counts["tool_schema_hash"]},
        )
        return _verdict(Outcome({"captures": counts}, [section], findings))
    given = {"benchmarks": arguments.benchmark, "tool_schema_path": arguments.tools and str(arguments.tools)}
    given |= {key: getattr(arguments, key) for key in ("near", "similarity", "min_train", "min_eval")}
    rules = validate(DataGates, given, Path("the flags"))
    data = Data.named(
        arguments.data,
        arguments.eval,
        Path.cwd(),
        arguments.column,
        config=arguments.subset,
        split=arguments.split,
    )
    places = [arguments.data, *filter(None, [arguments.eval]), *arguments.benchmark]
    if (
        arguments.model
        or data.dataset
        or any(inputs.is_on_a_pod(place, Path.cwd() / "here") for place in places)
    ):
        return _verdict(_check_in_workspace(arguments, data, rules))
    rules = rules.model_copy(update={"benchmarks": inputs.benchmark_files(rules, Path.cwd() / "here")})
    return _verdict(
        _of_report(
            checking.check(inputs.origins_of(data, rules, Path.cwd() / "here"), rules, arguments.allow)
        )
    )


def _holds_captures(source: Path, has_tools: bool) -> bool:
    """A folder with no rows at all is taken for one too, and is then told what a capture is."""
    if not source.is_dir():
        return captures.is_capture_file(source)
    found = [file for file in source.rglob("*") if hub_sets.is_data_file(file.name)]
    return (
        has_tools
        or not found
        or any(captures.is_capture_file(file) for file in found if file.suffix == ".json")
    )


def _check_in_workspace(arguments: Namespace, data: Data, rules: DataGates) -> Outcome:
    from podgate.cli.context import lab_of
    from podgate.training import tokens

    with lab_of(arguments) as lab:
        report = inputs.check_data(lab, data, rules, Path.cwd() / "here", freeze=bool(arguments.model))
        outcome = _of_report(report)
        if arguments.model:
            tell = functools.cache(functools.partial(print, file=sys.stderr))  # Each line once.
            model = os.path.abspath(arguments.model) if os.path.isdir(arguments.model) else arguments.model
            found, findings = tokens.check_tokens(
                lab, arguments.pod, report, model, arguments.max_length, lambda told: tell(told.doing)
            )
            outcome.data.update(found)
            outcome.sections += tokens.sample_section(found.get("sample"))
            outcome.findings += findings
    return outcome


def _of_report(report: checking.Report) -> Outcome:
    data = report.as_json()
    return Outcome({**data}, tables.check_sections(data), report.findings)


def _verdict(outcome: Outcome) -> Outcome:
    outcome.exit_status = 1 if faults(outcome.findings) else 0
    outcome.closing = ["The data does not pass." if outcome.exit_status else "The data passes."]
    return outcome
