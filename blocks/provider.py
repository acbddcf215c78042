"""The provider block."""

from prefect.blocks.core import Block
from pydantic import Field, SecretStr


class ProviderKey(Block):
    """The key with which podgate rents from a provider. It never goes to a pod."""

    _block_type_name = "podgate provider"
    _block_type_slug = "podgate-provider"

    provider: str = Field(description="runpod, vast or lambda.")
    url: str | None = Field(None, description="Another base than the provider's own API.")
    key: SecretStr | None = Field(None, description="The account's API key.")
