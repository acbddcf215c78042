"""Save a workspace's blocks on the Prefect server."""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import cast

from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from prefect.settings import get_current_settings
from pydantic import SecretStr

from podgate.agent import dotenv
from podgate.archive.access import local_keys, local_token
from podgate.blocks.fleet import FleetBlock
from podgate.blocks.hub_archive import HubArchive
from podgate.blocks.provider import ProviderKey
from podgate.blocks.s3_archive import S3Archive
from podgate.blocks.server_setup import set_up_server
from podgate.blocks.ssh_credentials import SshCredentials
from podgate.errors import PodLost, UsageError
from podgate.fleet import rented
from podgate.fleet.addresses import resolve
from podgate.fleet.keys import key_from_file, provide_key
from podgate.fleet.machine import this_machine
from podgate.fleet.pods import Fleet, config_digest, load_fleet
from podgate.ledger.ledger import ledger_url
from podgate.workspace.config import Archive
from podgate.workspace.folder import find_config, state_folder
from podgate.workspace.text import read_text


def publish(fleet: Fleet) -> str:
    """Returns the fleet block's name, which is the workspace's own: several can share a server."""
    name = _block_name(fleet.config)
    fleet, credentials = _with_aliases_resolved(fleet), {}
    hops = [hop for pod in fleet.pods.values() if pod.address for hop in pod.address.hops]
    paths = {path for hop in hops for path in hop.identity_files}
    if fleet.providers:
        provide_key(fleet.own_key)
        paths.add(str(fleet.own_key))
    for path in paths:
        with contextlib.suppress(UsageError):  # A bad key stops only the pods that use it.
            block, block_name = SshCredentials.of(key_from_file(path)), f"{name}-key-{_short(path)}"
            _save(block, block_name)
            credentials[path] = block_name
    url = SecretStr(ledger_url(state_folder(fleet.root)))
    hubs = {
        key: _save_hub(archive, f"{name}-hub-{_short(key)}")
        for key, archive in fleet.archives.items()
        if archive.repo
    }
    buckets = {
        key: _save_bucket(one, f"{name}-s3-{_short(key)}") for key, one in fleet.archives.items() if one.s3
    }
    secrets = SecretDict(_secrets(fleet, name))
    providers = {key: _save_provider(fleet, key, f"{name}-{key}") for key in fleet.providers}
    _save(
        FleetBlock(
            fleet=fleet,
            credentials=credentials,
            secrets=secrets,
            hub_archives=hubs,
            s3_archives=buckets,
            providers=providers,
            ledger_url=url,
        ),
        name,
    )
    return name


def publish_if_changed(config: Path) -> None:
    """So that a run from the UI knows a pod that was added since the last command."""
    if config.exists() and FleetBlock.named(_block_name(config)).fleet.config_sha256 != config_digest(config):
        publish(load_fleet(config))


def publish_step() -> dict[str, str]:
    """The build step of prefect.yaml, by which a plain `prefect deploy` saves the blocks too."""
    try:
        config = find_config()
    except UsageError:
        print("There is no podgate.yaml here, so no blocks were saved. Run `podgate up` in a workspace.")
        return {"name": ""}
    fleet = load_fleet(config)
    # On the embedded server, a queue for this machine would only be a red light on the dashboard.
    is_own = get_current_settings().home.is_relative_to(state_folder(fleet.root))
    pods = [pod for pod in fleet.pods.values() if pod.is_elsewhere or not is_own]
    set_up_server({pod.machine for pod in pods if pod.machine})
    return {"name": publish(fleet)}


def _block_name(config: Path) -> str:
    folder = re.sub(r"[^a-z0-9]+", "-", config.parent.name.lower()).strip("-")[:30] or "fleet"
    return f"{folder}-{_short(f'{this_machine()}:{config}')}"


def _save(block: Block, name: str) -> None:
    """Reading is many times faster than saving, and most commands find their blocks as they need them."""
    with contextlib.suppress(ValueError):
        saved = cast(Block, type(block).load(name))
        if all(getattr(saved, field) == getattr(block, field) for field in type(block).model_fields):
            return
    block.save(name, overwrite=True)


def _with_aliases_resolved(fleet: Fleet) -> Fleet:
    """A worker has no ~/.ssh/config of the operator's. An alias that fails here fails only its pod there."""
    fleet = fleet.model_copy(deep=True)
    fleet.pods = {name: pod for name, pod in fleet.pods.items() if not pod.rented}  # The ledger has those.
    for pod in fleet.pods.values():
        with contextlib.suppress(PodLost):
            if pod.address:
                pod.address.hops = resolve(pod.address)
    return fleet


def _save_hub(archive: Archive, name: str) -> str:
    """A shell with no token keeps the one that was saved for the same Hub."""
    block = HubArchive(**archive.model_dump(include={"repo", "prefix", "endpoint", "private"}))
    block.endpoint = block.endpoint or os.environ.get("HF_ENDPOINT")
    if token := local_token():
        block.token = SecretStr(token)
    else:
        with contextlib.suppress(ValueError):
            saved = cast(HubArchive, HubArchive.load(name))
            block.token = saved.token if saved.endpoint == block.endpoint else None
    _save(block, name)
    return name


def _save_bucket(archive: Archive, name: str) -> str:
    """A shell with no keys keeps those that were saved for the same service. Keys that expire are not saved."""
    keys: dict[str, str] = {}
    with contextlib.suppress(UsageError):  # A bad profile stops only what uses that archive.
        keys = local_keys(archive)
    with contextlib.suppress(ValueError):
        if not keys and (saved := cast(S3Archive, S3Archive.load(name))).endpoint == archive.endpoint:
            keys = saved.keys()
    lasting = {} if "aws_session_token" in keys else keys
    _save(S3Archive.model_validate({"s3": archive.s3, "endpoint": archive.endpoint, **lasting}), name)
    return name


def _save_provider(fleet: Fleet, provider: str, name: str) -> str:
    """A shell with no key keeps the one that was saved for the same address, or typed into the UI."""
    block, key = (
        ProviderKey(provider=provider, url=fleet.providers[provider].url),
        rented.local_key(fleet, provider),
    )
    block.key = SecretStr(key) if key else _saved_key(name, block.url)
    _save(block, name)
    return name


def _saved_key(name: str, url: str | None) -> SecretStr | None:
    with contextlib.suppress(ValueError):
        saved = cast(ProviderKey, ProviderKey.load(name))
        return saved.key if saved.url == url else None
    return None


def _secrets(fleet: Fleet, block: str) -> dict[str, str]:
    """From this shell, or else the workspace's .env, or else as last saved: another shell may be approving."""
    names = {name for pod in fleet.pods.values() for name in pod.secrets}
    names |= {name for provider in fleet.providers for name in rented.settings_of(fleet, provider).secrets}
    if not names:
        return {}
    known: dict[str, str] = {}
    with contextlib.suppress(UsageError):
        known.update(FleetBlock.named(block).secrets.get_secret_value())
    if (fleet.root / ".env").is_file():
        known.update(dotenv.parse(read_text(fleet.root / ".env", "file of secrets"), os.environ))
    return {name: value for name in names if (value := os.environ.get(name) or known.get(name))}


def _short(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
