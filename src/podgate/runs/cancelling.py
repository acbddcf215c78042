"""Cancel a run: its gate, or its jobs on the pods."""

from podgate.agent import jobs
from podgate.errors import PodError
from podgate.fleet.lab import Lab


def cancel_run(lab: Lab, run_id: str) -> None:
    """The run counts as cancelled only once its pods confirm that the work has stopped."""
    _stop_jobs(lab, run_id)
    lab.ledger.runs.update(run_id, "cancelled")
    _stop_jobs(lab, run_id)  # One that the flow added in between.


def _stop_jobs(lab: Lab, run_id: str) -> None:
    for pod, folder in lab.ledger.runs.jobs(run_id):
        if lab.link(lab.fleet.pod(pod)).remote(jobs.cancel)(folder)["state"] == "running":
            message = f"The job in {folder} does not end, even when killed"
            raise PodError("job.stuck", message, "It may be stuck in a driver. Restart the pod.", pod)
