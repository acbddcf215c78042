"""`init`, `up` and `down`."""

import io
from argparse import Namespace
from pathlib import Path

from ruamel.yaml import YAML

from podgate.agent.findings import Finding
from podgate.cli.connect import EXTERNAL, connect, how_to_sign_in
from podgate.cli.context import fleet_of
from podgate.cli.output import Outcome
from podgate.practice.pods import stop_practice_pods
from podgate.practice.starter import RECIPE, configuration_files, starter_files, write_workspace
from podgate.recipes.other_trainers import convert, shown
from podgate.server.embedded import POOL, EmbeddedServer
from podgate.workspace.folder import CONFIG, find_config


def init(arguments: Namespace) -> Outcome:
    if arguments.source:
        return _converted(arguments.source, arguments.folder.absolute())
    root, files = arguments.folder.absolute(), starter_files()
    write_workspace(root, files)
    closing = [f"Wrote a workspace in {root}:", *(f"  {name}" for name in files)]
    closing += [
        "The data is generated. From that folder, try:",
        "  podgate health",
        f"  podgate train {RECIPE}",
    ]
    return Outcome({"folder": str(root), "files": list(files), "recipe": RECIPE}, closing=closing)


def _converted(source: Path, root: Path) -> Outcome:
    converted = convert(source, root / "recipes")
    left = [f"{key}: {shown(value)}" for key, value in converted.left.items()]
    text = io.StringIO()
    text.write(f"# Converted from {source.name}, a recipe of {converted.trainer}.\n")
    YAML().dump(converted.recipe, text)
    text.writelines(f"# Not carried over: {line}\n" for line in left)
    recipe = f"recipes/{converted.recipe['name']}.yaml"
    files = ({} if (root / CONFIG).exists() else configuration_files()) | {recipe: text.getvalue()}
    write_workspace(root, files)
    fix = "The run goes ahead without them. docs/recipes.md has podgate's keys."
    message = f"Not carried over from {source.name}: {'; '.join(left)}"
    closing = [f"Wrote in {root}:", *(f"  {name}" for name in files)]
    closing += ["From that folder, try:", f"  podgate train {recipe} --dry-run"]
    return Outcome(
        {"folder": str(root), "files": list(files), "recipe": recipe, "not_carried": list(converted.left)},
        findings=[Finding("recipe.ignored", "warning", message, fix)] if left else [],
        closing=closing,
    )


def up(arguments: Namespace) -> Outcome:
    fleet = fleet_of(arguments)
    driver = connect(fleet, redeploy=True)
    outcome = Outcome(
        {"ui": driver.ui, "api": driver.api, "embedded": not EXTERNAL},
        closing=how_to_sign_in(fleet.root, driver.ui),
    )
    if EXTERNAL:
        outcome.closing.append(f"Runs from the UI need a worker: prefect worker start --pool {POOL}")
    else:
        outcome.data["password_file"] = str(EmbeddedServer(fleet.root).password_file)
    return outcome


def down(arguments: Namespace) -> Outcome:
    """The configuration is not read, so that a broken one cannot keep the server up."""
    root = find_config(arguments.config).parent
    embedded = EmbeddedServer(root)
    with embedded.lock:
        stopped = embedded.stop()
    stop_practice_pods(root)
    line = "Stopped the server and the worker. Gates and work on the pods are kept."
    return Outcome(
        {"stopped": stopped}, closing=[line if stopped else "The embedded server was not running."]
    )
