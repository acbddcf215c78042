"""Write a recipe for a file of the user's: the usual template, fitted to the rows."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ruamel.yaml import YAML

from podgate.agent.findings import Finding, faults
from podgate.data import checking, shapes
from podgate.data.origins import Origin
from podgate.data.records import BadRow, NotARow
from podgate.data.scanning import Scan
from podgate.data.settings import DataChecks
from podgate.errors import Blocked
from podgate.evaluation.verdict import FEWEST_GROUPS
from podgate.practice.starter import USUAL, templates
from podgate.recipes.recipe import Data
from podgate.report.document import count
from podgate.training.inputs import origins_of
from podgate.workspace.documents import dump_yaml

# The method for each kind of row, and what its promotion goes by.
FOR_KIND = {
    "chat": ("sft", "loss"),
    "preference": ("dpo", "preference_accuracy"),
    "reward": ("kto", "loss"),
    "text": ("pretrain", None),
}
# Each sealed row is answered by two or three models, and a verdict needs enough of them.
FEWEST_SEALED, MOST_SEALED = 2 * FEWEST_GROUPS, 300


@dataclass(frozen=True)
class Fitted:
    name: str
    text: str
    told: str
    findings: list[Finding]


def fit(file: Path, root: Path, columns: Sequence[str]) -> Fitted:
    data = Data.named(str(file.absolute()), None, root, columns)
    (origin,) = origins_of(data, DataChecks(), Path.cwd() / "here").values()
    scan, kind, findings = _scanned(origin)
    method, metric = FOR_KIND[kind]
    if kind == "reward" and not set(_rewards(origin)) <= {0, 1}:
        method = "ppo"
    name = (
        re.sub(r"[^A-Za-z0-9_]+", "-", file.resolve().name.partition(".")[0]).strip("-").lower()[:40] or USUAL
    )
    recipe = YAML().load(templates()[USUAL].read_text().partition("\n")[2])
    recipe.update(name=name, method=method)
    is_near = file.absolute().is_relative_to(root.parent)
    recipe["data"]["train"] = os.path.relpath(data.train or "", root / "recipes") if is_near else data.train
    if data.columns:
        recipe["data"].insert(1, "columns", data.columns)
    sealed = min(max(scan.rows / 10, FEWEST_SEALED), MOST_SEALED, scan.rows / 2)
    recipe["data"]["eval"] = float(f"{sealed / scan.rows:.2g}")
    if metric and sealed >= FEWEST_GROUPS:
        recipe["promotion"]["metric"] = metric
    else:
        del recipe["data"]["eval"], recipe["promotion"]
        why = (
            f"a verdict needs {FEWEST_GROUPS} sealed rows"
            if metric
            else "plain text has no answers to measure"
        )
        fix = "It can still be trained and exported."
        findings.append(Finding("promotion.no_rule", "warning", f"The model cannot be promoted: {why}", fix))
    if method != "sft":  # These learn from a difference between answers, and drift at SFT's rate.
        recipe["train"]["learning_rate"] = 2e-4 if method == "pretrain" else 2e-5
    told = f"{file.name} has {count(scan.rows, 'row')} ({'+'.join(scan.shapes)}), so the method is {method}."
    return Fitted(name, dump_yaml(recipe), told, findings)


def _scanned(origin: Origin) -> tuple[Scan, str, list[Finding]]:
    """Only what leaves no method to choose is refused here. What `train` will refuse is told, before a pod bills."""
    report = checking.check({"train": origin}, DataChecks())
    scan = report.splits["train"].scan
    if not scan.rows or any(finding.code in checking.NEVER_ALLOWED for finding in report.findings):
        raise Blocked.by(report.findings)
    ((kind, _),) = scan.kinds.most_common(1)
    if kind not in FOR_KIND:
        fix = "Name the answers' column, as in --column completion=answer. Or see docs/rewards.md."
        raise Blocked("data.wrong_kind", f"{origin.name} has prompts and no answers", fix)
    later = [
        replace(fault, severity="warning", message=f"`podgate train` will refuse this file. {fault.message}")
        for fault in faults(report.findings)
    ]
    return scan, kind, later


def _rewards(origin: Origin) -> Iterator[float | None]:
    for _, raw in origin.rows():
        with contextlib.suppress(BadRow, NotARow):
            yield shapes.parse(raw, columns=origin.columns).reward
