"""A stand-in for Vast.ai's API."""

import operator
import secrets
import subprocess
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict

from podgate.practice.providers.account import PracticeMachine
from podgate.practice.providers.server import Answer, Body, Call, Problem, StandIn


class Ask(NamedTuple):
    gpu_name: str
    num_gpus: int
    gpu_ram: int
    dph_base: float
    min_bid: float
    geolocation: str
    cuda_max_good: float = 13.0
    rentable: bool = True
    reliability: float = 0.99
    verified: bool = True
    direct_port_count: int = 20
    disk_space: int = 2000


ASKS = {
    "7001": Ask("H100 SXM", 1, 81559, 1.87, 1.1, "Texas, US"),
    "7002": Ask("H100 SXM", 1, 81559, 2.13, 1.3, "Iceland, IS"),
    "7003": Ask("H100 PCIE", 1, 81559, 2.4, 1.5, "Japan, JP"),
    "7004": Ask("H100 SXM", 2, 81559, 3.9, 2.4, "Texas, US"),
    "7005": Ask("H100 SXM", 8, 81559, 15.2, 9.6, "Texas, US"),
    "7006": Ask("H100 SXM", 1, 81559, 1.2, 0.7, "Ohio, US", cuda_max_good=12.2),
    "7007": Ask("A100 SXM4", 1, 81920, 0.95, 0.6, "Czechia, CZ"),
    "7008": Ask("RTX 4090", 1, 24564, 0.35, 0.2, "Quebec, CA"),
    "7009": Ask("B200", 1, 183359, 4.5, 3.0, "Oregon, US", rentable=False),
}
GB_HOUR = 0.0002
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "gte": operator.ge,
    "lte": operator.le,
    "in": lambda one, many: one in many,
}
PROBLEMS: dict[Problem, tuple[int, str, str]] = {
    "key": (401, "auth_error", "Invalid user key"),
    "forbidden": (403, "forbidden", "This key may not do that"),
    "path": (404, "not_found", "No such route"),
    "body": (400, "invalid_args", ""),
    "gone": (404, "no_such_instance", "Instance not found"),
    "error": (500, "server_error", "Something went wrong"),
}
Filter = dict[Literal["eq", "gte", "lte", "in"], Any]


class _Search(Body):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Filter]

    type: Literal["on-demand", "bid"] = "on-demand"
    allocated_storage: float = 8
    order: list[tuple[Literal["dph_total"], Literal["asc", "desc"]]] = []
    limit: int = 64


class _Create(Body):
    image: str
    label: str = ""
    disk: float = 8
    runtype: Literal["ssh_direct"]
    env: dict[str, str] = {}
    onstart: str = ""
    cancel_unavail: bool = False
    price: float | None = None


class _Key(Body):
    ssh_key: str


class _Switch(Body):
    state: Literal["stopped", "running"]


