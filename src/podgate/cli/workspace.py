"""The commands that make a workspace, and run its server."""

import io
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from podgate.agent.findings import Finding
from podgate.cli import context
from podgate.cli.app import WORKSPACE, app
from podgate.report.outcome import Outcome


@app.command(group=WORKSPACE)
def init(
    folder: Path = Path(), /, *, source: Annotated[Path | None, Parameter(name="--from")] = None
) -> Outcome:
    """Write a workspace that trains as it is.

    Args:
        folder: where
        source: convert this recipe of Axolotl or LLaMA-Factory
    """
    from podgate.practice.starter import RECIPE, starter_files, write_workspace

    if source:
        return _converted(source, folder.absolute())
    root, files = folder.absolute(), starter_files()
    write_workspace(root, files)
    closing = [f"Wrote a workspace in {root}:", *(f"  {name}" for name in files)]
    closing += [
        "The data is generated. From that folder, try:",
        "  podgate health",
        f"  podgate train {RECIPE}",
    ]
    return Outcome({"folder": str(root), "files": list(files), "recipe": RECIPE}, closing=closing)


def _converted(source: Path, root: Path) -> Outcome:
    from ruamel.yaml import YAML

    from podgate.practice.starter import configuration_files, write_workspace
    from podgate.recipes.other_trainers import convert, shown
    from podgate.workspace.folder import CONFIG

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


@app.command(group=WORKSPACE)
def demo(folder: Annotated[Path, Parameter(help="where")] = Path("podgate-demo"), /) -> Outcome:
    """Take the tour, on three practice pods."""
    from podgate.cli.demo import take_tour

    return take_tour(folder.absolute())


@app.command(group=WORKSPACE)
def up() -> Outcome:
    """Start the Prefect server and worker, and deploy the flows."""
    from podgate.runtime import connect, embedded

    driver = context.driver(redeploy=True)
    is_embedded = not connect.external_server(driver.lab)
    outcome = Outcome({"ui": driver.ui, "api": driver.api, "embedded": is_embedded})
    outcome.closing = connect.how_to_sign_in(driver.lab, driver.ui)
    if is_embedded:
        outcome.data["password_file"] = str(embedded.EmbeddedServer(driver.lab.fleet.root).password_file)
    else:
        from podgate.blocks.server_setup import POOL

        outcome.closing.append(f"Runs from the UI need a worker: prefect worker start --pool {POOL}")
    return outcome


@app.command(group=WORKSPACE)
def down() -> Outcome:
    """Stop the server and the worker. Gates and work on the pods are kept."""
    from podgate.practice.pods import stop_practice_pods
    from podgate.runtime.embedded import EmbeddedServer

    root = context.config_file().parent  # It is not read, so that a broken one cannot keep the server up.
    embedded = EmbeddedServer(root)
    with embedded.lock:
        stopped = embedded.stop()
    stop_practice_pods(root)
    line = "Stopped the server and the worker. Gates and work on the pods are kept."
    return Outcome(
        {"stopped": stopped}, closing=[line if stopped else "The embedded server was not running."]
    )


@app.command(group=WORKSPACE)
def completion(shell: Literal["bash", "zsh", "fish"], /) -> Outcome:
    """Print a shell's completion script."""
    script = app.meta.generate_completion(prog_name="podgate", shell=shell)
    if not context.options.json:
        print(script)
    return Outcome({"script": script})
