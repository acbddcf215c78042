"""An archive that is named by its address, where there may be no workspace."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from podgate.errors import UsageError
from podgate.fleet.lab import Lab
from podgate.fleet.pods import load_fleet
from podgate.ledger.ledger import Ledger
from podgate.workspace.config import Archive
from podgate.workspace.documents import validate
from podgate.workspace.folder import CONFIG

NAME = "archive"
FORMS = "Write s3://BUCKET/FOLDER, hf://OWNER/REPO/PREFIX, SSH_HOST:/FOLDER, or the path of a folder."


def is_address(written: str) -> bool:
    return bool(re.search("[:/]", written))


@contextlib.contextmanager
def lab_for(address: str, settings: Mapping[str, str | None]) -> Iterator[Lab]:
    """A passing workspace whose only archive, NAME, is that one."""
    pods: dict[str, dict[str, object]] = {"here": {"local": True}}
    if address.lower().startswith("s3://"):
        keys = {"s3": address}
    elif hub := re.fullmatch(r"hf://([^/]+/[^/]+)/?(.*)", address):
        keys = {"repo": hub[1], "prefix": hub[2]}
    elif remote := re.fullmatch(r"([^/:]+):(/(?!/).*)", address):
        pods["holder"], keys = {"ssh": remote[1]}, {"folder": remote[2], "pod": "holder"}
    elif os.path.isdir(folder := os.path.abspath(os.path.expanduser(address))):
        keys = {"folder": folder, "pod": "here"}
    else:
        raise UsageError("archive.unknown", f"There is no archive at {address}", FORMS)
    archive = validate(Archive, {**keys, **settings}, address).model_dump(exclude_defaults=True)
    with tempfile.TemporaryDirectory(prefix="podgate-", ignore_cleanup_errors=True) as root:
        Path(root, CONFIG).write_text(json.dumps({"pods": pods, "archives": {NAME: archive}}))
        with Lab(load_fleet(Path(root, CONFIG)), Ledger(f"sqlite:///{root}/ledger.db")) as lab:
            yield lab
