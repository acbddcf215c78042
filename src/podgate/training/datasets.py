"""Export a dataset, and list and show the ones that were exported."""

import dataclasses
import uuid
from collections.abc import Mapping

from podgate.data import exporting, tables, versions
from podgate.data.selecting import Selection
from podgate.data.settings import DataChecks
from podgate.data.sides import SIDES
from podgate.data.sources import Sources
from podgate.data.summaries import rows_by_side
from podgate.errors import PodgateError
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Fleet
from podgate.ledger.ledger import Ledger
from podgate.ledger.runs import Run, Status
from podgate.report.document import Section, ago, count, facts
from podgate.report.outcome import Outcome


def export(
    lab: Lab, name: str, sources: Sources, rules: DataChecks, selection: Selection, job_model: str
) -> Outcome:
    """With `job_model`, a job manifest is written too."""
    lab.report("reading, splitting and checking")
    made = exporting.export(
        lab.fleet.root, lab.ledger, name, sources, rules, selection, lab.fleet.policy.allow
    )
    outcome, version = (
        Outcome({**made.account}, [tables.account_section(made.account)], made.findings),
        made.version,
    )
    if version is None:
        return outcome + Outcome(verdict="blocked")
    outcome.data.update(dataset=str(version), version=version.id, dir=str(version.folder))
    outcome.sections += [
        *tables.check_sections(made.account),
        Section(lines=[f"Exported {version} to {version.folder}"]),
    ]
    if made.inherited:
        outcome.sections[-1].lines += [
            f"The last version had {count(made.inherited, 'row')} of these, and each keeps its split.",
            "The shares and the seed place only new rows. To split afresh, export under a new name.",
        ]
    if job_model:
        outcome.data["job_manifest"] = str(versions.write_job_manifest(lab.fleet.root, version, job_model))
        outcome += Outcome.saying(f"Job manifest: {outcome.data['job_manifest']}")
    return outcome


def on_the_record(lab: Lab, name: str, outcome: Outcome) -> Run:
    """An export that a command made by itself, as a run that has ended. No flow run stands behind it."""
    runs, is_done = lab.ledger.runs, outcome.verdict == "done"
    result = {
        "allowed": lab.fleet.policy.allow,
        "url": None,
        **outcome.data,
        "report": list(map(dataclasses.asdict, outcome.sections)),
        **({} if is_done else {"bad_call": outcome.verdict == "invalid"}),
    }
    status: Status = "done" if is_done else "failed" if outcome.verdict in ("failed", "lost") else "blocked"
    run = runs.begin("export", name, str(uuid.uuid4()))
    runs.update(run.id, status, outcome.findings, result)
    return runs.get(run.id)


def listed(fleet: Fleet, ledger: Ledger) -> Outcome:
    found, rows = [], []
    for entry in ledger.datasets.all():
        version = versions.Version(
            entry.name, entry.version, versions.folder_of(fleet.root, entry.name) / entry.version
        )
        try:
            meta: Mapping[str, object] = version.meta()
        except PodgateError:
            meta = {"method": "damaged"}
        told: dict[str, object] = {
            "method": meta["method"],
            **{side: meta.get(f"{side}_count") for side in SIDES},
        }
        found.append({"dataset": str(version), **entry.model_dump(exclude={"inventory"}), **told})
        rows.append([str(version), *map(str, told.values()), ago(entry.exported_at)])
    columns = ["Dataset", "For", "Train", "Dev", "Eval", "Exported"]
    return Outcome({"datasets": found}, [Section("", [] if rows else ["No datasets yet."], columns, rows)])


def verified(fleet: Fleet, ledger: Ledger, name: str) -> versions.Version:
    version = versions.find_version(fleet.root, ledger, name)
    version.verify()
    return version


def shown(version: versions.Version) -> Outcome:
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
