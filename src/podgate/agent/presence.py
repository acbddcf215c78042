"""Who is on the pod now: people, podgate's jobs and the users of its GPUs."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
from typing import Iterator, NamedTuple

from podgate.agent import commands, gpus, jobs, processes, usage
from podgate.agent.environment import job_environment
from podgate.agent.protocol import AgentError
from podgate.agent.serve import describe
from podgate.agent.site import Site

# The titles of an SSH server's processes: one whose children are sessions, and one that has no such child.
SESSIONS = re.compile(r"sshd[\w-]*: \S+@|\S*dropbear\b|.*podgate.practice.sshd(?:\.py)? \d")
CHILDLESS = re.compile(r"sshd[\w-]*: (?:[^\s@\[]+|\S+@\S*internal-sftp\S*) *")
MULTIPLEXER = re.compile(r"(?:\S*/)?(?:tmux|SCREEN|zellij)\b")
PSEUDO_TERMINALS = range(136, 144)  # Major device numbers.
SHORT_SECONDS = 60  # A check of podgate's is over by then, and a transfer is not.
CONTEXT_MIB = 256  # Less than any process takes that has started CUDA.


class Seen(NamedTuple):
    title: str
    standing: processes.Standing
    is_agent: bool
    is_here: bool  # And not of another pod on the same machine.


class Presence(NamedTuple):
    work: list[str]  # Jobs and GPU processes.
    others: list[str]  # Logins, and what could not be found out.
    ended: list[str]  # The signs of jobs that are over.


def look(site: Site) -> Presence:
    found = Presence([], [], [])
    try:
        # The GPUs first: nvidia-smi can be slow, and what is seen last is the freshest.
        _on_gpus(site, found)
    except (AgentError, OSError) as error:
        found.others.append(f"GPUs whose use is unknown ({describe(error)})")
    try:
        everyone, home = [p for p in map(usage.Process, processes.pids()) if p.argv], practice_home()
        if not everyone:
            raise AgentError("this system has no /proc")
        here = {p.pid: p for p in everyone if home is None or p.variable("HOME") == home}
        _jobs(site, {p.cwd for p in here.values() if p.is_agent and p.cwd}, found)
        table = {
            p.pid: Seen(" ".join(p.argv), standing, p.is_agent, p.pid in here)
            for p in everyone
            if (standing := processes.standing(p.pid))
        }
        found.others.extend(sorted(set(logins(table))))
    except (AgentError, OSError, ValueError) as error:
        found.others.append(f"processes that cannot be seen ({describe(error)})")
    return found


def practice_home() -> str | None:
    """The HOME that marks this pod's processes, if it is one of several on a machine.

    Such a pod is reached on loopback, and its home is not its user's. On any other, every process counts.
    """
    home, server = os.environ.get("HOME"), os.environ.get("SSH_CONNECTION", "").split()[2:3]
    is_loopback = all(address == "::1" or address.startswith("127.") for address in server)
    with contextlib.suppress(KeyError):
        if is_loopback and home != pwd.getpwuid(os.getuid()).pw_dir:
            return home
    return None


def logins(table: dict[int, Seen]) -> Iterator[str]:
    """A terminal counts wherever it is from, since providers have web terminals and proxies that need no sshd."""
    parents = {pid: table.get(one.standing.parent) for pid, one in table.items()}
    # A container's first process may have a terminal, and a pane stays when its person has left.
    # While they are there, their client has a terminal of its own.
    panes = [
        pid for pid, parent in parents.items() if pid == 1 or (parent and MULTIPLEXER.match(parent.title))
    ]
    unmanned = {table[pid].standing.terminal for pid in panes}
    for pid, one in table.items():
        parent, terminal, is_long = parents[pid], one.standing.terminal, one.standing.age > SHORT_SECONDS
        is_session = parent and SESSIONS.match(parent.title) and not SESSIONS.match(one.title)
        is_tunnel = CHILDLESS.fullmatch(one.title) and (is_long or "@" in one.title)
        is_manned = os.major(terminal) in PSEUDO_TERMINALS and terminal not in unmanned
        if one.is_here and one.is_agent and is_session and is_long:
            yield "a transfer of podgate's"
        elif one.is_here and not one.is_agent and (is_session or is_tunnel or is_manned):
            yield "a login"


def _jobs(site: Site, standing_in: set[str], found: Presence) -> None:
    """A supervisor stands in its job's folder. The signs add the jobs that have lost theirs, or are over."""
    signs = {}
    with contextlib.suppress(FileNotFoundError):
        for sign in [os.path.join(jobs.signs(site), name) for name in os.listdir(jobs.signs(site))]:
            signs[sign] = os.path.realpath(sign)
    folders = sorted({*standing_in, *signs.values()})
    running = [folder for folder in folders if jobs.status(folder)["state"] == "running"]
    found.work.extend(f"the job in {folder}" for folder in running if folder != os.getcwd())
    found.ended.extend(sign for sign, folder in signs.items() if folder not in running)


def _on_gpus(site: Site, found: Presence) -> None:
    program = commands.find("nvidia-smi", job_environment(site)["PATH"])
    if program is None:
        return
    # With a venv among its variables, nvidia-smi would show as a user of that venv.
    env = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "PYTHONPATH")}
    env["PATH"], seconds = os.path.dirname(program) + os.pathsep + os.defpath, site["policy"]["probe_seconds"]
    cards = gpus.query(env, seconds)
    listed = commands.run(gpus.LIST_PROCESSES, env, seconds)
    for gpu in cards["devices"]:
        name, used = f"GPU {gpu['index']}", gpu["used_mib"] or 0
        is_unmeasured = gpu["used_mib"] is None and gpu["utilization"] is None
        if gpu["uuid"] and gpu["uuid"] in listed.out and not listed.status:
            found.work.append(f"a process on {name}")
        elif used >= gpus.IDLE_MIB or (used >= CONTEXT_MIB and usage.running(usage.holds_a_gpu)):
            found.work.append(f"{used:,} MiB in use on {name}")
        elif gpu["utilization"]:
            found.work.append(f"a load of {gpu['utilization']}% on {name}")
        elif gpu["fault"] or is_unmeasured or any("[N/A]" not in cell for cell in gpu["unreadable"]):
            found.others.append(f"{name}, whose use is unknown")
    if cards["fault"] or (cards["devices"] and listed.status):
        raise AgentError(cards["fault"] or listed.complaint)
