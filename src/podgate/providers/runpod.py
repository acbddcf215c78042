"""RunPod, through version 2 of its REST API."""

import re

from pydantic import JsonValue

from podgate.agent.idle import SelfStop
from podgate.providers.base import Machine, Offer, State
from podgate.providers.client import MIN_CUDA, Client, Complaint, Reply, Shape, words

IMAGE = "runpod/pytorch:1.0.7-cu1281-torch280-ubuntu2404"
CONTAINER_GB, SMALLEST_MOUNT_GB = 40, 10
STOPPED_GB_HOUR = 0.20 / 730  # An estimate, from a list price by the month. The API gives none.
STATES: dict[str, State] = {"RUNNING": "running", "EXITED": "stopped", "ERROR": "failed"}
# No capacity and a broken rule are both a 400, and differ only in their words.
NO_CAPACITY = re.compile(
    r"capacity|not enough free|stock|sold out|have the resources|unavailable|\bno(t|ne)?\b.*\bavailab", re.I
)


class _Gpu(Shape):
    id: str
    name: str | None = None
    memory: float | None = None
    price: dict[str, float | None] | None = None
    maxCount: dict[str, int | None] | None = None
    availability: str | None = None


class _Catalogue(Shape):
    gpus: list[_Gpu]


class _Address(Shape):
    host: str | None = None
    port: int | None = None
    username: str | None = None


class _Ssh(Shape):
    direct: _Address | None = None


class _Made(Shape):
    id: str


class _Pod(_Made):
    name: str | None = None
    status: str
    cost: float | None = None
    ssh: _Ssh | None = None

    def machine(self) -> Machine | None:
        if self.status == "TERMINATED":
            return None
        state = STATES.get(self.status, "booting")
        direct = self.ssh.direct if self.ssh else None
        if not (direct and direct.port and state == "running"):
            direct = _Address()
        user, price = direct.username or "root", self.cost or None  # A stopped pod's cost is 0.
        return Machine(self.id, self.name or "", state, price, direct.host, direct.port, user, self.status)


class _Pagination(Shape):
    hasNextPage: bool = False
    nextCursor: str | None = None


class _Pods(Shape):
    pods: list[_Pod]
    pagination: _Pagination | None = None


class RunPod(Client):
    name, title = "runpod", "RunPod"
    key_variable = "RUNPOD_API_KEY"
    default_url = "https://api.runpod.io/v2"
    workspace = "/workspace"
    can_stop = True

    def gpu_names(self) -> list[str]:
        return sorted({gpu.name or gpu.id for gpu in self._catalogue(1)})

    def offers(
        self, gpus: int, disk_gb: int, spot: bool = False, names: list[str] | None = None
    ) -> list[Offer]:
        if spot:
            return []
        tier = self._tier.lower()
        return [
            Offer(
                provider=self.name,
                id=gpu.id,
                gpu=gpu.name or gpu.id,
                gpus=gpus,
                memory_gb=gpu.memory,
                price_per_hour=round(price * gpus, 6),
                stopped_per_hour=round(max(disk_gb, SMALLEST_MOUNT_GB) * STOPPED_GB_HOUR, 6),
                where=self._tier,
            )
            for gpu in self._catalogue(gpus)
            if (price := (gpu.price or {}).get(tier))
            and gpu.availability != "NONE"
            and (gpu.maxCount is None or gpus <= (gpu.maxCount.get(tier) or 0))
            and (names is None or (gpu.name or gpu.id) in names)
        ]

    def create(self, offer: Offer, name: str, public_key: str, disk_gb: int) -> str:
        body: JsonValue = {
            "name": name,
            "image": self.image or IMAGE,
            "gpu": {"id": offer.id, "count": offer.gpus, "minCudaVersion": MIN_CUDA},
            "cloud": offer.where or self._tier,
            "disk": CONTAINER_GB,
            "mounts": {"persistent": {"size": max(disk_gb, SMALLEST_MOUNT_GB), "path": self.workspace}},
            "ports": ["22/tcp"],
            "env": {"PUBLIC_KEY": public_key.strip()},
            "startSsh": True,
        }
        return self._read(_Made, self._send("POST", "/pods", body, once=True), f"rent {offer.gpu}").id

    def machines(self) -> list[Machine]:
        return self._pages(self._page)

    def machine(self, machine: str) -> Machine | None:
        reply = self._send("GET", f"/pods/{machine}")
        return None if self._gone(reply, machine) else self._read(_Pod, reply, f"show {machine}").machine()

    def terminate(self, machine: str) -> None:
        reply = self._send("DELETE", f"/pods/{machine}")
        if not self._gone(reply, machine):
            self._check(reply, f"terminate {machine}")

    def stop(self, machine: str) -> None:
        self._act(machine, "stop", ("stopped",))

    def start(self, machine: str) -> None:
        self._act(machine, "start", ("booting", "running"))

    def self_stop(self) -> SelfStop:
        return SelfStop(
            files=["~/.rp_environment", "/etc/rp_environment"],  # A practice machine has no /etc of its own.
            key="RUNPOD_API_KEY",
            id="RUNPOD_POD_ID",
            method="POST",
            url=self.url + "/pods/{id}/action",
            body={"action": "stop"},
        )

    @property
    def _tier(self) -> str:
        return (self.cloud or "SECURE").upper()

    def _catalogue(self, gpus: int) -> list[_Gpu]:
        query = {"include": "AVAILABILITY", "product": "POD", "cloud": self._tier, "count": str(gpus)}
        return self._read(_Catalogue, self._send("GET", "/catalog/gpus", query=query), "list its GPUs").gpus

    def _page(self, cursor: str | None) -> tuple[list[Machine | None], str | None]:
        reply = self._send("GET", "/pods", query={"cursor": cursor} if cursor else None)
        page = self._read(_Pods, reply, "list the machines")
        more = page.pagination or _Pagination()
        if more.hasNextPage and not more.nextCursor:
            raise self._unsure("list the machines", "it has another page, and no way to it")
        return [pod.machine() for pod in page.pods], more.nextCursor if more.hasNextPage else None

    def _act(self, machine: str, action: str, done: tuple[State, ...]) -> None:
        reply = self._send("POST", f"/pods/{machine}/action", {"action": action})
        if not (reply.status == 409 and (found := self.machine(machine)) and found.state in done):
            self._check(reply, f"{action} {machine}")

    def _complaint(self, reply: Reply) -> Complaint:
        text = words(reply.body.get("detail")) or words(reply.body.get("title"))
        return Complaint(
            text,
            no_capacity=reply.status == 400 and bool(NO_CAPACITY.search(text)),
            gone=reply.status == 404 and bool(text),
        )
