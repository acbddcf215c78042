"""Get pods into podgate.yaml: from a pasted ssh command, or from a pods.conf."""

import getopt
import os
import posixpath
import re
import shlex
from pathlib import Path
from typing import Any

from podgate.errors import UsageError
from podgate.fleet.addresses import HOP, RUNPOD_FIX, RUNPOD_PROXY
from podgate.fleet.pods import fleet_from
from podgate.workspace.config import Config
from podgate.workspace.documents import edit_yaml, validate
from podgate.workspace.text import read_text

Entry = dict[str, Any]  # A pod's keys, passed on to podgate.yaml, which is validated as a whole.

SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
KEYS = {"-p": "port", "-l": "user", "-i": "identity_file", "-J": "jump"}
KEYS |= {"port": "port", "user": "user", "identityfile": "identity_file", "proxyjump": "jump"}
HOST = re.compile(r"\w[\w.-]*|(?:[\da-fA-F]*:){2,}[\da-fA-F.]*")
EXAMPLE = 'Paste a line like "ssh root@203.0.113.7 -p 40122 -i ~/.ssh/id_ed25519", in quotes.'


def parse_ssh_command(command: str) -> Entry:
    """Options that do not bear on reaching the pod, such as port forwards, are left out."""
    try:
        words = shlex.split(command.replace("\xa0", " ").strip().removeprefix("$ "))
        options, rest = getopt.gnu_getopt(words[1:] if words[:1] == ["ssh"] else words, SSH_OPTIONS)
    except (ValueError, getopt.GetoptError) as error:
        raise UsageError("call.invalid", f"That is not an ssh command: {error}", EXAMPLE) from None
    place = HOP.fullmatch(rest[0]) if len(rest) == 1 else None
    if place is None:
        raise UsageError("call.invalid", "The ssh command must name one host and nothing to run", EXAMPLE)
    entry = {"user": place["user"], "port": place["port"]}
    for option, value in options:
        if option == "-o":
            option, _, value = value.replace("=", " ", 1).partition(" ")
            option = option.lower()
        if option in ("-F", "proxycommand", "hostname"):
            raise UsageError(
                "call.invalid", f"{option} cannot be kept", "Put it in ~/.ssh/config, and add the alias."
            )
        if option in KEYS:
            entry[KEYS[option]] = value.strip()
    if entry.get("identity_file") and not entry["identity_file"].startswith("~"):
        entry["identity_file"] = os.path.abspath(entry["identity_file"])
    host = place["v6"] or place["host"]
    # As in ssh, a name with no user may be an alias. ssh_config decides, and leaves any other name as it is.
    return _entry({"host" if entry["user"] or place["v6"] or host[0].isdigit() else "ssh": host, **entry})


def parse_pods_conf(path: Path) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for number, line in enumerate(read_text(path, "list of pods").split("\n"), 1):
        words = line.partition("#")[0].split()
        if not words or [word.lower() for word in words[:3]] == ["name", "host", "port"]:
            continue
        fix = "Nothing was imported. A line is: name host port gpus gpu_type label."
        if len(words) < 4 or not all(
            word.isascii() and word.isdigit() and len(word) < 6 for word in words[2:4]
        ):
            raise UsageError(
                "config.invalid",
                f"{path}:{number}: expected a name, a host, a port and a number of GPUs",
                fix,
            )
        if words[0] in entries:
            raise UsageError("config.invalid", f"{path}:{number}: {words[0]} is listed twice", fix)
        user, _, host = words[1].rpartition("@")
        if not HOST.fullmatch(host):
            raise UsageError("config.invalid", f"{path}:{number}: `{words[1]}` is not a host", fix)
        tags = [tag for tag in (*words[4:5], " ".join(words[5:])) if tag]
        entries[words[0]] = _entry(
            {"host": host, "port": words[2], "user": user or "root", "gpus": int(words[3]), "tags": tags}
        )
    if not entries:
        raise UsageError(
            "config.invalid", f"{path} lists no pod", "A line is: name host port gpus gpu_type label."
        )
    return entries


def enrol(config: Path, entries: dict[str, Entry], update: bool) -> dict[str, str]:
    """Write all of the pods or none, keeping the file's comments. Says what became of each."""
    outcomes = {}
    with edit_yaml(config) as document:
        validate(Config, document, config)
        key = next((key for key in document if str(key).lower() == "pods"), "pods")
        pods = document[key] = document.get(key) or {}
        for name, entry in entries.items():
            present = next((listed for listed in pods if str(listed) == name), None)
            has_address = bool({"host", "ssh"} & set(entry))
            if present is None and not has_address:
                raise UsageError("call.invalid", f"{name} is new, and needs its ssh command", EXAMPLE)
            entry = _with_project(entry, document, pods.get(present) or {})
            if present is None:
                pods[name], outcomes[name] = entry, "added"
            elif all(pods[present].get(field) == value for field, value in entry.items()):
                outcomes[name] = "unchanged"
            elif update:
                for field in {"host", "ssh", "local", "port", "jump"} - set(entry) if has_address else ():
                    pods[present].pop(field, None)
                pods[present].update(entry)
                outcomes[name] = "updated"
            else:
                fix = "Nothing was written. Add --update to replace them."
                raise UsageError("pod.exists", f"{config} has a pod `{name}` with other settings", fix)
        fleet_from(validate(Config, document, config), config)
    return outcomes


def _with_project(entry: Entry, document: Entry, listed: Entry) -> Entry:
    """A repo with no project is cloned into the workspace under its own name, as git would."""
    known = {**(document.get("defaults") or {}), **listed, **entry}
    if "repo" not in entry or known.get("project"):
        return entry
    name = re.split(r"[/:]", entry["repo"].rstrip("/").removesuffix(".git").rstrip("/"))[-1]
    usual = "." if known.get("local") else "/workspace"
    return {**entry, "project": posixpath.join(known.get("workspace") or usual, name)}


def _entry(fields: Entry) -> Entry:
    if RUNPOD_PROXY in (fields.get("host"), fields.get("ssh")):
        raise UsageError(
            "pod.proxy", f"{RUNPOD_PROXY} is RunPod's proxy, which cannot run commands", RUNPOD_FIX
        )
    port = fields.get("port")
    if port and port.isascii() and port.isdigit():
        fields["port"] = int(port[:9])
    return {name: value for name, value in fields.items() if value not in (None, "", [])}


def remove(config: Path, name: str) -> None:
    with edit_yaml(config) as document:
        pods = next((value for key, value in document.items() if str(key).lower() == "pods"), None)
        if not pods:
            raise UsageError(
                "pod.unknown", f"{config} lists no pod", "`here` goes by itself once another is listed."
            )
        del pods[next(listed for listed in pods if str(listed) == name)]
        for archive in (
            key for key, one in validate(Config, document, config).archives.items() if one.pod == name
        ):
            raise UsageError(
                "config.invalid",
                f"The archive {archive} is on {name}",
                "Take that out of podgate.yaml first.",
            )
