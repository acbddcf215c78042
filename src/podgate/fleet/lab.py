"""A workspace in use: its fleet, its ledger and its open connections."""

import re
import threading
import time
from collections.abc import Mapping
from typing import Self

from podgate.errors import log
from podgate.fleet.channels import LocalRoute, Route
from podgate.fleet.keys import KeySource, key_from_file
from podgate.fleet.link import Link
from podgate.fleet.pods import Fleet, Pod
from podgate.fleet.rented import RentedRoute
from podgate.fleet.sources import with_all_pods
from podgate.ledger.ledger import Ledger
from podgate.ledger.runs import Progress

# How many pods are asked at the same time.
AT_ONCE = 64
# While only its numbers change, progress is logged this often.
LOG_SECONDS = 60


class Lab:
    def __init__(
        self,
        fleet: Fleet,
        ledger: Ledger,
        keys: KeySource = key_from_file,
        secrets: Mapping[str, str] | None = None,
        archive_keys: Mapping[str, Mapping[str, str]] | None = None,
        provider_keys: Mapping[str, str] | None = None,
    ) -> None:
        self.fleet, self.ledger, self.keys = with_all_pods(fleet, ledger), ledger, keys
        self.secrets, self.archive_keys, self.provider_keys = (
            secrets or {},
            archive_keys or {},
            provider_keys or {},
        )
        self._links: dict[str, Link] = {}
        self._lock = threading.Lock()
        self._logged: dict[str | None, tuple[str, float]] = {}

    def report(self, doing: str | Progress, lane: str | None = None) -> None:
        """Say what is being done. Work that goes on side by side has a lane each."""
        stage, now = re.split(r",| \(", str(doing))[0], time.monotonic()
        before, since = self._logged.get(lane, ("", now))
        if stage != before or now - since > LOG_SECONDS:
            self._logged[lane] = stage, now
            log.info("%s%s", f"{lane}: " if lane else "", doing)

    def link(self, pod: Pod) -> Link:
        with self._lock:
            if pod.name not in self._links:
                self._links[pod.name] = Link(pod, self.fleet.site(pod), self._route(pod))
            return self._links[pod.name]

    def reload(self, name: str) -> None:
        """After that pod was rented, started or given back."""
        with self._lock:
            self.fleet = with_all_pods(self.fleet, self.ledger)
            if link := self._links.pop(name, None):
                link.route.close()

    def ssh_route(self, pod: Pod) -> Route:
        from podgate.fleet.ssh import SshRoute  # Slow to import, and many commands sign in nowhere.

        assert pod.address
        return SshRoute(pod.name, pod.address, self.keys, self.ledger.host_keys.pin)

    def _route(self, pod: Pod) -> Route:
        if pod.rented:
            return RentedRoute(self, pod, pod.rented.token)
        return self.ssh_route(pod) if pod.address else LocalRoute(pod)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for link in self._links.values():
            link.route.close()
