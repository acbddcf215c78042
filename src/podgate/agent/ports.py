"""A port for a server that is about to be started."""

from __future__ import annotations

import socket

LOOPBACK = "127.0.0.1"


def free_port(preferred: int | None = None) -> int:
    """A loopback port that nothing listens on: the preferred one if it can be had.

    A server may take many seconds to start, and meanwhile the system could give the port to any other socket.
    So it is left in TIME_WAIT: for a minute, only one that names it and sets SO_REUSEADDR gets it, as servers do.
    """
    try:
        probe = socket.create_server((LOOPBACK, preferred or 0))
    except OSError:
        probe = socket.create_server((LOOPBACK, 0))
    with probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()  # The end that closes first is the one that waits.
        return int(probe.getsockname()[1])
