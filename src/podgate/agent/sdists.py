"""Files from a package's source distribution. pip and uv would build the package, or run its setup, to fetch it."""

from __future__ import annotations

import http.client
import os
import re
import shutil
import ssl
import tarfile
import urllib.parse
import urllib.request
from typing import Any, Mapping

from podgate.agent import files, indexes, uv
from podgate.agent.protocol import AgentError
from podgate.agent.work import Meter

SECONDS = 180


def fetch(tool: uv.Uv, env: Mapping[str, str], pin: str, sha256: str, scratch: str) -> str:
    """From the pod's own index. uv says where the file is, and without dependencies does not look inside it."""
    Meter(f"finding {pin}")
    with open(os.path.join(scratch, "wanted.txt"), "w") as wanted:
        wanted.write(pin)
    flags = ["--no-deps", "--no-binary=:all:", "--python-version=3.11", "--format=pylock.toml"]
    found = re.search(
        r'^sdist = .*?\b(url|path) = "([^"]+)"', tool(scratch, "pip", "compile", *flags, wanted.name), re.M
    )
    if not found:
        raise AgentError(f"the package index has no source of {pin}")
    path = os.path.join(scratch, found[2] if found[1] == "path" else "source.tar.gz")
    if found[1] == "url":
        try:
            with _open(found[2], env) as reply, open(path, "wb") as file:
                meter = Meter(f"downloading {pin}", int(reply.headers.get("Content-Length") or 0) or None)
                file.writelines(meter.counting(iter(lambda: reply.read(1 << 20), b"")))
        except (OSError, http.client.HTTPException) as error:
            raise AgentError(f"{pin} could not be downloaded: {error}") from None
    if files.sha256_of(path) != sha256:
        raise AgentError(f"the index's source of {pin} does not have the pinned hash")
    return path


def unpack(archive: str, pattern: str, folder: str) -> None:
    """Each file that the pattern matches, under the name that its group gives."""
    with tarfile.open(archive, "r|gz") as members:
        for member in members:
            if (match := re.fullmatch(pattern, member.name)) and (source := members.extractfile(member)):
                path = os.path.join(folder, match[1])
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "wb") as file:
                    shutil.copyfileobj(source, file)


def _open(url: str, env: Mapping[str, str]) -> Any:
    """uv leaves an index's password out of the addresses that it prints."""
    passwords = urllib.request.HTTPPasswordMgrWithPriorAuth()
    for address in " ".join(env.get(name, "") for name in indexes.UV_INDEXES).split():
        if (index := urllib.parse.urlsplit(address)).username:
            user, password = (urllib.parse.unquote(part or "") for part in (index.username, index.password))
            host = f"{index.scheme}://{index.netloc.rpartition('@')[2]}"
            passwords.add_password(None, host, user, password, is_authenticated=True)
    secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=env.get("SSL_CERT_FILE")))
    opener = urllib.request.build_opener(secure, urllib.request.HTTPBasicAuthHandler(passwords))
    return opener.open(url, timeout=SECONDS)
