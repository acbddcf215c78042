"""`init`, `up` and `down`."""

from argparse import Namespace

from podgate.cli.connect import EXTERNAL, connect, how_to_sign_in
from podgate.cli.context import fleet_of
from podgate.cli.output import Outcome
from podgate.practice.pods import stop_practice_pods
from podgate.practice.starter import RECIPE, starter_files, write_workspace
from podgate.server.embedded import POOL, EmbeddedServer
from podgate.workspace.folder import find_config


def init(arguments: Namespace) -> Outcome:
    root, files = arguments.folder.absolute(), starter_files()
    write_workspace(root, files)
    closing = [f"Wrote a workspace in {root}:", *(f"  {name}" for name in files)]
    closing += [
        "The data is generated. From that folder, try:",
        "  podgate health",
        f"  podgate train {RECIPE}",
    ]
    return Outcome({"folder": str(root), "files": list(files), "recipe": RECIPE}, closing=closing)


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
