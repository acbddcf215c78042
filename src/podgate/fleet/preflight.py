"""Put the stand-alone preflight on a pod."""

import hashlib
import json

from podgate.fleet.bundles import pack, sources
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod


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
