"""How podgate runs on Prefect: its flows, tasks, gates, events and server. Nothing below this imports Prefect."""

import hashlib
import re
from pathlib import Path

FLOW_THREAD = "podgate flow"  # The name of the thread in which a command runs a flow.


def board_key(config: Path) -> str:
    """The key of a workspace's board among Prefect's artifacts."""
    folder = re.sub(r"[^a-z0-9]+", "-", config.parent.name.lower()).strip("-")[:30]
    return f"board-{folder}-{hashlib.sha256(bytes(config)).hexdigest()[:6]}"
