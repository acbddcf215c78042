"""Save a workspace's blocks on the Prefect server."""

import contextlib
import hashlib
import re

from pydantic import SecretStr

from podgate.blocks.fleet import FleetBlock
from podgate.blocks.ssh_credentials import SshCredentials
from podgate.errors import UsageError
from podgate.fleet.inventory import Fleet, load_fleet, this_machine
from podgate.fleet.keys import key_from_file
from podgate.ledger.ledger import ledger_url
from podgate.workspace.folder import find_config, state_folder


def publish(fleet: Fleet) -> str:
    """Returns the fleet block's name, which is the workspace's own: several can share a server."""
    folder = re.sub(r"[^a-z0-9]+", "-", fleet.root.name.lower()).strip("-")[:30] or "fleet"
    name = f"{folder}-{_short(f'{this_machine()}:{fleet.config}')}"
    credentials = {}
    for path in {path for pod in fleet.pods.values() if pod.address for path in pod.address.identity_files}:
        with contextlib.suppress(UsageError):  # A bad key stops only the pods that use it.
            block, block_name = SshCredentials.of(key_from_file(path)), f"{name}-key-{_short(path)}"
            block.save(block_name, overwrite=True)
            credentials[path] = block_name
    url = SecretStr(ledger_url(state_folder(fleet.root)))
    FleetBlock(fleet=fleet, credentials=credentials, ledger_url=url).save(name, overwrite=True)
    return name


def publish_step() -> dict[str, str]:
    """The build step of prefect.yaml, by which a plain `prefect deploy` saves the blocks too."""
    try:
        config = find_config()
    except UsageError:
        print("There is no podgate.yaml here, so no blocks were saved. Run `podgate up` in a workspace.")
        return {"name": ""}
    return {"name": publish(load_fleet(config))}


def _short(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
