"""`train` and `models`."""

import os
from argparse import Namespace
from pathlib import Path

from podgate.cli.connect import connect
from podgate.cli.context import allowed, fleet_of, ledger_of
from podgate.cli.gated import through_gate
from podgate.cli.output import Outcome
from podgate.recipes.recipe import load_recipe
from podgate.report.document import Section


def train(arguments: Namespace) -> Outcome:
    fleet, path = fleet_of(arguments), Path(os.path.abspath(arguments.recipe))
    # The flow checks these too. Here a typing mistake is caught before a server is started for it.
    load_recipe(path, arguments.set)
    if arguments.pod is not None:
        fleet.pod(arguments.pod)
    recipe = path.relative_to(fleet.root) if path.is_relative_to(fleet.root) else path
    driver = connect(fleet)
    run = driver.start(
        "train", recipe=str(recipe), pod=arguments.pod, overrides=arguments.set, allow=allowed(arguments)
    )
    return through_gate(
        driver, run, arguments, "--confirm-experiment" if arguments.confirm_experiment else None
    )


def models(arguments: Namespace) -> Outcome:
    checkpoints = ledger_of(fleet_of(arguments)).checkpoints.all()
    rows = [[c.id, c.run_id, f"{c.pod}:{c.path}"] for c in checkpoints]
    table = (
        Section(columns=["Model", "Run", "Place"], rows=rows) if rows else Section(lines=["No models yet."])
    )
    return Outcome({"models": [c.model_dump(exclude={"manifest"}) for c in checkpoints]}, [table])
