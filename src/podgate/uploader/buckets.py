"""A client for S3 and for the services that imitate it, on a pod or on the controller."""

import contextlib
from collections.abc import Iterator
from typing import Any

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from podgate.agent.archive.store import Spec
from podgate.agent.protocol import AgentError

CONNECTIONS = 32
SILENCE_SECONDS = 300
MENDS = {
    "NoSuchBucket": "Create the bucket, or correct its name, `endpoint` or `region`",
    "AccessDenied": "Give the keys the right to list, read and write there",
    "InvalidAccessKeyId": "Set AWS_ACCESS_KEY_ID and its secret, or the archive's `profile`, to keys of this service",
    "SignatureDoesNotMatch": "Check AWS_SECRET_ACCESS_KEY, and the archive's `region`",
    "ExpiredToken": "Sign in again, or use keys that last",
    "InvalidObjectState": "The object is in a cold storage class. Have it thawed first",
}


def session_for(endpoint: str | None, profile: str | None = None) -> Any:
    session = botocore.session.Session(profile=profile)
    if (
        endpoint
    ):  # An EC2 machine's own role means nothing to another service, and asking for it takes seconds.
        session.get_component("credential_provider").remove("iam-role")
    return session


def client_for(spec: Spec, attempts: int, signed: bool = True) -> Any:
    import boto3

    config = Config(
        # R2 and B2 refuse the checksums that are otherwise added. The proof is a read-back in any case.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        s3={"addressing_style": "path" if spec.get("endpoint") else "auto", "payload_signing_enabled": False},
        signature_version="s3v4" if signed else UNSIGNED,
        retries={"mode": "standard", "total_max_attempts": attempts},
        max_pool_connections=CONNECTIONS,
        connect_timeout=20,
        read_timeout=SILENCE_SECONDS,
    )
    session = boto3.Session(botocore_session=session_for(spec.get("endpoint")), **spec.get("keys", {}))
    return session.client("s3", spec.get("region"), endpoint_url=spec.get("endpoint"), config=config)


def keys_here(endpoint: str | None, profile: str | None) -> dict[str, str]:
    """What AWS's usual chain finds on this machine, if anything."""
    found = session_for(endpoint, profile).get_credentials()
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    return (
        {name: key for name, key in zip(names, found.get_frozen_credentials(), strict=False) if key}
        if found
        else {}
    )


def split(url: str) -> tuple[str, str]:
    """The bucket, and the path in it."""
    bucket, _, path = url.removeprefix("s3://").partition("/")
    return bucket, path


def listed(client: Any, bucket: str, prefix: str) -> Iterator[dict[str, Any]]:
    """The paginator raises if a page comes twice, so a listing is never short without a word."""
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
        yield from (one for one in page.get("Contents", ()) if not one["Key"].endswith("/"))


def status_of(error: ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


@contextlib.contextmanager
def explained(url: str) -> Iterator[None]:
    try:
        yield
    except NoCredentialsError:
        mend = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or fill in the archive's block"
        raise AgentError(f"there are no keys for {url}. {mend}") from None
    except ClientError as error:
        told = error.response.get("Error", {})
        said = f"{url}: {told.get('Code')}, {str(told.get('Message')).rstrip('.')}"
        raise AgentError(". ".join(filter(None, [said, MENDS.get(told.get("Code"))]))) from None
    except BotoCoreError as error:
        raise AgentError(f"{url}: {error}") from None
