"""The SSH credentials block."""

from prefect.blocks.core import Block
from pydantic import Field, SecretStr

from podgate.fleet.keys import PrivateKey


class SshCredentials(Block):
    """A private key with which podgate's flows sign in to pods."""

    _block_type_name = "podgate SSH credentials"
    _block_type_slug = "podgate-ssh-credentials"

    private_key: SecretStr = Field(description="The whole text of an OpenSSH or PEM private key.")
    passphrase: SecretStr | None = Field(None, description="Only for an encrypted key.")

    @classmethod
    def of(cls, key: PrivateKey) -> "SshCredentials":
        return cls(
            private_key=SecretStr(key.text), passphrase=SecretStr(key.passphrase) if key.passphrase else None
        )

    def key(self) -> PrivateKey:
        passphrase = self.passphrase.get_secret_value() if self.passphrase else None
        return PrivateKey(self.private_key.get_secret_value(), passphrase)
