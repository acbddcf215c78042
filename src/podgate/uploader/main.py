"""Run one of the agent's archive functions where the Hub and S3 can be reached. The call comes on standard input."""

import json
import os
import sys

from podgate.agent import tooling
from podgate.agent.work import perform


def main() -> int:
    # huggingface_hub reads these as it is imported, which is when the call opens its archive.
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_OFFLINE="0")
    os.environ["HF_XET_CACHE"] = tooling.cache("xet")  # HF_HOME is often on the volume that is full.
    return perform(json.load(sys.stdin), os.getcwd())
