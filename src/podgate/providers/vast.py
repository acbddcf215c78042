"""Vast.ai. Its paths end with a slash, and a 200 can be a failure."""

import re

from pydantic import Field, JsonValue

from podgate.agent.idle import SelfStop
from podgate.errors import tolerated
from podgate.providers.base import Machine, Offer, State
from podgate.providers.client import MIN_CUDA, Client, Complaint, Reply, Shape, words

IMAGE = "vastai/pytorch:cuda-12.8.1-auto"
OVER_MIN_BID = 1.1
MIN_RELIABILITY = 0.95
OFFERS, ALL_OFFERS = 200, 10_000
VARIABLES = "~/.podgate_vast"
# A login sees none of the container's variables, and would land in tmux.
ONSTART = (
    "touch ~/.no_auto_tmux; (umask 077; printf 'CONTAINER_API_KEY=%s\\nCONTAINER_ID=%s\\n'"
    f' "$CONTAINER_API_KEY" "$CONTAINER_ID" > {VARIABLES})'
)
BROKEN = ("exited", "unknown", "offline", "frozen")  # A frozen one bills in full, so it is not `stopped`.
NO_BALANCE = re.compile(r"credit|balance|funds|quota|spend", re.I)


class _Named(Shape):
    gpu_name: str | None = None


class _Names(Shape):
    offers: list[_Named]


class _Ask(Shape):
    id: str
    gpu_name: str
    num_gpus: int
    gpu_ram: float | None = None
    dph_total: float
    min_bid: float | None = None
    storage_total_cost: float | None = None
    disk_space: float | None = None
    geolocation: str | None = None


class _Asks(Shape):
    offers: list[_Ask]


class _Made(Shape):
    new_contract: str


class _Port(Shape):
    HostPort: int


class _Ports(Shape):
    ssh: list[_Port] | None = Field(None, alias="22/tcp")


class _Instance(Shape):
    id: str
    label: str | None = None
    actual_status: str | None = None
    cur_state: str | None = None
    next_state: str | None = None
    intended_status: str | None = None
    dph_total: float | None = None
    public_ipaddr: str | None = None
    ports: _Ports | list[JsonValue] | None = None

    def machine(self) -> Machine:
        state, host, port = self._state(), None, None
        if state == "running" and isinstance(self.ports, _Ports) and self.ports.ssh and self.public_ipaddr:
            host, port = self.public_ipaddr.strip(), self.ports.ssh[0].HostPort
        price = None if state == "stopped" else self.dph_total
        return Machine(self.id, self.label or "", state, price, host, port, detail=self.actual_status or "")

    def _state(self) -> State:
        if self.cur_state == self.next_state == self.intended_status == "stopped":
            return "stopped"
        if self.actual_status in ("stopped", "exited"):
            if self.intended_status == "stopped":
                return "stopped"
            if self.intended_status == "running" and self.cur_state == "stopped":
                return "booting"  # It waits for its GPU.
        if self.actual_status == "stopped":
            return "booting" if self.intended_status == "running" else "stopped"
        if self.actual_status in BROKEN:
            return "failed"
        return "running" if self.actual_status == "running" else "booting"


class _One(Shape):
    instances: _Instance | None


class _Instances(Shape):
    instances: list[_Instance]
    next_token: str | None = None


