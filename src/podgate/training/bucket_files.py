"""Data that a recipe or a command names as s3://BUCKET/PATH: a file, a folder or a glob."""

import atexit
import fnmatch
import hashlib
import re
import shutil
import tempfile
from pathlib import Path, PurePosixPath

from podgate.agent import files
from podgate.agent.archive.store import Spec
from podgate.agent.protocol import AgentError
from podgate.archive.access import bucket_spec
from podgate.data import hub_sets
from podgate.errors import UsageError
from podgate.fleet.lab import Lab
from podgate.uploader import buckets
from podgate.workspace.folder import state_folder

ATTEMPTS = 5
FIX = "An archive in that bucket lends its endpoint and keys. Without one, AWS's usual settings apply."


def fetch(url: str, lab: Lab | None, side: str | None, split: str | None = None) -> list[Path]:
    """Of a folder, the files of that side, or with none all its data files. They are fetched anew each time."""
    bucket, path = buckets.split(url)
    home = state_folder(lab.fleet.root) / "data" if lab else Path(tempfile.mkdtemp(prefix="podgate-"))
    if not lab:
        atexit.register(shutil.rmtree, home, ignore_errors=True)
    try:
        with buckets.explained(url):
            client = buckets.client_for(_spec(lab, bucket, path), ATTEMPTS)
            keys = [one["Key"] for one in buckets.listed(client, bucket, re.split(r"[*?\[]", path)[0])]
            if not (chosen := _chosen(sorted(keys), path, side, split)):
                raise UsageError(
                    "file.missing", f"{url} has no file of {side or 'data'} rows", "Check the path."
                )
            copies = []
            for key in chosen:
                own = hashlib.sha256(f"{bucket}/{key}".encode()).hexdigest()[:16]
                copies.append(home / "fetched" / own / PurePosixPath(key).name)
                body = client.get_object(Bucket=bucket, Key=key)["Body"]
                files.write_atomically(str(copies[-1]), body.iter_chunks(files.CHUNK), 0o600)
            return copies
    except AgentError as error:
        raise UsageError("file.missing", str(error), FIX) from None


def _chosen(keys: list[str], path: str, side: str | None, split: str | None) -> list[str]:
    if path in keys:
        return [path]
    folder = path.rstrip("/") + "/" * bool(path)
    names = [key[len(folder) :] for key in keys if key.startswith(folder)]
    names = list(filter(hub_sets.is_data_file, names))
    inside = hub_sets.of_side(names, side, split) if side else names
    return [folder + name for name in inside] or fnmatch.filter(keys, path)


def _spec(lab: Lab | None, bucket: str, path: str) -> Spec:
    """Of several archives in the bucket, one that holds the path comes first."""
    archives = (
        {name: buckets.split(one.s3) for name, one in lab.fleet.archives.items() if one.s3} if lab else {}
    )
    alike = sorted(
        (not path.startswith(root), name) for name, (own, root) in archives.items() if own == bucket
    )
    return bucket_spec(lab, alike[0][1], lab.fleet.archives[alike[0][1]]) if lab and alike else Spec()
