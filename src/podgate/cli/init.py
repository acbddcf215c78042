"""The command that makes a workspace, or adds a recipe to one."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from podgate.agent.findings import Finding
from podgate.cli.app import WORKSPACE, app
from podgate.errors import UsageError
from podgate.report.outcome import Outcome


@app.command(group=WORKSPACE)
def init(
    folder: Path = Path(),
    /,
    *,
    data: Path | None = None,
    column: list[str] | None = None,
    template: str | None = None,
    model: str | None = None,
    source: Annotated[Path | None, Parameter(name="--from")] = None,
) -> Outcome:
    """Write a small workspace that trains as it is, or add a recipe to one.

    Args:
        folder: where
        data: write the recipe for this file. Its rows decide the method
        column: with --data, map a column: KEY=COLUMN, as in prompt=question
        template: take this shipped recipe, such as toolcaller-dpo (default: assistant)
        model: the base model: a Hub name or a folder
        source: convert this recipe of Axolotl or LLaMA-Factory
    """
    from podgate.practice import starter
    from podgate.workspace.folder import CONFIG

    if sum(one is not None for one in (data, template, source)) > 1:
        raise UsageError("call.invalid", "--data, --template and --from each choose the recipe", "Give one.")
    if column and not data:
        raise UsageError("call.invalid", "--column goes with --data", "Name the file: --data FILE.")
    root, outcome = folder.absolute(), Outcome()
    if data:
        from podgate.practice.first_recipe import fit

        fitted = fit(data, root, column or [])
        files = {f"recipes/{fitted.name}.yaml": fitted.text}
        outcome = Outcome(findings=fitted.findings, closing=[fitted.told])
    elif source:
        files, outcome = _converted(source, root)
    else:
        files = starter.template_files((template or starter.USUAL).strip().lower().removesuffix(".yaml"))
    recipe = next(iter(files))
    if model:
        files[recipe] = _with_model(files[recipe], model)
    if not ((data or source or template) and (root / CONFIG).exists()):
        files = starter.configuration_files() | files
    starter.write_workspace(root, files)
    outcome.data |= {"folder": str(root), "files": list(files), "recipe": recipe}
    outcome.closing += [f"Wrote in {root}:", *(f"  {name}" for name in files), "Next:"]
    outcome.closing += [f"  cd {shlex.quote(str(folder))}"] * (not root.samefile("."))
    outcome.closing += ['  podgate pods add pod1 "ssh USER@HOST -p PORT"   # or train here'] * (
        CONFIG in files
    )
    outcome.closing += [f"  podgate train {recipe}"]
    return outcome


def _with_model(recipe: str, model: str) -> str:
    from ruamel.yaml import YAML

    from podgate.workspace.documents import dump_yaml

    written = YAML().load(recipe)
    written["base_model"] = os.path.abspath(model) if os.path.isdir(model) else model
    return dump_yaml(written)


def _converted(source: Path, root: Path) -> tuple[dict[str, str], Outcome]:
    from podgate.recipes.other_trainers import convert, shown
    from podgate.workspace.documents import dump_yaml

    converted = convert(source, root / "recipes")
    left = [f"{key}: {shown(value)}" for key, value in converted.left.items()]
    text = f"# Converted from {source.name}, a recipe of {converted.trainer}.\n{dump_yaml(converted.recipe)}"
    text += "".join(f"# Not carried over: {line}\n" for line in left)
    fix = "The run goes ahead without them. docs/recipes.md has podgate's keys."
    message = f"Not carried over from {source.name}: {'; '.join(left)}"
    return {f"recipes/{converted.recipe['name']}.yaml": text}, Outcome(
        {"not_carried": list(converted.left)},
        findings=[Finding("recipe.ignored", "warning", message, fix)] if left else [],
    )
