"""The commands that run a workspace's server, and the tour."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from podgate.cli import context, init  # noqa: F401
from podgate.cli.app import WORKSPACE, app
from podgate.report.outcome import Outcome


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
    from podgate.fleet import keeper
    from podgate.practice.pods import stop_practice_pods
    from podgate.runtime.embedded import EmbeddedServer

    root = context.config_file().parent  # It is not read, so that a broken one cannot keep the server up.
    embedded = EmbeddedServer(root)
    with embedded.lock:
        stopped = embedded.stop()
    keeper.stop(root)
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