class VastStandIn(StandIn):
    base = "/api"
    routes = {
        "POST /v0/bundles/": "offers",
        "PUT /v0/asks/{ask}/": "create",
        "POST /v0/instances/{machine}/ssh/": "authorize",
        "GET /v1/instances/": "list",
        "GET /v0/instances/{machine}/": "show",
        "PUT /v0/instances/{machine}/": "switch",
        "DELETE /v0/instances/{machine}/": "terminate",
    }
    own_routes = ("switch", "terminate")

    def outbid(self, machine: str) -> None:
        """It stops, and a start then waits for ever."""
        with self._lock:
            self._stop(self.machines[machine])
            self.machines[machine].outbid = True

    def _on_offers(self, call: Call) -> Answer:
        search = _Search.model_validate_json(call.body)
        filters: dict[str, Filter] = search.model_extra or {}
        if unknown := filters.keys() - set(Ask._fields):
            return self._problem("body", f"unknown field {min(unknown)}")
        disk, offers = search.allocated_storage * GB_HOUR, []
        for number, ask in ASKS.items():
            fields = ask._replace(rentable=ask.rentable and self.capacity != 0)._asdict()
            tests = ((fields[name], *test) for name, wanted in filters.items() for test in wanted.items())
            if all(COMPARISONS[how](value, bound) for value, how, bound in tests):
                total = (ask.min_bid if search.type == "bid" else ask.dph_base) + disk
                offers.append({**fields, "id": int(number), "dph_total": total, "storage_total_cost": disk})
        for name, way in search.order:
            offers.sort(key=operator.itemgetter(name), reverse=way == "desc")
        return Answer(200, {"offers": offers[: search.limit]})

    def _on_create(self, call: Call, number: str) -> Answer:
        wish, ask = _Create.model_validate_json(call.body), ASKS.get(number)
        if not self.balance:
            return _error(400, "insufficient_credit", "Your account lacks credit")
        if not (ask and ask.rentable and self._free(number)):
            return _error(410 if ask else 404, "no_such_ask", f"Offer {number} is not available")
        price = (ask.dph_base if wish.price is None else wish.price) + wish.disk * GB_HOUR
        machine = self._make(wish.label, number, price, [], wish.model_dump())
        low = wish.price is not None and wish.price < ask.min_bid
        if low:
            self._stop(machine)
        return Answer(
            200, {"success": not low, "new_contract": int(machine.id), "instance_api_key": machine.key}
        )

    def _on_authorize(self, call: Call, machine: PracticeMachine) -> Answer:
        key = _Key.model_validate_json(call.body).ssh_key
        if key in machine.public_keys:
            return Answer(200, {"success": False, "msg": "The instance already has that SSH key"})
        self._authorize(machine, [key])
        return Answer(200, {"success": True})

    def _on_list(self, call: Call) -> Answer:
        page, token = self._page(call.query.get("after_token"), min(self.page_size, 25))
        return Answer(200, {"instances": [_instance(machine) for machine in page], "next_token": token})

    def _on_show(self, call: Call, machine: PracticeMachine) -> Answer:
        return Answer(200, {"instances": _instance(self._look(machine))})

    def _on_switch(self, call: Call, machine: PracticeMachine) -> Answer:
        if _Switch.model_validate_json(call.body).state == "stopped":
            self._stop(machine)
        elif not self.balance:
            return _error(400, "insufficient_credit", "Your account lacks credit")
        elif machine.state == "stopped" or machine.waiting:
            machine.waiting = machine.outbid or not self._free(machine.offer)
            self._start(machine)
        return Answer(200, {"success": True})

    def _on_terminate(self, call: Call, machine: PracticeMachine) -> Answer:
        self._end(machine)
        return Answer(200, {"success": True})

    def _missing(self, route: str, machine: str) -> Answer:
        return Answer(200, {"instances": None}) if route == "show" else self._problem("gone")

    def _new_id(self) -> str:
        return str(10**9 + secrets.randbelow(10**9))

    def _prepare(self, machine: PracticeMachine) -> None:
        """Only `onstart` sees the container's variables."""
        home, script = machine.pod.home, str(machine.request["onstart"])
        env = {"HOME": str(home), "CONTAINER_ID": machine.id, "CONTAINER_API_KEY": machine.key}
        subprocess.run(["/bin/sh", "-c", script], env={**env, "PATH": "/usr/bin:/bin"}, cwd=home, check=False)

    def _problem(self, problem: Problem, detail: str = "") -> Answer:
        if problem == "throttled":
            return Answer(429, "API requests too frequent")
        status, error, usual = PROBLEMS[problem]
        return _error(status, error, detail or usual)


def _error(status: int, error: str, message: str) -> Answer:
    return Answer(status, {"success": False, "error": error, "msg": message})


def _instance(machine: PracticeMachine) -> dict[str, object]:
    wanted = "stopped" if machine.state == "stopped" else "running"
    actual = "exited" if machine.waiting else {"booting": "loading", "running": "running"}.get(machine.state)
    ports = {"22/tcp": [{"HostIp": "0.0.0.0", "HostPort": str(machine.pod.port)}]}
    return {
        "id": int(machine.id),
        "label": machine.name or None,
        "actual_status": actual or "exited",
        "cur_state": "stopped" if machine.waiting else wanted,
        "next_state": wanted,
        "intended_status": wanted,
        "dph_total": machine.price,
        "public_ipaddr": f"{machine.pod.host} ",
        "jupyter_token": machine.key,
        **({"ports": ports} if machine.state == "running" and not machine.foreign else {}),
    }
