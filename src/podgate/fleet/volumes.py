"""Which pods share a volume, and what any of them is using on it."""

import dataclasses
import posixpath
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from podgate.agent import disk, files, usage
from podgate.agent.files import within
from podgate.agent.findings import Finding, demote
from podgate.errors import PodgateError
from podgate.fleet.lab import AT_ONCE, Lab
from podgate.fleet.pods import Pod


@dataclass
class Volume:
    marker: str | None
    pods: list[Pod]
    silent: list[Pod]  # Those that mount it, or may, and cannot be reached.


class Volumes:
    """Asks the whole fleet, since a pod that is not being changed can still be using the volume."""

    def __init__(self, lab: Lab, names: Sequence[str] | None = None) -> None:
        self._lab = lab
        self.failures: dict[str, PodgateError] = {}
        self._of: dict[str, Volume] = {}
        pods = lab.fleet.select(names)
        with ThreadPoolExecutor(AT_ONCE) as pool:
            markers = list(pool.map(self._marker, pods))
        for pod, marker in zip(pods, markers, strict=True):
            if pod.name not in self.failures:
                alike = (
                    v
                    for v in self._of.values()
                    if marker and v.marker == marker and self._shares(v.pods[0], pod)
                )
                self._of[pod.name] = volume = next(alike, Volume(marker, [], []))
                volume.pods.append(pod)
        for pod in map(lab.fleet.pod, self.failures):
            last = lab.ledger.pods.volume(pod.name)
            for name, volume in self._of.items():
                # Of a pod that was never reached, all that is known is its workspace's path.
                may_share = last == volume.marker if last else pod.workspace == lab.fleet.pod(name).workspace
                if volume.marker and may_share and pod not in volume.silent:
                    volume.silent.append(pod)

    def of(self, pod: Pod) -> Volume:
        """Raises what kept the pod from answering, if it did not."""
        if pod.name in self.failures:
            raise self.failures[pod.name]
        return self._of[pod.name]

    def seen_from(self, pod: Pod, other: str, path: str) -> str | None:
        """A path on another pod as this one has it, if they share a volume."""
        peers = self.of(pod).pods if pod.name not in self.failures else [pod]
        peer = next((peer for peer in peers if peer.name == other), None)
        if peer and within(path, peer.workspace):
            return posixpath.normpath(f"{self.real_workspace(pod)}/{path[len(peer.workspace) :]}")
        return path if peer else None

    def real_workspace(self, pod: Pod) -> str:
        """Inventories spell paths without links, and a workspace may be reached through one."""
        return self._lab.link(pod).remote(files.real_path)(pod.workspace)

    def in_use(self, pod: Pod, paths: Sequence[str], code: str) -> list[Finding]:
        """Why these paths of the pod may not be changed now. None of it can be allowed, except silence."""
        volume, found = self.of(pod), []
        homes = (pod.workspace, self.real_workspace(pod))
        shared = list(
            {posixpath.relpath(path, home) for path in paths for home in homes if files.within(path, home)}
        )
        # A volume that is too full to be marked may be shared with any pod that has none at that path.
        unmarked = [self._lab.fleet.pod(name) for name, other in self._of.items() if not other.marker]
        for peer in volume.pods if volume.marker else [p for p in unmarked if p.workspace == pod.workspace]:
            there = list(paths) if peer == pod else [posixpath.join(peer.workspace, path) for path in shared]
            for user in self._lab.link(peer).remote(usage.users)(there)[:3] if there else ():
                message = f"{user['program']} (pid {user['pid']}) on {peer.name} is using {user['uses']}"
                found.append(Finding(code, "error", message, "Let it finish, or stop it.", pod.name))
        for peer in volume.silent if shared else ():
            message = f"{peer.name} may share this volume, and cannot be asked what it is using"
            fix = (
                "Bring it back, or take it out of podgate.yaml. If it is surely off: --allow volume.unknown."
            )
            found += demote(
                [Finding("volume.unknown", "unknown", message, fix, pod.name)], self._lab.fleet.policy.allow
            )
        return found

    def _marker(self, pod: Pod) -> str | None:
        link = self._lab.link(pod)
        try:
            marker = link.remote(disk.volume)(link.site)
        except PodgateError as error:
            self.failures[pod.name] = error.by([dataclasses.replace(error.findings[0], pod=pod.name)])
            return None
        self._lab.ledger.pods.note_volume(pod.name, marker)
        return marker

    def _shares(self, first: Pod, second: Pod) -> bool:
        """A copy of a volume has its marker too, so see whether a new file on one shows on the other."""
        one, other, token = self._lab.link(first), self._lab.link(second), f"token-{secrets.token_hex(8)}"
        if not one.remote(disk.leave_token)(one.site, token, True):
            return True
        try:
            return other.remote(disk.sees_token)(other.site, token)
        finally:
            one.remote(disk.leave_token)(one.site, token, False)
