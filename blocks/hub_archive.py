"""The Hub archive block."""

from prefect.blocks.core import Block
from pydantic import Field, SecretStr

from podgate.workspace.config import Archive


class HubArchive(Block):
    """A Hugging Face repo that podgate archives to. podgate saves it from podgate.yaml and your token."""

    _block_type_name = "podgate Hub archive"
    _block_type_slug = "podgate-hub-archive"

    repo: str = Field(description="The model repo, as OWNER/NAME.")
    prefix: str = Field("", description="The folder in it under which podgate writes.")
    endpoint: str | None = Field(None, description="Another Hub than huggingface.co.")
    private: bool = Field(True, description="How the repo is created, if it does not exist.")
    token: SecretStr | None = Field(
        None, description="A token that may write to it. With none, the pod's own is used."
    )

    def archive(self) -> Archive:
        return Archive(**self.model_dump(include={"repo", "prefix", "endpoint", "private"}))
