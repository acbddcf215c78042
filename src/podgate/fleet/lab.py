"""A workspace in use: its fleet, its ledger and its open connections."""

import threading
from collections.abc import Mapping
from typing import Self

from podgate.fleet.channels import LocalRoute, Route
from podgate.fleet.keys import KeySource, key_from_file
from podgate.fleet.link import Link
from podgate.fleet.pods import Fleet, Pod
from podgate.fleet.ssh import SshRoute
from podgate.ledger.ledger import Ledger

# How many pods are asked at the same time.
AT_ONCE = 64


class Lab:
    def __init__(
        self,
        fleet: Fleet,
        ledger: Ledger,
        keys: KeySource = key_from_file,
        secrets: Mapping[str, str] | None = None,
        hub_tokens: Mapping[str, str] | None = None,
    ) -> None:
        self.fleet, self.ledger, self._keys, self.secrets = fleet, ledger, keys, secrets or {}
        self.hub_tokens = hub_tokens or {}
        self._links: dict[str, Link] = {}
        self._lock = threading.Lock()

    def link(self, pod: Pod) -> Link:
        with self._lock:
            if pod.name not in self._links:
                self._links[pod.name] = Link(pod, self.fleet.site(pod), self._route(pod))
            return self._links[pod.name]

    def _route(self, pod: Pod) -> Route:
        if pod.address is None:
            return LocalRoute(pod)
        return SshRoute(pod.name, pod.address, self._keys, self.ledger.host_keys.pin)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for link in self._links.values():
            link.route.close()
