"""The model card of a promoted model."""

import datetime

from podgate.evaluation.promotion import Context, Inputs
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.gates import Operation
from podgate.report import markdown
from podgate.report.document import Section, facts
from podgate.workspace.documents import dump_yaml


def model_card(chain: list[Checkpoint], operation: Operation) -> str:
    """`chain` is the model and its ancestors. A card may be public, so it has no sealed row and no path."""
    model, decision, compared = (
        chain[0],
        operation.decision,
        Context.model_validate(operation.plan.context).comparison,
    )
    pin, gain, rules = (
        chain[-1].manifest["base_model"],
        compared["gain"],
        Inputs.model_validate(operation.plan.inputs).rules,
    )
    header = {"library_name": "peft" if model.kind == "adapter" else "transformers"}
    header.update({"base_model": pin["name"]} if pin["revision"] else {})
    day = datetime.datetime.fromtimestamp(decision.decided_at, datetime.UTC).date()
    told = {
        "Track": model.track,
        "Base model": f"{pin['name']} at {pin['revision']}" if pin["revision"] else _last(pin["name"]),
        "Gain": f"{gain['mean']:+.3f} in {compared['metric']} over {compared['incumbent'] or 'the base model'}, "
        f"with a 95% lower bound of {gain['lower_bound']:+.3f} against a margin of {rules.margin:g}",
        "Approved by": f"{decision.by}, on {day}",
    }
    stages = [
        [one.run_id, one.manifest["recipe"]["method"].upper(), _data(one), one.manifest["approval"]["by"]]
        for one in reversed(chain)
    ]
    models = compared["models"]
    results = [
        [metric, *(f"{m['metrics'][metric]:.3f}" if metric in m["metrics"] else "-" for m in models.values())]
        for metric in models["candidate"]["metrics"]
    ]
    measured = f"Greedy answers to {compared['rows']:,} sealed rows in {compared['groups']:,} groups."
    sections = [
        facts(model.id, told),
        Section(heading="Training", columns=["Run", "Method", "Data", "Approved by"], rows=stages),
        Section(
            heading="Results", lines=[measured], columns=["Metric", *map(str.title, models)], rows=results
        ),
    ]
    return f"---\n{dump_yaml(header)}---\n\n{markdown.render(sections)}\n"


def _data(model: Checkpoint) -> str:
    train = model.manifest["data"].get("train")
    return f"{model.dataset or 'sha256 ' + train['sha256'][:12]}, {train['rows']:,} rows" if train else "none"


def _last(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
