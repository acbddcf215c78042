"""A stand-in for Lambda's API. That gives no port, so each machine has a loopback address of its own."""

import ipaddress
import secrets
import socket
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import Field

from podgate.practice.providers.account import PracticeMachine
from podgate.practice.providers.server import Answer, Body, Call, Problem, StandIn


class Kind(NamedTuple):
    gpu: str
    gpus: int
    cents: int
    regions: tuple[str, ...]


TYPES = {
    "gpu_1x_h100_pcie": Kind("H100 (80 GB PCIe)", 1, 249, ("us-west-3", "us-east-1")),
    "gpu_1x_h100_sxm5": Kind("H100 (80 GB SXM5)", 1, 329, ("us-south-2",)),
    "gpu_2x_h100_sxm5": Kind("H100 (80 GB SXM5)", 2, 638, ("us-south-2",)),
    "gpu_8x_h100_sxm5": Kind("H100 (80 GB SXM5)", 8, 2392, ("us-south-2",)),
    "gpu_1x_a100_sxm4": Kind("A100 (40 GB SXM4)", 1, 129, ("us-east-1",)),
    "gpu_1x_a10": Kind("A10 (24 GB PCIe)", 1, 75, ("us-west-1",)),
    "gpu_1x_b200_sxm6": Kind("B200 (180 GB SXM6)", 1, 529, ()),
    "cpu_4x_general": Kind("N/A", 0, 20, ("us-east-1",)),
}
STATUS = {"booting": "booting", "running": "active", "failed": "unhealthy"}
PROBLEMS: dict[Problem, tuple[int, str, str]] = {
    "key": (401, "global/invalid-api-key", "The API key is not valid."),
    "forbidden": (401, "global/invalid-api-key", "The API key is not valid."),
    "path": (404, "global/not-found", "No such route."),
    "body": (400, "global/invalid-parameters", ""),
    "gone": (404, "global/object-does-not-exist", "No such object."),
    "throttled": (429, "global/rate-limited", "Too many requests."),
    "error": (500, "global/unknown", "Something went wrong."),
}


class _Key(Body):
    name: str = Field(min_length=1, max_length=64)
    public_key: str


class _Image(Body):
    family: str


class _Launch(Body):
    region_name: str
    instance_type_name: str
    ssh_key_names: tuple[str]
    name: str = Field("", max_length=64)
    image: _Image | None = None
    file_system_names: list[str] = []
    user_data: str = ""


class _Terminate(Body):
    instance_ids: list[str]


class LambdaStandIn(StandIn):
    base = "/api/v1"
    routes = {
        "GET /instance-types": "offers",
        "GET /ssh-keys": "keys",
        "POST /ssh-keys": "register",
        "POST /instance-operations/launch": "create",
        "GET /instances": "list",
        "GET /instances/{machine}": "show",
        "POST /instance-operations/terminate": "terminate",
    }

    def __init__(self, root: Path, env: dict[str, str] | None = None) -> None:
        super().__init__(root, env)
        self.ssh_keys: dict[str, str] = {}
        self._ended: dict[str, dict[str, object]] = {}  # The API goes on showing these.

    def __enter__(self) -> Self:
        self._claim = socket.socket()  # While this holds the port, no other stand-in is given it.
        self._claim.bind(("127.0.0.1", 0))
        self._ssh_port: int = self._claim.getsockname()[1]
        return super().__enter__()

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        self._claim.close()

    def preempt(self, machine: str) -> None:
        with self._lock:
            self.delete(machine)
            self._ended[machine]["status"] = "preempted"

    def _on_offers(self, call: Call) -> Answer:
        stock = {
            name: {
                "instance_type": _type(name, kind.cents),
                "regions_with_capacity_available": [
                    {"name": region} for region in kind.regions if self.capacity != 0
                ],
            }
            for name, kind in TYPES.items()
        }
        return _data(stock)

    def _on_keys(self, call: Call) -> Answer:
        return _data([{"name": name, "public_key": key} for name, key in self.ssh_keys.items()])

    def _on_register(self, call: Call) -> Answer:
        key = _Key.model_validate_json(call.body)
        if key.name in self.ssh_keys:
            return _error(400, "global/duplicate", "An SSH key has that name already.")
        if not self._lying:
            self.ssh_keys[key.name] = key.public_key
        return _data(key.model_dump())

    def _on_create(self, call: Call) -> Answer:
        wish = _Launch.model_validate_json(call.body)
        kind, key = TYPES.get(wish.instance_type_name), self.ssh_keys.get(wish.ssh_key_names[0])
        if not (kind and key):
            return self._problem("gone", "No such instance type or SSH key.")
        if not self.balance:
            return _error(400, "global/quota-exceeded", "The account's quota is used up.")
        offer = f"{wish.instance_type_name}@{wish.region_name}"
        if wish.region_name not in kind.regions or not self._free(offer):
            return _error(400, "instance-operations/launch/insufficient-capacity", "Not enough capacity.")
        machine = self._make(wish.name, offer, kind.cents / 100, [key], wish.model_dump())
        return _data({"instance_ids": [machine.id]})

    def _on_list(self, call: Call) -> Answer:
        return _data(
            [*(_instance(self._look(each)) for each in self.machines.values()), *self._ended.values()]
        )

    def _on_show(self, call: Call, machine: PracticeMachine) -> Answer:
        return _data(_instance(self._look(machine)))

    def _on_terminate(self, call: Call) -> Answer:
        wanted = dict.fromkeys(_Terminate.model_validate_json(call.body).instance_ids)
        if wanted.keys() - self.machines.keys():
            return self._problem("gone")
        ending = [self.machines[machine] for machine in wanted]
        for machine in ending:
            self._end(machine)
        return _data(
            {"terminated_instances": [{**_instance(each), "status": "terminating"} for each in ending]}
        )

    def _missing(self, route: str, machine: str) -> Answer:
        return _data(self._ended[machine]) if machine in self._ended else self._problem("gone")

    def _end(self, machine: PracticeMachine) -> None:
        super()._end(machine)
        if not self._lying:
            self._ended[machine.id] = {"id": machine.id, "name": machine.name, "status": "terminated"}

    def _new_id(self) -> str:
        return secrets.token_hex(16)

    def _new_host(self) -> str:
        return str(ipaddress.ip_address("127.0.0.2") + self.created)

    def _port(self, machine: PracticeMachine) -> int:
        return self._ssh_port

    def _pod_settings(self) -> dict[str, str | int]:
        return {**super()._pod_settings(), "port": self._ssh_port}

    def _problem(self, problem: Problem, detail: str = "") -> Answer:
        status, code, usual = PROBLEMS[problem]
        return _error(status, code, detail or usual)


def _data(data: object) -> Answer:
    return Answer(200, {"data": data})


def _error(status: int, code: str, message: str) -> Answer:
    return Answer(status, {"error": {"code": code, "message": message}})


def _type(name: str, cents: int) -> dict[str, object]:
    kind = TYPES[name]
    specs = {"gpus": kind.gpus, "storage_gib": 1024}
    return {"name": name, "gpu_description": kind.gpu, "price_cents_per_hour": cents, "specs": specs}


def _instance(machine: PracticeMachine) -> dict[str, object]:
    kind = machine.offer.partition("@")[0] or "gpu_1x_a10"
    return {
        "id": machine.id,
        "name": machine.name,
        "status": STATUS[machine.state],
        "instance_type": _type(kind, round(machine.price * 100)),
        "jupyter_token": machine.key,
        **({"ip": machine.pod.host} if machine.state == "running" and not machine.foreign else {}),
    }
