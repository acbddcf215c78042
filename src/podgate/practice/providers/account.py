"""The machines of one account at a practice provider, and what its console can do to them."""

import secrets
import shutil
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from podgate.agent.ports import free_port
from podgate.practice.pods import PracticePod
from podgate.providers.base import State


@dataclass
class PracticeMachine:
    id: str
    name: str
    offer: str
    price: float
    pod: PracticePod
    state: State = "booting"
    looks_left: int = 0
    broken: bool = False
    foreign: bool = False
    outbid: bool = False
    waiting: bool = False  # For its GPU, which somebody else has.
    public_keys: list[str] = field(default_factory=list)
    request: dict[str, object] = field(default_factory=dict)  # The body of the call that made it.
    key: str = field(default_factory=lambda: f"secret-{secrets.token_hex(16)}")  # Good for this machine only.

    @property
    def workspace(self) -> Path:
        return self.pod.workspace


class Account:
    # Whether a stop or restart keeps only the workspace, and so changes the port and the host key.
    forgets: ClassVar[bool] = False

    def __init__(self, root: Path, env: dict[str, str] | None = None) -> None:
        self.root, self.env = root.resolve(), env or {}
        self.machines: dict[str, PracticeMachine] = {}  # All that exist, and so bill.
        self.created = 0
        self.capacity: int | None = None  # How many more can be made. At 0, a stopped one cannot start.
        self.sold_out: set[str] = set()  # Offers that are listed, and gone when asked for.
        self.balance = True
        self.surcharge = 0.0  # On the next machine's price.
        self.boot_polls = 0
        self.broken_boots = 0
        self.openssh = True
        self._lock = threading.RLock()
        self._lying = False  # While set, a call's reply is made and nothing is done.

    def delete(self, machine: str) -> None:
        with self._lock:
            self._end(self.machines[machine])

    def restart(self, machine: str) -> None:
        with self._lock:
            found = self.machines[machine]
            self._stop(found)
            found.pod.host_key.unlink(missing_ok=True)
            self._start(found)

    def add_foreign(self, name: str) -> str:
        """Somebody else's machine in the same account. Returns its id."""
        with self._lock:
            machine = self._new_id()
            pod = PracticePod(self.root, machine)
            self.machines[machine] = PracticeMachine(machine, name, "", 1.0, pod, "running", foreign=True)
            return machine

    def _new_id(self) -> str:
        return secrets.token_hex(7)

    def _new_host(self) -> str:
        return "127.0.0.1"

    def _port(self, machine: PracticeMachine) -> int:
        """0 for its old one."""
        while self.forgets:
            if (port := free_port()) != machine.pod.port:
                return port
        return 0

    def _prepare(self, machine: PracticeMachine) -> None:
        """What the provider does on a machine at each boot."""

    def _free(self, offer: str) -> bool:
        return self.capacity != 0 and offer not in self.sold_out

    def _make(
        self, name: str, offer: str, price: float, public_keys: list[str], request: dict[str, object]
    ) -> PracticeMachine:
        new = self._new_id()
        pod = PracticePod(self.root, new, self._new_host())
        pod.authorized_keys = pod.folder / "authorized_keys"
        machine = PracticeMachine(new, name, offer, round(price + self.surcharge, 6), pod, request=request)
        if self._lying:
            return machine
        machine.broken = self.broken_boots > 0
        self.broken_boots -= machine.broken
        self.surcharge = 0
        self.created += 1
        if self.capacity:
            self.capacity -= 1
        pod.workspace.mkdir(parents=True)
        self._authorize(machine, public_keys)
        self.machines[new] = machine
        self._start(machine)
        return machine

    def _authorize(self, machine: PracticeMachine, public_keys: list[str]) -> None:
        if not self._lying:
            machine.public_keys += public_keys
            if not machine.foreign:
                machine.pod.authorized_keys.write_text("".join(f"{key}\n" for key in machine.public_keys))

    def _start(self, machine: PracticeMachine) -> None:
        if not self._lying:
            machine.state, machine.looks_left = "booting", self.boot_polls
            if not self.boot_polls:
                self._look(machine)

    def _look(self, machine: PracticeMachine) -> PracticeMachine:
        """A boot takes looks and not seconds, so that no test depends on a clock."""
        if machine.state != "booting" or machine.waiting:
            return machine
        if machine.looks_left:
            machine.looks_left -= 1
        elif machine.broken:
            machine.state = "failed"
        else:
            if not machine.foreign:
                machine.pod.home.mkdir(exist_ok=True)
                self._prepare(machine)
                machine.pod.start(self.openssh, self.env, self._port(machine))
            machine.state = "running"
        return machine

    def _stop(self, machine: PracticeMachine) -> None:
        if self._lying:
            return
        machine.pod.power_off()
        if self.forgets:
            remove(machine.pod.home)
            machine.pod.host_key.unlink(missing_ok=True)
        machine.state = "stopped"

    def _end(self, machine: PracticeMachine) -> None:
        if not self._lying:
            machine.pod.power_off()
            remove(machine.pod.folder)
            del self.machines[machine.id]


def remove(folder: Path) -> None:
    if folder.exists():
        for inside in folder.rglob("*"):  # Only root can empty a folder that is read-only.
            if inside.is_dir() and not inside.is_symlink():
                inside.chmod(0o700)
        shutil.rmtree(folder)
