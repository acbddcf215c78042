"""Who has a pod's GPUs, or its one CPU slot, and who is next.

Only the locks decide. The notes beside them name the owners and keep the queue.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import time
from typing import Mapping, TypedDict

from podgate.agent import files, gpus, locks
from podgate.agent.environment import job_environment
from podgate.agent.site import Site

# A run that has not asked for this long is passed over. It gets its place back when it asks again.
TICKET_SECONDS = 30


class Claim(TypedDict):
    gpus: int  # 0 is the CPU slot.
    owner: str
    since: float  # Its place in the queue.


class Note(Claim):
    at: float  # When it was written.


class Slot(TypedDict):
    name: str
    lock: str
    uuid: str | None
    index: str | None
    taken_by: str | None


class Busy(Exception):
    """What was asked for has another owner, or someone has waited longer."""


def slots(site: Site, on_gpus: bool) -> list[Slot]:
    found = _offered(site, on_gpus, job_environment(site))
    with locks.held("claims"):
        for lock in _lock_free(found).values():
            os.close(lock)
    return found


def owners(site: Site, on_gpus: bool) -> dict[str, str | None]:
    return {slot["name"]: slot["taken_by"] for slot in slots(site, on_gpus)}


def obstacle(site: Site, claim: Claim) -> str | None:
    """What the claim would have to wait for. Asking joins the queue."""
    try:
        held = _queue_and_lock(site, claim, job_environment(site))
    except Busy as busy:
        return str(busy)
    for _, lock in held:
        os.close(lock)
    return None


def take(site: Site, claim: Claim, env: Mapping[str, str]) -> tuple[list[int], list[Slot]]:
    """Lock all that is claimed, or nothing. Returns the locks and the GPUs."""
    held = _queue_and_lock(site, claim, env)
    for slot, _ in held:
        _write_note(f"{locks.path_of(slot['lock'])}.{os.getuid()}.owner", claim)
    withdraw(site, claim)
    return [lock for _, lock in held], [slot for slot, _ in held if slot["uuid"]]


def withdraw(site: Site, claim: Claim) -> None:
    with contextlib.suppress(OSError):
        os.unlink(_ticket(site, claim))


def _queue_and_lock(site: Site, claim: Claim, env: Mapping[str, str]) -> list[tuple[Slot, int]]:
    """Nobody overtakes, or a run that needs all GPUs would wait for ever."""
    _write_note(_ticket(site, claim), claim)
    offered, wanted = _offered(site, claim["gpus"] > 0, env), max(1, claim["gpus"])
    with locks.held("claims"):
        free = _lock_free(offered)
        ahead = _ahead(site, claim)
        enough = len(free) >= wanted + sum(max(1, other["gpus"]) for other in ahead)
        kept = list(free)[:wanted] if enough else []
        for name in set(free) - set(kept):
            os.close(free[name])
    if enough:
        return [(slot, free[slot["lock"]]) for slot in offered if slot["lock"] in kept]
    reasons = [f"{slot['name']} is taken by {slot['taken_by']}" for slot in offered if slot["taken_by"]]
    if claim["gpus"]:
        reasons.insert(0, f"{len(free)} of {len(offered)} GPUs are free, and the run needs {wanted}")
    if ahead:
        reasons.append(f"ahead in the queue: {', '.join(other['owner'] for other in ahead)}")
    raise Busy("; ".join(reasons))


def _offered(site: Site, on_gpus: bool, env: Mapping[str, str]) -> list[Slot]:
    if not on_gpus:
        return [Slot(name="the CPU slot", lock=f"cpu:{site['name']}", uuid=None, index=None, taken_by=None)]
    seconds = site["policy"]["probe_seconds"]
    devices = gpus.query(env, seconds)["devices"]
    in_use = {uuid for uuid, _ in gpus.processes_on_gpus(env, seconds)} if devices else set()
    visible = env.get("CUDA_VISIBLE_DEVICES")
    return [
        Slot(
            name=f"GPU {gpu['index']}",
            lock=f"gpu:{gpu['uuid']}",
            uuid=gpu["uuid"],
            index=gpu["index"],
            taken_by=_user(gpu, in_use),
        )
        for gpu in devices
        if gpu["uuid"]
        and not gpu["fault"]
        and (visible is None or {gpu["index"], gpu["uuid"]} & set(visible.replace(" ", "").split(",")))
    ]


def _user(gpu: gpus.Gpu, in_use: set[str]) -> str | None:
    busy = gpu["uuid"] in in_use or (gpu["used_mib"] or 0) >= gpus.IDLE_MIB
    return f"another process ({gpu['used_mib'] or 0:,} MiB)" if busy else None


def _lock_free(offered: list[Slot]) -> dict[str, int]:
    """Lock the slots that are free, and note in the others who has them."""
    free = {}
    for slot in offered:
        lock = locks.take(slot["lock"])
        if lock is None:
            notes = _notes(f"{locks.path_of(slot['lock'])}.*.owner")
            slot["taken_by"] = max(notes, key=lambda note: note["at"])["owner"] if notes else "another run"
        elif slot["taken_by"]:
            os.close(lock)
        else:
            free[slot["lock"]] = lock
    return free


def _ahead(site: Site, claim: Claim) -> list[Note]:
    tickets = _notes(f"{_line(site, claim)}.*.ticket")
    live = [note for note in tickets if time.time() - note["at"] < TICKET_SECONDS]
    earlier = [note for note in live if (note["since"], note["owner"]) < (claim["since"], claim["owner"])]
    return sorted(earlier, key=lambda note: note["since"])


def _line(site: Site, claim: Claim) -> str:
    return locks.path_of(f"queue:{site['name']}:{claim['gpus'] > 0}")


def _ticket(site: Site, claim: Claim) -> str:
    return f"{_line(site, claim)}.{hashlib.sha256(claim['owner'].encode()).hexdigest()[:16]}.ticket"


def _write_note(path: str, claim: Claim) -> None:
    with contextlib.suppress(OSError):
        files.write_json(path, Note(**claim, at=time.time()))


def _notes(pattern: str) -> list[Note]:
    found = []
    for path in glob.glob(pattern):
        with contextlib.suppress(OSError, ValueError):
            found.append(files.read_json(path))
    return [note for note in found if note]
