"""Whether a pod could launch a job now, asked from here or by a script on the pod."""

import hashlib
import json

from podgate.fleet.bundles import pack, sources
from podgate.fleet.health import examine
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.fleet.tables import health_report
from podgate.report.outcome import Outcome


def check_launch(lab: Lab, pod: Pod) -> Outcome:
    found = examine(lab, pod, "launch")
    passed, outcome = not found.blocking(needs_gpu=pod.gpus != 0), health_report([found])
    outcome.verdict, outcome.closing = (
        "done" if passed else "failed",
        [f"{pod.name} {'can' if passed else 'cannot'} launch."],
    )
    if found.facts and not found.facts.get("write_failure"):
        outcome.data["standalone"] = path = install_preflight(lab, pod)
        outcome.closing.append(f"Scripts on the pod can make the same check: python {path} --json")
    return outcome


def install_preflight(lab: Lab, pod: Pod) -> str:
    """Returns its path. It holds the agent and the pod's settings, and any Python from 3.8 runs it."""
    link = lab.link(pod)
    # What one command allowed must not become the rule for every later launch.
    standing = [code for code in link.site["policy"]["allow"] if code not in lab.fleet.allowed_once]
    site = {**link.site, "policy": {**link.site["policy"], "allow": standing}}
    content = pack(
        {**sources(main="podgate.agent.standalone"), "podgate/site.json": json.dumps(site).encode()}
    )
    link.ensure(pod.own("preflight.pyz"), hashlib.sha256(content).hexdigest(), lambda: [content])
    return pod.own("preflight.pyz")
