"""A connection between the pods of one run, so that each learns of another's end with no controller.

NCCL does not tell: a rank whose peer has died waits, and keeps its GPU.
"""

from __future__ import annotations

import contextlib
import select
import socket
import time

from podgate.agent.messages import Node
from podgate.trainer.problems import Problem

MEET_SECONDS = 180
DONE = b"."


class Lifeline:
    def __init__(self, peers: list[socket.socket]) -> None:
        self._peers, self._watched = peers, list(peers)
        self.joins_pods = bool(peers)
        for peer in peers:  # A pod that vanishes is noticed in two minutes.
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 6)):
                if hasattr(socket, name):
                    peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def holds(self, seconds: float) -> bool:
        """Wait that long. False once another pod has ended without finishing."""
        for peer in select.select(self._watched, [], [], seconds)[0]:
            try:
                if peer.recv(1) != DONE:
                    return False
            except OSError:
                return False
            self._watched.remove(peer)
        return True

    def close(self, *, done: bool) -> None:
        for peer in self._peers:
            with peer, contextlib.suppress(OSError):
                peer.sendall(DONE if done else b"")


def meet(node: Node, nodes: int, port: int) -> tuple[Lifeline, int]:
    """Returns once all pods are there, with the first one's `port`, on which the ranks are to meet."""
    deadline = time.monotonic() + MEET_SECONDS
    try:
        if node["rank"]:
            first = _join(node, deadline)
            return Lifeline([first]), int.from_bytes(first.recv(2, socket.MSG_WAITALL), "big") or _gone()
        peers = _welcome(node, nodes - 1, deadline)
        for peer in peers:
            peer.sendall(port.to_bytes(2, "big"))
        return Lifeline(peers), port
    except OSError as error:
        raise Problem(
            "nodes.unreachable",
            f"The run's pods did not meet at {node['address']} port {node['port']} ({error}).",
            "Put them on one private network, and set the first pod's private_address in podgate.yaml.",
        ) from error


def _gone() -> int:
    raise ConnectionError("the first pod hung up")


def _welcome(node: Node, count: int, deadline: float) -> list[socket.socket]:
    family = socket.AF_INET6 if ":" in node["address"] else socket.AF_INET
    try:
        server = socket.create_server((node["address"], node["port"]), family=family)
    except OSError:  # The address belongs to a router in front of this pod.
        server = socket.create_server(("", node["port"]), family=family)
    peers: list[socket.socket] = []
    with server:
        while len(peers) < count:
            server.settimeout(max(0.01, deadline - time.monotonic()))
            peer = server.accept()[0]
            peer.settimeout(5)
            with contextlib.suppress(OSError):
                if peer.recv(len(node["token"]), socket.MSG_WAITALL) == node["token"].encode():
                    peers.append(peer)
                    continue
            peer.close()
    return peers


def _join(node: Node, deadline: float) -> socket.socket:
    while True:
        try:
            first = socket.create_connection((node["address"], node["port"]), timeout=10)
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
        else:
            first.settimeout(MEET_SECONDS)
            first.sendall(node["token"].encode())
            return first
