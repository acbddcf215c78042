"""`health` and `audit`."""

from argparse import Namespace

from podgate.cli.context import fleet_of, lab_of
from podgate.cli.outcomes import outcome_of
from podgate.cli.output import Outcome
from podgate.fleet.health import examine_all
from podgate.fleet.tables import check_table


def health(arguments: Namespace) -> Outcome:
    with lab_of(arguments) as lab:
        examined = examine_all(lab, lab.fleet.select(arguments.pods))
    return Outcome(
        {"pods": {pod.pod.name: pod.as_json() for pod in examined}},
        [check_table(examined)],
        [finding for pod in examined for finding in pod.findings],
        exit_status=int(not all(pod.healthy for pod in examined)),
    )


def audit(arguments: Namespace) -> Outcome:
    from podgate.cli.connect import connect

    fleet = fleet_of(arguments)
    fleet.select(arguments.pods)
    driver = connect(fleet)
    run = driver.start("audit", pods=arguments.pods)
    return outcome_of(driver.ledger, run, driver.link(run))
