"""`data export`, `list`, `show` and `upload`."""

import os
import re
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import humanize

from podgate.cli.context import allowed, fleet_of, ledger_of
from podgate.cli.gated import run_flow
from podgate.cli.output import Outcome
from podgate.data import tables, versions
from podgate.data.sides import SIDES
from podgate.data.summaries import rows_by_side
from podgate.errors import PodgateError, UsageError
from podgate.report.document import Section, facts
from podgate.workspace.config import NAME
from podgate.workspace.text import unreadable


def export(arguments: Namespace) -> Outcome:
    fleet = fleet_of(arguments)
    if not re.fullmatch(NAME, arguments.name):
        raise UsageError(
            "call.invalid",
            f"`{arguments.name}` is no name",
            "Use letters, digits, dots, hyphens and underscores.",
        )
    if not (0 <= arguments.eval_share <= 0.5 and 0.3 <= arguments.similarity <= 1):
        raise UsageError(
            "call.invalid", "A number is out of range", "--eval-share is 0 to 0.5, and --similarity 0.3 to 1."
        )

    def whole(path: Path | str) -> str:
        if not os.path.exists(path):
            raise unreadable(Path(path), "file or folder", FileNotFoundError())
        return os.path.abspath(path)

    return run_flow(
        fleet,
        arguments,
        "export",
        sources=list(map(whole, arguments.sources)),
        tools=arguments.tools and whole(arguments.tools),
        system_template=arguments.system_template and whole(arguments.system_template),
        benchmarks=list(map(whole, arguments.benchmark)),
        job_base_model=arguments.base_model if arguments.job_manifest else None,
        allow=allowed(arguments),
        columns=arguments.column,
        **{
            key: getattr(arguments, key)
            for key in ("method", "name", "attested", "redact", "eval_share", "similarity")
        },
    )


def list_datasets(arguments: Namespace) -> Outcome:
    fleet, listed, rows = fleet_of(arguments), [], []
    for entry in ledger_of(fleet).datasets.all():
        version = versions.Version(
            entry.name, entry.version, versions.folder_of(fleet.root, entry.name) / entry.version
        )
        try:
            meta: dict[str, Any] = {**version.meta()}
        except PodgateError:
            meta = {"method": "damaged"}
        counts: dict[str, int | None] = {side: meta.get(f"{side}_count") for side in SIDES}
        listed.append(
            {
                "dataset": str(version),
                **entry.model_dump(exclude={"inventory"}),
                "method": meta["method"],
                **counts,
            }
        )
        rows.append(
            [
                str(version),
                meta["method"],
                *map(str, counts.values()),
                humanize.naturaltime(time.time() - entry.exported_at),
            ]
        )
    table = Section(columns=["Dataset", "For", "Train", "Dev", "Eval", "Exported"], rows=rows)
    return Outcome({"datasets": listed}, [table if rows else Section(lines=["No datasets yet."])])


def show(arguments: Namespace) -> Outcome:
    fleet = fleet_of(arguments)
    version = versions.find_version(fleet.root, ledger_of(fleet), arguments.dataset)
    version.verify()
    meta = version.meta()
    told = {
        "For": meta["method"],
        "Splits": tables.counted(rows_by_side(meta)),
        "Folder": version.folder,
        "Inventory": meta["tool_schema_hash"],
        "Warnings": ", ".join(meta["validator"]["warnings"]) or None,
    }
    data = {"dataset": str(version), "dir": str(version.folder), **meta}
    closing = [f"Its files match their hashes. In a recipe: data: {{dataset: {version}}}"]
    return Outcome(data, [facts(str(version), told), tables.account_section(meta)], closing=closing)


def upload(arguments: Namespace) -> Outcome:
    fleet = fleet_of(arguments)
    fleet.archive(arguments.to)
    version = versions.find_version(fleet.root, ledger_of(fleet), arguments.dataset)
    version.verify()
    here = next((pod for pod in fleet.pods.values() if pod.address is None), None)
    if here is None:
        raise UsageError(
            "pod.unknown",
            "Datasets are on this machine, which is no pod",
            "Add `here: {local: true}` under `pods:`.",
        )
    place = f"datasets/{version.name}/{version.id}"
    return run_flow(
        fleet, arguments, "upload", source=f"{here.name}:{version.folder}", to=arguments.to, as_path=place
    )