class Vast(Client):
    name, title = "vast", "Vast.ai"
    key_variable = "VAST_API_KEY"
    default_url = "https://console.vast.ai/api"
    workspace = "/workspace"
    can_stop = True
    has_spot = True

    def gpu_names(self) -> list[str]:
        reply = self._send("POST", "/v0/bundles/", {"type": "on-demand", "limit": ALL_OFFERS})
        asks = self._read(_Names, reply, "list its GPUs").offers
        return sorted({ask.gpu_name for ask in asks if ask.gpu_name})

    def offers(
        self, gpus: int, disk_gb: int, spot: bool = False, names: list[str] | None = None
    ) -> list[Offer]:
        if names == []:
            return []
        search: dict[str, JsonValue] = {
            "num_gpus": {"eq": gpus},
            "cuda_max_good": {"gte": float(MIN_CUDA)},
            "reliability": {"gte": MIN_RELIABILITY},
            "verified": {"eq": True},
            "rentable": {"eq": True},
            "direct_port_count": {"gte": 1},
            "type": "bid" if spot else "on-demand",
            "allocated_storage": disk_gb,
            "order": [["dph_total", "asc"]],
            "limit": OFFERS,
        }
        if names:
            search["gpu_name"] = {"in": [*names]}
        asks = self._read(_Asks, self._send("POST", "/v0/bundles/", search), "list its offers").offers
        return [
            self._offer(ask, spot)
            for ask in asks
            if (ask.disk_space is None or ask.disk_space >= disk_gb) and (ask.min_bid or not spot)
        ]

    def create(self, offer: Offer, name: str, public_key: str, disk_gb: int) -> str:
        body: dict[str, JsonValue] = {
            "image": self.image or IMAGE,
            "label": name,
            "disk": disk_gb,
            "runtype": "ssh_direct",
            "env": {},
            "onstart": ONSTART,
            "cancel_unavail": True,
        }
        if offer.spot:
            body["price"] = round(offer.price_per_hour - offer.stopped_per_hour, 6)
        reply, doing = self._send("PUT", f"/v0/asks/{offer.id}/", body, once=True), f"rent {offer.gpu}"
        if self._succeeded(reply):
            return self._read(_Made, reply, doing).new_contract
        if left := reply.body.get("new_contract"):
            self._destroy_leftover(str(left), doing)
        taken = bool(left) or reply.status == 410 or (reply.status == 404 and bool(reply.body))
        raise self._error(reply, doing, no_capacity=taken)

    def authorize(self, machine: str, public_key: str) -> None:
        reply = self._send("POST", f"/v0/instances/{machine}/ssh/", {"ssh_key": public_key.strip()})
        if reply.passing or "already" not in self._complaint(reply).text.lower():
            self._check(reply, f"add podgate's SSH key to {machine}")

    def machines(self) -> list[Machine]:
        return self._pages(self._page)

    def machine(self, machine: str) -> Machine | None:
        reply = self._send("GET", f"/v0/instances/{machine}/")
        if self._gone(reply, machine):
            return None
        found = self._read(_One, reply, f"show {machine}").instances
        return found.machine() if found else None

    def terminate(self, machine: str) -> None:
        reply = self._send("DELETE", f"/v0/instances/{machine}/")
        if not self._gone(reply, machine):
            self._check(reply, f"terminate {machine}")

    def stop(self, machine: str) -> None:
        self._check(self._send("PUT", f"/v0/instances/{machine}/", {"state": "stopped"}), f"stop {machine}")

    def start(self, machine: str) -> None:
        self._check(self._send("PUT", f"/v0/instances/{machine}/", {"state": "running"}), f"start {machine}")

    def self_stop(self) -> SelfStop:
        return SelfStop(
            files=[VARIABLES],
            key="CONTAINER_API_KEY",
            id="CONTAINER_ID",
            method="PUT",
            url=self.url + "/v0/instances/{id}/",
            body={"state": "stopped"},
        )

    def _offer(self, ask: _Ask, spot: bool) -> Offer:
        disk = round(ask.storage_total_cost or 0, 6)  # It is in `dph_total`, and comes on top of a bid.
        price = ask.min_bid * OVER_MIN_BID + disk if spot and ask.min_bid else ask.dph_total
        return Offer(
            provider=self.name,
            id=ask.id,
            gpu=ask.gpu_name,
            gpus=ask.num_gpus,
            memory_gb=round(ask.gpu_ram / 1024) if ask.gpu_ram else None,
            price_per_hour=round(price, 6),
            stopped_per_hour=disk,
            spot=spot,
            where=ask.geolocation or "",
        )

    def _destroy_leftover(self, machine: str, doing: str) -> None:
        with tolerated(f"destroy {machine}"):
            self.terminate(machine)
            if self.machine(machine) is None:
                return
        raise self._unsure(doing, f"it failed, and left the instance {machine}, which may still bill")

    def _page(self, token: str | None) -> tuple[list[Machine | None], str | None]:
        reply = self._send("GET", "/v1/instances/", query={"after_token": token} if token else None)
        page = self._read(_Instances, reply, "list the machines")
        return [instance.machine() for instance in page.instances], page.next_token

    def _succeeded(self, reply: Reply) -> bool:
        return super()._succeeded(reply) and bool(reply.body.get("success", not reply.body.get("error")))

    def _complaint(self, reply: Reply) -> Complaint:
        error = reply.body.get("error")
        text = words(error, reply.body.get("msg"))
        return Complaint(
            text,
            bad_key=error == "auth_error",
            no_balance=bool(NO_BALANCE.search(text)),
            no_capacity="no_such_ask" in text,
            gone=error in ("no_such_instance", "not_found"),
        )
