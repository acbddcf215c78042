"""`models`, `lineage` and `compare`."""

from argparse import Namespace

from podgate.agent.findings import faults
from podgate.cli.context import fleet_of, lab_of, ledger_of
from podgate.cli.output import Outcome
from podgate.errors import UsageError
from podgate.ledger.checkpoints import Checkpoint
from podgate.report.document import Section


def models(arguments: Namespace) -> Outcome:
    checkpoints = ledger_of(fleet_of(arguments)).checkpoints.all()
    rows = [
        [c.id, c.status, c.dataset or "", c.parent or "", ", ".join(p.name for p in c.places if not p.gone)]
        for c in checkpoints
    ]
    table = Section(columns=["Model", "Status", "Dataset", "Parent", "Places"], rows=rows)
    return Outcome(
        {"models": list(map(_as_json, checkpoints))}, [table if rows else Section(lines=["No models yet."])]
    )


def lineage(arguments: Namespace) -> Outcome:
    from podgate.evaluation.lineage import trace

    with lab_of(arguments) as lab:
        found = trace(lab, lab.ledger.checkpoints.get(arguments.model))
    return Outcome(
        {"lineage": found.links, "missing": found.missing},
        found.sections,
        found.findings,
        exit_status=1 if faults(found.findings) else 0,
    )


def compare(arguments: Namespace) -> Outcome:
    from podgate.training import comparing, results
    from podgate.training.approved import Training

    ledger, found = ledger_of(fleet_of(arguments)), []
    for name in dict.fromkeys(arguments.runs):
        run = ledger.runs.get(name)
        operation = ledger.gates.operation(run.id) if run.kind == "train" else None
        if operation is None:
            raise UsageError(
                "call.invalid", f"{run.id} has trained nothing", "Name runs that were approved to train."
            )
        found += results.comparable(Training(ledger, operation))
    comparison = comparing.compare(found)
    return Outcome(comparison.data, comparison.sections, comparison.findings)


def _as_json(checkpoint: Checkpoint) -> dict[str, object]:
    return {
        **checkpoint.model_dump(exclude={"manifest"}),
        "run": checkpoint.run_id,
        "status": checkpoint.status,
    }
