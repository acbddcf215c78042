"""What became of a run, in words for people. Programs read its `status`."""

from podgate.ledger.gates import Decision, Gate
from podgate.ledger.runs import Run

# These only look, so that to be done is to have passed.
CHECKS = ("check", "verify", "recheck")


def word(run: Run) -> str:
    """An audit that has judged its pods has done its work, whatever it found."""
    if run.kind == "audit" and "pods" in run.result and run.status in ("done", "failed"):
        return "healthy" if run.status == "done" else "unhealthy"
    if run.status == "done" and (run.kind in CHECKS or run.result.get("dry_run")):
        return "passed"
    return run.status


def phrase(run: Run, gate: Gate | None) -> str:
    """The word, and for a rejection, who decided and why."""
    if run.status == "rejected" and gate and gate.decision:
        return f"rejected {decided_by(gate.decision)}"
    return word(run)


def decided_by(decision: Decision) -> str:
    return f"by {decision.by}" + (f": {decision.note}" if decision.note else "")
