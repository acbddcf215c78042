"""Whether this machine has the keys and tokens that the workspace names. No value is shown, or sent anywhere."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from podgate.agent import dotenv
from podgate.agent.findings import Finding
from podgate.archive.access import local_token
from podgate.errors import PodgateError
from podgate.fleet import rented
from podgate.fleet.addresses import Address, resolve
from podgate.fleet.keyring import Keyring
from podgate.fleet.keys import key_from_file
from podgate.fleet.pods import Fleet, Pod
from podgate.report.document import count
from podgate.workspace.config import Archive
from podgate.workspace.text import read_text


def ssh_keys(fleet: Fleet) -> tuple[str, list[Finding]]:
    """Pods that share a fault have one finding between them."""
    pods, found = [pod for pod in fleet.pods.values() if pod.address], dict[Finding, list[str]]()
    for pod in pods:
        for finding in dict.fromkeys(_way_in(fleet, pod)):
            found.setdefault(finding, []).append(pod.name)
    findings = [
        Finding(
            one.code,
            one.severity,
            one.message,
            one.fix,
            names[0] + f" and {len(names) - 1} more" * bool(names[1:]),
        )
        for one, names in found.items()
    ]
    return f"for {count(len(pods), 'SSH pod')}" if pods else "no pod needs one", findings


def tokens(fleet: Fleet) -> tuple[str, list[Finding]]:
    file, findings = fleet.root / ".env", []
    saved = dotenv.parse(read_text(file, "file of secrets"), os.environ) if file.is_file() else {}
    if saved:
        findings += _open_to_others(file, "env.exposed")
    wanted = {name for pod in fleet.pods.values() for name in pod.secrets}
    wanted |= {name for provider in fleet.providers for name in rented.settings_of(fleet, provider).secrets}
    if missing := sorted(name for name in wanted if not (os.environ.get(name) or saved.get(name))):
        message = (
            f"The pods' `secrets` name {', '.join(missing)}, and neither this shell nor .env has a value"
        )
        findings.append(Finding("env.missing", "warning", message, f"Export it, or put it in {file}."))
    has_hub = bool(local_token())
    for name, archive in fleet.archives.items():
        if archive.repo and not has_hub:
            message = f"This machine has no Hugging Face token for the archive {name}, so only a pod's own can serve"
            findings.append(
                Finding("archive.keys", "warning", message, "Export HF_TOKEN, or run `hf auth login`.")
            )
        elif archive.s3:
            findings += _bucket_keys(name, archive)
    seen = [f"{'a' if has_hub else 'no'} Hugging Face token"]
    seen += [f"{len(wanted) - len(missing)} of {count(len(wanted), 'secret')}"] * bool(wanted)
    seen += [f"{count(len(saved), 'value')} in .env"] * bool(saved)
    return ", ".join(seen), findings


def _way_in(fleet: Fleet, pod: Pod) -> Iterator[Finding]:
    assert pod.address
    try:
        hops = resolve(pod.address)
    except PodgateError as error:
        yield from error.findings
        return
    for hop in hops:
        has_any = _offered(hop)[0]
        for path in hop.identity_files:
            is_usable, why = _offered(Address(host=hop.host, identity_files=[path], agent=""))
            if is_usable:
                yield from _open_to_others(Path(path), "ssh.key")
            elif pod.rented and path == str(fleet.own_key):
                fix = "Copy it from the workspace that rented the pod, which knows no other key."
                yield Finding("ssh.key", "error", f"The key of the rented pods, {path}, cannot be used", fix)
            else:
                message = f"The key {path} cannot be used" + ", so only the other keys are offered" * has_any
                yield Finding("ssh.key", "warning" if has_any else "error", message, why)
        if not (has_any or hop.identity_files):
            message = "No key is named, and neither ssh-agent nor ~/.ssh has one that can be used"
            yield Finding("ssh.key", "error", message, "Set the pod's `identity_file`, or run `ssh-add KEY`.")


def _offered(address: Address) -> tuple[bool, str]:
    """Whether a sign-in would have a key to offer, and if not, why."""
    with contextlib.closing(Keyring(address, key_from_file)) as keyring:
        return next(keyring.get_sources(), None) is not None, keyring.advice


def _open_to_others(path: Path, code: str) -> list[Finding]:
    if not path.stat().st_mode & 0o044:
        return []
    fix = f"Run `chmod 600 {shlex.quote(str(path))}`."
    return [Finding(code, "warning", f"Other users of this machine can read {path}", fix)]


def _bucket_keys(name: str, archive: Archive) -> list[Finding]:
    """A cloud machine's own role is not asked for, since that is a call over the network."""
    import botocore.session
    from botocore.exceptions import BotoCoreError

    try:
        session = botocore.session.Session(profile=archive.profile)
        for remote in ("iam-role", "container-role"):
            session.get_component("credential_provider").remove(remote)
        if session.get_credentials():
            return []
    except BotoCoreError as error:
        fix = "Correct the archive's `profile`, or AWS's settings."
        return [
            Finding("archive.keys", "error", f"The keys of the archive {name} cannot be read: {error}", fix)
        ]
    message = f"AWS's variables and files have no keys for the archive {name}, so only a role or a pod's own can serve"
    return [
        Finding("archive.keys", "warning", message, "Export AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    ]
