"""The frames that controller and agent exchange.

A frame is a kind byte, a four-byte length and that many bytes. The agent's first frame follows a
marker that is new for each call, so that nothing a login script prints can pass for a reply.
"""

from __future__ import annotations

import json
import struct

# How an agent's command line begins. podgate's checks know its processes by it.
LAUNCH = "import sys;exec(sys.stdin.buffer.read("

REQUEST = b"Q"
HAVE_AGENT = b"H"
NEED_AGENT = b"N"
DATA = b"D"
END = b"Z"
RESULT = b"R"
ERROR = b"E"

REPLIES = (HAVE_AGENT, NEED_AGENT, DATA, RESULT, ERROR)
HEADER = struct.Struct(">cI")


class AgentError(Exception):
    """A failure on the pod whose message is meant for the user."""


def frame(kind: bytes, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def json_frame(kind: bytes, value: object) -> bytes:
    return frame(kind, json.dumps(value, separators=(",", ":")).encode())
