"""Where a pod is, and what OpenSSH makes of an alias."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from podgate.errors import PodLost, UsageError
from podgate.workspace.text import read_text

NO_KEY = "/podgate-no-key"
USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
HOP = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s,]+)@)?(?:\[(?P<v6>[\da-fA-F:.]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>\d{1,5}))?"
)
RUNPOD_PROXY = "ssh.runpod.io"
RUNPOD_FIX = (
    'Use the line under "SSH over exposed TCP" on the pod\'s Connect page. The pod must expose TCP port 22.'
)


class Address(BaseModel):
    host: str
    port: int = 22
    user: str = "root"
    identity_files: list[str] = Field(
        [], description="Keys to sign in with, before ssh-agent. With none: ~/.ssh/id_*."
    )
    certificates: list[str] = Field([], description="The text of each user certificate. They are public.")
    proxy_command: str | None = None
    agent: str | None = Field(
        None, description="The socket of ssh-agent, if not SSH_AUTH_SOCK. Empty for none."
    )

    def __str__(self) -> str:
        return f"{self.user}@{self.host}:{self.port}"


class Login(BaseModel):
    user: str | None = None
    port: int | None = None
    identity_file: str | None = None


class Target(BaseModel):
    """A pod's way in as it was written."""

    name: str
    is_alias: bool = False
    given: Login = Login()  # Wins over ssh_config.
    fallback: Login = Login()  # For what ssh_config does not say.
    jump: str | None = None
    hops: list[Address] = Field([], description="Once resolved: the jump hosts, then the pod.")

    def __str__(self) -> str:
        return f"ssh {self.name}" if self.is_alias else str(_plain(self))


def resolve(target: Target, depth: int = 0) -> list[Address]:
    """The hosts to pass through, ending with the pod."""
    if target.hops:
        return target.hops
    address, jump = _ask_ssh(target) if target.is_alias else (_certified(_plain(target)), target.jump)
    if address.host == RUNPOD_PROXY:
        raise PodLost(
            "pod.unreachable", f"{RUNPOD_PROXY} is RunPod's proxy, which cannot run commands", RUNPOD_FIX
        )
    hops = []
    for number, written in enumerate(jump.split(",") if jump else ()):
        match = HOP.fullmatch(written.strip())
        if match is None or depth > 8:
            fix = "Write jump hosts as user@host:port, with commas between, and let none lead back to itself."
            raise PodLost("pod.unreachable", f"The jump host `{written}` cannot be used", fix)
        given = Login(user=match["user"], port=match["port"] and int(match["port"]))
        fallback = Login(identity_file=next(iter(address.identity_files), None))
        hop = Target(name=match["v6"] or match["host"], is_alias=True, given=given, fallback=fallback)
        way = resolve(hop, depth + 1)
        hops += way[-1:] if number else way
    return [*hops, address]


def _plain(target: Target) -> Address:
    login = {**target.fallback.model_dump(exclude_none=True), **target.given.model_dump(exclude_none=True)}
    key = login.pop("identity_file", None)
    return Address(host=target.name, identity_files=[key] if key else [], **login)


def _ask_ssh(target: Target) -> tuple[Address, str | None]:
    """`ssh -G` knows Include, Match and all the rest. In its files the first value wins."""
    includes = [f'Include "{path}"' for path in (Path.home() / ".ssh/config", "/etc/ssh/ssh_config")]
    # Naming any key keeps ssh's list of usual names out of the answer.
    lines = [
        *_settings(target.given),
        *includes,
        "Host *",
        *_settings(target.fallback),
        f"IdentityFile {NO_KEY}",
    ]
    fix = f"See what `ssh -G {target.name}` says."
    with tempfile.NamedTemporaryFile("w") as config:
        config.write("\n".join(lines) + "\n")
        config.flush()
        try:
            argv = ["ssh", "-G", "-F", config.name, "--", target.name]
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise PodLost("pod.unreachable", f"An alias needs OpenSSH's client: {error}", fix) from None
    if done.returncode:
        raise PodLost("pod.unreachable", f"ssh cannot resolve {target.name}: {done.stderr.strip()}", fix)
    pairs = [line.partition(" ")[::2] for line in done.stdout.splitlines()]
    told = dict(pairs)
    tokens = {
        "h": told["hostname"],
        "p": told["port"],
        "r": told["user"],
        "n": target.name,
        "d": str(Path.home()),
    }

    def expand(text: str) -> str:
        return re.sub(r"%(.)", lambda token: "%" if token[1] == "%" else tokens.get(token[1], token[0]), text)

    address = Address(
        host=told["hostname"],
        port=int(told["port"]),
        user=told["user"],
        identity_files=[
            os.path.expanduser(expand(v)) for k, v in pairs if k == "identityfile" and v != NO_KEY
        ],
        proxy_command=expand(told["proxycommand"]) if "proxycommand" in told and not target.jump else None,
    )
    if (agent := told.get("identityagent", "SSH_AUTH_SOCK")) != "SSH_AUTH_SOCK":
        address.agent = "" if agent == "none" else os.path.expanduser(os.path.expandvars(expand(agent)))
    named = [os.path.expanduser(expand(v)) for k, v in pairs if k == "certificatefile"]
    return _certified(address, named), target.jump or told.get("proxyjump")


def _certified(address: Address, named: Sequence[str] = ()) -> Address:
    """With the certificates that OpenSSH would offer: those named, and those beside its keys."""
    keys = address.identity_files or [f"{Path.home()}/.ssh/{name}" for name in USUAL_KEYS]
    for path in (*named, *(f"{key}-cert.pub" for key in keys)):
        with contextlib.suppress(UsageError):
            address.certificates.append(read_text(Path(path), "certificate").strip())
    return address


def _settings(login: Login) -> list[str]:
    values = {"User": login.user, "Port": login.port, "IdentityFile": login.identity_file}
    return [f'{name} "{value}"' for name, value in values.items() if value]
