"""Reach a job that has loaded a model. It listens on a Unix socket in a folder that only its user can open."""

from __future__ import annotations

import http.client
import json
import os
import socket
from typing import Any, Dict, Iterable, Iterator, TypedDict

from podgate.agent import jobs, watchdog
from podgate.agent.messages import Device, Subject
from podgate.agent.protocol import AgentError

REQUEST = "talk.json"
READY = "ready.json"
SERVER_NEEDS = ("fastapi", "openai", "uvicorn")  # Beside the trainer's own, for `transformers serve`.
# As a chat template takes them.
Message = Dict[str, Any]
Tool = Dict[str, Any]


class Asked(TypedDict):
    messages: list[Message]
    tools: list[Tool] | None


class Serving(TypedDict):
    name: str
    vllm: str | None  # Its program. None for `transformers serve`.
    trials: list[Asked]


class Request(TypedDict):
    """talk.json."""

    format: int
    track: str
    device: Device
    model: Subject
    base: Subject | None  # For a chat that shows both.
    serving: Serving | None  # None for a chat.


class Expected(TypedDict):
    """What the trained model makes of a trial."""

    prompt_tokens: int
    text: str  # The prompt, for a server to go on from.
    tokens: int  # Of the answer, up to the first near-tie.
    answer: str
    is_telling: bool  # The base would have answered otherwise.


class Ready(TypedDict):
    """ready.json."""

    socket: str
    expected: list[Expected]
    reads_calls: bool


class Turn(Asked):
    of_base: bool
    max_tokens: int
    temperature: float


class Said(TypedDict, total=False):
    """A line of a chat's reply: any number with `more`, and then one with `error` or with the rest."""

    more: str
    error: str
    answer: str
    message: Message  # For the conversation's next turn.
    is_cut: bool


def find_vllm(venvs: list[str]) -> str | None:
    programs = (os.path.join(venv, "bin", "vllm") for venv in venvs)
    return next((program for program in programs if os.access(program, os.X_OK)), None)


def renew(folder: str, job: str, read: tuple[str, ...]) -> jobs.Status:
    """Tell the job's watchdog that the controller is still there."""
    watchdog.renew_lease(folder)
    return jobs.status(job, read)


def ask(path: str, body: Iterable[bytes]) -> Iterator[bytes]:
    """The lines of the reply to one turn."""
    with _connected(path) as link, link.makefile("rb") as lines:
        link.sendall(b"".join(body) + b"\n")
        yield from lines


def listens(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as link:
        return link.connect_ex(path) == 0


def post(path: str, target: str, body: Iterable[bytes]) -> Iterator[bytes]:
    """The reply's status and content type as JSON, and then its body as it comes."""
    server = http.client.HTTPConnection("localhost")
    with _connected(path) as server.sock:
        server.request("POST", target, b"".join(body), {"Content-Type": "application/json"})
        reply = server.getresponse()
        yield json.dumps([reply.status, reply.getheader("Content-Type", "text/plain")]).encode()
        while chunk := reply.read1(1 << 16):
            yield chunk
        if reply.length:
            raise AgentError("the server's reply broke off")


def _connected(path: str) -> socket.socket:
    link = socket.socket(socket.AF_UNIX)
    if link.connect_ex(path):
        link.close()
        raise AgentError("the model's process has ended")
    return link
