"""Run one of the agent's archive functions with the Hub as a kind of archive. The call comes on standard input."""

import json
import os
import sys

from podgate.agent.archive import catalog
from podgate.agent.work import perform


def main() -> int:
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_OFFLINE="0")
    from podgate.uploader.hub import HubStore  # huggingface_hub reads those as it is imported.

    catalog.KINDS["hub"] = HubStore
    return perform(json.load(sys.stdin), os.getcwd())
