"""Call the agent's functions on a pod."""

import hashlib
import inspect
import json
import threading
from collections.abc import Callable, Generator, Iterable
from typing import Any, ParamSpec, TypeVar, cast

from podgate.agent import files
from podgate.agent.site import Site
from podgate.agent.work import Call
from podgate.fleet.channels import Route
from podgate.fleet.pods import Pod
from podgate.fleet.wire import exchange, result_of

P = ParamSpec("P")
R = TypeVar("R")

CALL_SECONDS = 60
CHANNELS = 8  # sshd allows ten sessions on a connection by default.


def call_of(function: Callable[P, Any], *args: P.args, **kwargs: P.kwargs) -> Call:
    arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    return Call(module=function.__module__, function=function.__name__, arguments=dict(arguments), via=None)


class Link:
    """The way to one pod. Each call is a fresh agent process, so there is no state to lose."""

    def __init__(self, pod: Pod, site: Site, route: Route) -> None:
        self.pod, self.site, self.route = pod, site, route
        self._channels = threading.Semaphore(CHANNELS)

    def remote(self, function: Callable[P, R], seconds: float = CALL_SECONDS) -> Callable[P, R]:
        """`function` as it runs on the pod. Arguments and result are JSON; `body` is a stream of bytes.

        A generator of bytes comes back as one. The deadline is for each frame, so a transfer
        may take as long as it keeps moving.
        """

        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            streams = inspect.isgeneratorfunction(function)
            reply = self._exchange(call_of(function, *args, **kwargs), seconds, streams)
            return cast(R, reply if streams else result_of(reply))

        return call

    def site_with(self, venv: str | None) -> Site:
        return {**self.site, "venv": venv or self.site["venv"]}

    def put_json(self, path: str, value: Any) -> None:
        text = json.dumps(value, indent=2).encode() + b"\n"
        self.ensure(path, hashlib.sha256(text).hexdigest(), lambda: [text])

    def ensure(
        self, path: str, sha256: str, content: Callable[[], Iterable[bytes]], mode: int = 0o644
    ) -> None:
        """Have one of podgate's own files on the pod, sending it only if it is not there whole."""
        if not self.remote(files.holds, seconds=600)(path, sha256):
            self.remote(files.put)(path, sha256, content(), mode)

    def _exchange(self, call: Call, seconds: float, streams: bool) -> Generator[bytes, None, Any]:
        with self._channels:
            return (yield from exchange(self.route, self.pod.name, call, seconds, streams))
