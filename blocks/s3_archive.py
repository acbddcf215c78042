"""The S3 archive block."""

from prefect.blocks.core import Block
from pydantic import Field, SecretStr


class S3Archive(Block):
    """The keys for a bucket that podgate archives to. The other fields follow podgate.yaml."""

    _block_type_name = "podgate S3 archive"
    _block_type_slug = "podgate-s3-archive"

    s3: str = Field(description="The place, as s3://BUCKET/FOLDER.")
    endpoint: str | None = Field(None, description="Another service than AWS.")
    aws_access_key_id: SecretStr | None = Field(
        None, description="With none, the worker's or the pod's own keys are used."
    )
    aws_secret_access_key: SecretStr | None = Field(None, description="Its secret.")

    def keys(self) -> dict[str, str]:
        pair = {
            "aws_access_key_id": self.aws_access_key_id,
            "aws_secret_access_key": self.aws_secret_access_key,
        }
        return {name: key.get_secret_value() for name, key in pair.items() if key and all(pair.values())}
