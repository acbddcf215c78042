"""The tasks that check and export data."""

from podgate.data import exporting, tables, versions
from podgate.data.checking import Report
from podgate.data.settings import DataGates
from podgate.data.sources import Sources
from podgate.errors import Blocked
from podgate.recipes.recipe import Data
from podgate.report.document import Section
from podgate.tasks.active import ActiveRun
from podgate.tasks.step import step
from podgate.training import inputs, tokens


@step("check the rows")
def check_rows(run: ActiveRun, data: Data, rules: DataGates, freeze: bool) -> Report:
    run.report("checking the rows")
    report = inputs.check_data(run.lab, data, rules, run.lab.fleet.config, freeze)
    run.result.update(report.as_json())
    run.sections += tables.check_sections(report.as_json())
    run.findings += report.findings
    return report


@step("check the tokens")
def check_tokens(run: ActiveRun, report: Report, model: str, pod: str | None, max_length: int) -> None:
    run.report("checking the tokens")
    found, findings = tokens.check_tokens(
        run.lab, pod, report, model, max_length, run.report_unless_cancelled
    )
    run.result.update(found)
    run.sections += tokens.sample_section(found.get("sample"))
    run.findings += findings


@step("export {name}")
def export_version(
    run: ActiveRun, name: str, sources: Sources, rules: DataGates, eval_share: float
) -> versions.Version:
    run.report("reading, splitting and checking")
    fleet = run.lab.fleet
    made = exporting.export(fleet.root, run.lab.ledger, name, sources, rules, eval_share, fleet.policy.allow)
    run.result.update(made.account)
    run.sections.append(tables.account_section(made.account))
    if made.version is None:
        raise Blocked.by(made.findings)
    run.findings += made.findings
    run.result.update(dataset=str(made.version), version=made.version.id, dir=str(made.version.folder))
    run.sections += [
        *tables.check_sections(made.account),
        Section(lines=[f"Exported {made.version} to {made.version.folder}"]),
    ]
    return made.version


@step("write the job manifest")
def write_job_manifest(run: ActiveRun, version: versions.Version, base_model: str) -> None:
    run.result["job_manifest"] = path = str(
        versions.write_job_manifest(run.lab.fleet.root, version, base_model)
    )
    run.sections.append(Section(lines=[f"Job manifest: {path}"]))
