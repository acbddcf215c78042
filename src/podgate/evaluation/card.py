"""A model card. It may be public, so it has no row, host or path."""

from collections.abc import Mapping

from podgate.evaluation.comparison import overall
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.manifest import Export
from podgate.report import markdown
from podgate.report.document import Section, facts
from podgate.report.outcome import Printed
from podgate.workspace.documents import dump_yaml


def model_card(
    chain: list[Checkpoint],
    compared: Printed | None,
    told: Mapping[str, str | None],
    header: Mapping[str, str],
) -> str:
    """`chain` is the model and its ancestors, and `compared` its evaluation as `eval` prints it."""
    model, pin = chain[0], chain[-1].manifest["base_model"]
    library = {"adapter": "peft", "model": "transformers", "files": "gguf"}[model.kind]
    header = {
        "library_name": library,
        **({"base_model": pin["name"]} if pin and pin["revision"] else {}),
        **header,
    }
    base = pin and (f"{pin['name']} at {pin['revision']}" if pin["revision"] else _last(pin["name"]))
    stages = [
        [one.run_id, one.manifest["recipe"]["method"].upper(), _data(one)]
        for one in reversed(chain)
        if not one.is_export
    ]
    export = export_in_words(model.manifest["export"]) if model.is_export else None
    sections = [
        facts(model.id, {"Track": model.track, "Base model": base, "Export": export, **told}),
        Section(heading="Training", columns=["Run", "Method", "Data"], rows=stages),
        _results(compared, model),
    ]
    return f"---\n{dump_yaml(header)}---\n\n{markdown.render(sections)}\n"


def export_in_words(export: Export) -> str:
    proof, kind = export["proof"], " ".join(filter(None, [export["to"], export["quant"]]))
    if proof["verdict"] != "pass":
        return f"{kind}, NOT PROVEN"
    return f"{kind}, the same answer to {proof['same']} of {proof['prompts']} prompts in {proof['runtime']}"


def _results(compared: Printed | None, model: Checkpoint) -> Section:
    if compared is None:
        return Section("Results", ["It has not been measured on a sealed set."])
    table, gain = overall(compared["models"], compared["groups"]), compared["gain"]
    table.lines = [f"Greedy answers to {compared['rows']:,} sealed rows in {compared['groups']:,} groups."]
    table.lines += [f"The candidate is {model.parent}, before its export."] * model.is_export
    if gain and gain["lower_bound"] is not None:
        table.lines.append(
            f"It gains {gain['mean']:+.3f} in {compared['metric']} over {compared['incumbent'] or 'the base model'}, "
            f"with a 95% lower bound of {gain['lower_bound']:+.3f}."
        )
    return table


def _data(model: Checkpoint) -> str:
    if not (train := model.manifest["data"].get("train")):
        return "none"
    kept = f"{model.manifest['kept']:,} of " if "kept" in model.manifest else ""
    return f"{model.dataset or 'sha256 ' + train['sha256'][:12]}, {kept}{train['rows']:,} rows"


def _last(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
