"""Answer one request from the controller."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import threading
import time
from types import GeneratorType
from typing import Iterator, NoReturn

from podgate.agent import protocol
from podgate.agent.protocol import AgentError

_writing = threading.Lock()


def serve(payload: bytes) -> NoReturn:
    request = json.loads(payload)
    try:
        function = getattr(importlib.import_module(request["module"]), request["function"])
        if request["has_body"]:
            request["arguments"]["body"] = _body()
        result = function(**request["arguments"])
        if isinstance(result, GeneratorType):
            if request["has_body"]:
                threading.Thread(target=_show_life, daemon=True).start()
            for chunk in result:
                _write(protocol.frame(protocol.DATA, chunk))
            result = None
        _write(protocol.json_frame(protocol.RESULT, result))
    except Exception as error:
        with contextlib.suppress(OSError):
            _write(protocol.json_frame(protocol.ERROR, describe(error)))
    os._exit(0)  # A probe stuck on a dead mount must not keep the process.


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error) if isinstance(error, AgentError) else f"{type(error).__name__}: {error}"


def _write(frame: bytes) -> None:
    with _writing:
        sys.stdout.buffer.write(frame)
        sys.stdout.buffer.flush()


def _show_life() -> None:
    """A stream that goes both ways can be quiet for hours. Empty frames keep it within its deadline."""
    with contextlib.suppress(OSError):
        while True:
            time.sleep(5)
            _write(protocol.frame(protocol.DATA))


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
