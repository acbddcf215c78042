"""Cancel a run: its gate, or its jobs on the pods."""

from podgate.agent import jobs
from podgate.errors import PodError, PodgateError, PodLost, UsageError
from podgate.fleet.lab import Lab


def cancel_run(lab: Lab, run_id: str) -> None:
    """The run counts as cancelled only once its pods confirm that the work has stopped."""
    _stop_jobs(lab, run_id)
    lab.ledger.runs.update(run_id, "cancelled")
    _stop_jobs(lab, run_id)  # One that the flow added in between.


def _stop_jobs(lab: Lab, run_id: str) -> None:
    """Newest first, so that nothing which queues takes the GPUs of what is stopped. One pod holds up no other."""
    failures: dict[str, PodgateError] = {}
    for pod, folder in reversed(lab.ledger.runs.jobs(run_id)):
        try:
            if (
                pod not in failures
                and lab.link(lab.fleet.pod(pod)).remote(jobs.cancel)(folder)["state"] == "running"
            ):
                message = f"The job in {folder} does not end, even when killed"
                failures[pod] = PodError(
                    "job.stuck", message, "It may be stuck in a driver. Restart the pod.", pod
                )
        except PodError as error:
            failures[pod] = error
        except (PodLost, UsageError) as error:
            if error.findings[0].code in (
                "pod.gone",
                "pod.stopped",
            ):  # Its provider says that nothing runs there.
                continue
            if "run.unwatched" in lab.fleet.policy.allow:
                lab.ledger.runs.add_note(run_id, f"Cancelled without word from {pod}.", "podgate")
                lab.ledger.runs.drop_jobs(pod, run_id)
            else:
                fix = "If the pod is off for good, add --allow run.unwatched."
                failures[pod] = PodLost("run.unwatched", f"The work may still be going on. {error}", fix, pod)
    if failures:
        raise PodgateError.by(finding for error in failures.values() for finding in error.findings)
