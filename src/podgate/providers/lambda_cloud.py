"""Lambda. It has no stop, no spot, and no key that a machine may hold."""

import hashlib
import re

from pydantic import JsonValue

from podgate.providers.base import Machine, Offer, State
from podgate.providers.client import Client, Complaint, Reply, Shape, words

STATES: dict[str, State] = {"active": "running", "unhealthy": "failed", "terminating": "ending"}
GONE = ("terminated", "preempted")


class _Named(Shape):
    name: str


class _Specs(Shape):
    gpus: int
    storage_gib: float | None = None


class _Type(_Named):
    price_cents_per_hour: float
    specs: _Specs
    gpu_description: str | None = None

    @property
    def gpu(self) -> str:
        return self.gpu_description or re.sub(r"^gpu_\d+x_", "", self.name).replace("_", " ").upper()

    @property
    def memory_gb(self) -> float | None:
        found = re.search(r"(\d+) ?GB", self.gpu)
        return float(found[1]) if found else None


class _Stock(Shape):
    instance_type: _Type
    regions_with_capacity_available: list[_Named]


class _Catalogue(Shape):
    data: dict[str, _Stock]


class _Keys(Shape):
    data: list[_Named]


class _Ids(Shape):
    instance_ids: tuple[str]


class _Made(Shape):
    data: _Ids


class _Price(Shape):
    price_cents_per_hour: float | None = None


class _Instance(Shape):
    id: str
    name: str | None = None
    status: str
    ip: str | None = None
    instance_type: _Price | None = None

    def machine(self) -> Machine | None:
        if self.status in GONE:
            return None
        state = STATES.get(self.status, "booting")
        cents = self.instance_type.price_cents_per_hour if self.instance_type else None
        host = self.ip if self.ip and state != "booting" else None
        price = cents / 100 if cents else None
        return Machine(self.id, self.name or "", state, price, host, user="ubuntu", detail=self.status)


class _One(Shape):
    data: _Instance


class _Instances(Shape):
    data: list[_Instance]


class Lambda(Client):
    name, title = "lambda", "Lambda"
    key_variable = "LAMBDA_API_KEY"
    default_url = "https://cloud.lambda.ai/api/v1"
    workspace = "/home/ubuntu/workspace"

    def gpu_names(self) -> list[str]:
        return sorted({stock.instance_type.gpu for stock in self._catalogue()})

    def offers(
        self, gpus: int, disk_gb: int, spot: bool = False, names: list[str] | None = None
    ) -> list[Offer]:
        if spot:
            return []
        return [
            Offer(
                provider=self.name,
                id=f"{kind.name}@{region.name}",
                gpu=kind.gpu,
                gpus=gpus,
                memory_gb=kind.memory_gb,
                price_per_hour=kind.price_cents_per_hour / 100,
                where=region.name,
            )
            for stock in self._catalogue()
            if (kind := stock.instance_type).specs.gpus == gpus
            and (kind.specs.storage_gib or disk_gb) >= disk_gb
            and (names is None or kind.gpu in names)
            for region in stock.regions_with_capacity_available
        ]

    def create(self, offer: Offer, name: str, public_key: str, disk_gb: int) -> str:
        kind, _, region = offer.id.partition("@")
        body: dict[str, JsonValue] = {
            "region_name": region,
            "instance_type_name": kind,
            "ssh_key_names": [self._register(public_key.strip())],
            "name": name,
        }
        if self.image:
            body["image"] = {"family": self.image}
        reply = self._send("POST", "/instance-operations/launch", body, once=True)
        return self._read(_Made, reply, f"rent {offer.gpu}").data.instance_ids[0]

    def machines(self) -> list[Machine]:
        listed = self._read(_Instances, self._send("GET", "/instances"), "list the machines").data
        return [machine for instance in listed if (machine := instance.machine())]

    def machine(self, machine: str) -> Machine | None:
        reply = self._send("GET", f"/instances/{machine}")
        if self._gone(reply, machine):
            return None
        return self._read(_One, reply, f"show {machine}").data.machine()

    def terminate(self, machine: str) -> None:
        reply = self._send("POST", "/instance-operations/terminate", {"instance_ids": [machine]})
        if not self._gone(reply, machine):
            self._check(reply, f"terminate {machine}")

    def _catalogue(self) -> list[_Stock]:
        stocks = self._read(_Catalogue, self._send("GET", "/instance-types"), "list its GPUs").data
        return [stock for stock in stocks.values() if stock.instance_type.specs.gpus]

    def _register(self, public_key: str) -> str:
        """The key's name in the account. Its comment is no part of it."""
        name = "podgate-" + hashlib.sha256(" ".join(public_key.split()[:2]).encode()).hexdigest()[:24]
        if name not in self._key_names():
            reply = self._send("POST", "/ssh-keys", {"name": name, "public_key": public_key})
            # Another rental, or a try whose reply was lost, may have been first.
            if not self._succeeded(reply) and name not in self._key_names():
                raise self._error(reply, "register podgate's SSH key")
        return name

    def _key_names(self) -> list[str]:
        return [key.name for key in self._read(_Keys, self._send("GET", "/ssh-keys"), "list SSH keys").data]

    def _complaint(self, reply: Reply) -> Complaint:
        error = reply.body.get("error")
        code, message = (error.get("code"), error.get("message")) if isinstance(error, dict) else ("", "")
        return Complaint(
            words(code, message),
            bad_key=code == "global/invalid-api-key",
            no_balance=code in ("global/quota-exceeded", "global/account-inactive"),
            no_capacity=code == "instance-operations/launch/insufficient-capacity",
            gone=code == "global/object-does-not-exist",
        )
