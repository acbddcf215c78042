"""Answer one request from the controller."""

from __future__ import annotations

import importlib
import json
import os
import sys
from types import GeneratorType
from typing import Iterator, NoReturn

from podgate.agent import protocol
from podgate.agent.protocol import AgentError


def serve(payload: bytes) -> NoReturn:
    request = json.loads(payload)
    out = sys.stdout.buffer
    try:
        function = getattr(importlib.import_module(request["module"]), request["function"])
        if request["has_body"]:
            request["arguments"]["body"] = _body()
        result = function(**request["arguments"])
        if isinstance(result, GeneratorType):
            for chunk in result:
                out.write(protocol.frame(protocol.DATA, chunk))
            result = None
        out.write(protocol.json_frame(protocol.RESULT, result))
    except Exception as error:
        out.write(protocol.json_frame(protocol.ERROR, describe(error)))
    out.flush()
    os._exit(0)  # A probe stuck on a dead mount must not keep the process.


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error) if isinstance(error, AgentError) else f"{type(error).__name__}: {error}"


def _body() -> Iterator[bytes]:
    while True:
        kind, size = protocol.HEADER.unpack(_read(protocol.HEADER.size))
        if kind == protocol.END:
            return
        yield _read(size)


def _read(size: int) -> bytes:
    data = sys.stdin.buffer.read(size)
    if len(data) < size:
        raise AgentError("the connection ended in the middle of a transfer")
    return data
