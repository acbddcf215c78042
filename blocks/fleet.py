"""The fleet block."""

from collections.abc import Sequence
from typing import cast

from prefect import get_client
from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from prefect.exceptions import ObjectNotFound
from pydantic import Field, SecretStr

from podgate.blocks.hub_archive import HubArchive
from podgate.blocks.provider import ProviderKey
from podgate.blocks.s3_archive import S3Archive
from podgate.blocks.ssh_credentials import SshCredentials
from podgate.errors import UsageError
from podgate.fleet.keys import PrivateKey
from podgate.fleet.lab import Lab
from podgate.fleet.once import once
from podgate.fleet.pods import Fleet
from podgate.ledger.ledger import Ledger

SAVE = "Run `podgate up` in the workspace, which saves its blocks."


class FleetBlock(Block):
    """A workspace's pods and policy. podgate saves it from podgate.yaml, so make changes there."""

    _block_type_name = "podgate fleet"
    _block_type_slug = "podgate-fleet"

    fleet: Fleet = Field(description="podgate.yaml, with its defaults applied.")
    credentials: dict[str, str] = Field({}, description="For each identity file, its SSH credentials block.")
    secrets: SecretDict = Field(
        default_factory=lambda: SecretDict({}), description="The values that sync gives to pods."
    )
    hub_archives: dict[str, str] = Field({}, description="For each archive on the Hub, its block.")
    s3_archives: dict[str, str] = Field({}, description="For each archive in a bucket, its block.")
    providers: dict[str, str] = Field({}, description="For each provider, its block.")
    ledger_url: SecretStr = Field(description="The ledger, as every worker can reach it.")

    @classmethod
    def named(cls, name: str) -> "FleetBlock":
        """The block of that name or, with no name, the only one that there is."""
        name = name or cls._only_name()
        try:
            return cast(FleetBlock, cls.load(name))
        except ValueError:
            raise UsageError("fleet.unknown", f"There is no fleet block `{name}`", SAVE) from None

    @classmethod
    def _only_name(cls) -> str:
        with get_client(sync_client=True) as client:
            try:
                documents = client.read_block_documents_by_type(
                    cls.get_block_type_slug(), include_secrets=False
                )
            except ObjectNotFound:
                documents = []
        names = [str(document.name) for document in documents]
        if len(names) != 1:
            fix = f"Set the parameter `fleet` to one of: {', '.join(names)}." if names else SAVE
            raise UsageError("fleet.unknown", f"The server has {len(names)} fleet blocks", fix)
        return names[0]

    def open(self, allow: Sequence[str] = ()) -> Lab:
        ledger = Ledger(self.ledger_url.get_secret_value())
        hubs = {name: cast(HubArchive, HubArchive.load(block)) for name, block in self.hub_archives.items()}
        archives = {**self.fleet.archives, **{name: hub.archive() for name, hub in hubs.items()}}
        tokens = {name: {"token": hub.token.get_secret_value()} for name, hub in hubs.items() if hub.token}
        tokens |= {
            name: cast(S3Archive, S3Archive.load(block)).keys() for name, block in self.s3_archives.items()
        }
        fleet = self.fleet.model_copy(update={"archives": archives}).allowing(allow)
        saved = {
            name: cast(ProviderKey, ProviderKey.load(block)).key for name, block in self.providers.items()
        }
        keys = {name: key.get_secret_value() for name, key in saved.items() if key}
        return Lab(fleet, ledger, once(self._key), self.secrets.get_secret_value(), tokens, keys)

    def _key(self, identity_file: str) -> PrivateKey:
        if identity_file not in self.credentials:
            message = f"The SSH key {identity_file} could not be read when the fleet's blocks were saved"
            raise UsageError("ssh.key", message, f"`podgate health` says why. {SAVE}")
        return cast(SshCredentials, SshCredentials.load(self.credentials[identity_file])).key()
