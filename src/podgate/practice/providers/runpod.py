"""A stand-in for version 2 of RunPod's API."""

import getpass
from http import HTTPStatus
from typing import Literal, NamedTuple

from pydantic import Field

from podgate.agent import files
from podgate.practice.providers.account import PracticeMachine, remove
from podgate.practice.providers.server import Answer, Body, Call, Problem, StandIn


class Gpu(NamedTuple):
    name: str
    memory: int
    secure: float
    community: float
    most: int  # In one pod. 0 where none is free.


GPUS = {
    "NVIDIA H100 80GB HBM3": Gpu("H100 SXM", 80, 2.99, 2.69, 8),
    "NVIDIA H100 PCIe": Gpu("H100 PCIe", 80, 2.39, 1.99, 8),
    "NVIDIA A100 80GB PCIe": Gpu("A100 PCIe", 80, 1.64, 1.19, 8),
    "NVIDIA GeForce RTX 4090": Gpu("RTX 4090", 24, 0.69, 0.34, 2),
    "NVIDIA B200": Gpu("B200", 180, 5.99, 5.49, 0),
}
STATUS = {"booting": "STARTING", "running": "RUNNING", "stopped": "EXITED", "failed": "ERROR"}
ACTIONS = {"booting": ["stop"], "running": ["stop", "restart"], "stopped": ["start"], "failed": ["start"]}
PROBLEMS: dict[Problem, tuple[int, str]] = {
    "key": (401, "the API key is not valid"),
    "forbidden": (403, "this key may not do that"),
    "path": (404, "no such route"),
    "body": (422, "the body is not valid"),
    "gone": (404, "pod not found"),
    "throttled": (429, "rate limit exceeded"),
    "error": (500, "something went wrong"),
}


class _GpuWish(Body):
    id: str
    count: int = Field(1, ge=1)
    minCudaVersion: str | None = None


class _Persistent(Body):
    size: int = Field(ge=10)
    path: str


class _Mounts(Body):
    persistent: _Persistent | None = None


class _Create(Body):
    name: str
    image: str
    gpu: _GpuWish
    cloud: Literal["SECURE", "COMMUNITY"] = "SECURE"
    disk: int = 20
    ports: list[str] = []
    env: dict[str, str] = {}
    startSsh: bool = False
    dataCenterIds: list[str] = []
    mounts: _Mounts = _Mounts()


class _Action(Body):
    action: Literal["start", "stop", "restart"]


class RunPodStandIn(StandIn):
    base = "/v2"
    routes = {
        "GET /catalog/gpus": "offers",
        "POST /pods": "create",
        "GET /pods": "list",
        "GET /pods/{machine}": "show",
        "POST /pods/{machine}/action": "switch",
        "DELETE /pods/{machine}": "terminate",
    }
    own_routes = ("switch",)
    forgets = True
    retry_after = "0"

    def _on_offers(self, call: Call) -> Answer:
        gpus = []
        for name, gpu in GPUS.items():
            entry = {
                "id": name,
                "name": gpu.name,
                "memory": gpu.memory,
                "price": {"secure": gpu.secure, "community": gpu.community},
                "maxCount": dict.fromkeys(("secure", "community"), gpu.most or 8),
            }
            if call.query.get("include") == "AVAILABILITY":
                free = self.capacity != 0 and gpu.most >= int(call.query.get("count", 1))
                entry["availability"] = "HIGH" if free else "NONE"
            gpus.append(entry)
        return Answer(200, {"gpus": gpus})

    def _on_create(self, call: Call) -> Answer:
        wish = _Create.model_validate_json(call.body)
        if not (gpu := GPUS.get(wish.gpu.id)):
            return _error(400, "unknown GPU type")
        if not self.balance:
            return _error(402, "your balance is too low to rent a pod")
        if gpu.most < wish.gpu.count or not self._free(wish.gpu.id):
            return _error(400, "there are no instances available with these specifications")
        price = (gpu.secure if wish.cloud == "SECURE" else gpu.community) * wish.gpu.count
        keys = wish.env.get("PUBLIC_KEY", "").splitlines() if "22/tcp" in wish.ports else []
        return Answer(201, _pod(self._make(wish.name, wish.gpu.id, price, keys, wish.model_dump())))

    def _on_list(self, call: Call) -> Answer:
        page, cursor = self._page(call.query.get("cursor"), self.page_size)
        more = {"hasNextPage": cursor is not None, "nextCursor": cursor}
        return Answer(200, {"pods": [_pod(machine) for machine in page], "pagination": more})

    def _on_show(self, call: Call, machine: PracticeMachine) -> Answer:
        return Answer(200, _pod(self._look(machine)))

    def _on_switch(self, call: Call, machine: PracticeMachine) -> Answer:
        action = _Action.model_validate_json(call.body).action
        if action not in ACTIONS[machine.state]:
            return _error(409, f"cannot {action} a pod that is {STATUS[machine.state]}")
        if action == "start" and not self.balance:
            return _error(402, "your balance is too low to start a pod")
        if action == "start" and not self._free(machine.offer):
            return _error(400, "there are not enough free GPUs on the host")
        if action != "start":
            self._stop(machine)
        if action != "stop":
            self._start(machine)
        return Answer(200, _pod(machine))

    def _on_terminate(self, call: Call, machine: PracticeMachine) -> Answer:
        self._end(machine)
        return Answer(204)

    def _stop(self, machine: PracticeMachine) -> None:
        super()._stop(machine)
        mounts = _Mounts.model_validate(machine.request.get("mounts", {}))
        if not (self._lying or (mounts.persistent and mounts.persistent.path == "/workspace")):
            remove(machine.workspace)

    def _prepare(self, machine: PracticeMachine) -> None:
        lines = f'export RUNPOD_POD_ID="{machine.id}"\nexport RUNPOD_API_KEY="{machine.key}"\n'
        files.write_atomically(str(machine.pod.home / ".rp_environment"), [lines.encode()], mode=0o600)

    def _problem(self, problem: Problem, detail: str = "") -> Answer:
        status, usual = PROBLEMS[problem]
        headers = {"Retry-After": self.retry_after} if problem == "throttled" else {}
        return Answer(status, _error(status, detail or usual).body, headers)


def _error(status: int, detail: str) -> Answer:
    return Answer(status, {"title": HTTPStatus(status).phrase, "status": status, "detail": detail})


def _pod(machine: PracticeMachine) -> dict[str, object]:
    direct = {"host": machine.pod.host, "port": machine.pod.port, "username": getpass.getuser()}
    return {
        "id": machine.id,
        "name": machine.name,
        "status": STATUS[machine.state],
        "actions": ACTIONS[machine.state],
        "cost": 0 if machine.state == "stopped" else machine.price,
        "gpu": machine.request.get("gpu"),
        "mounts": machine.request.get("mounts"),
        "env": {"JUPYTER_PASSWORD": machine.key},
        "ssh": {"direct": direct if machine.state == "running" and machine.public_keys else None},
    }
