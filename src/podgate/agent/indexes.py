"""The pod's package indexes. uv does not read pip's settings, and those are often where a mirror is named."""

from __future__ import annotations

import os
from typing import Mapping

from podgate.agent import files

UV_INDEXES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
# pip's name for a setting, uv's variable, and what separates its values there.
SETTINGS = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_INDEX", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
}
VARIABLES = (*UV_INDEXES, "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST")


def for_uv(env: Mapping[str, str]) -> dict[str, str]:
    """With pip's settings as uv's, unless the pod names an index to uv itself."""
    config = env.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    own = [env.get("UV_CONFIG_FILE"), f"{config}/uv/uv.toml", "/etc/uv/uv.toml"]
    found = {"UV_SYSTEM_CERTS": "1"}
    if any(map(env.get, UV_INDEXES)) or any("index" in (files.read_text(path) or "") for path in own if path):
        return {**found, **env}
    pip = _of_pip(env, config)
    found.update(
        {name: glue.join(pip[key].split()) for key, (name, glue) in SETTINGS.items() if pip.get(key)}
    )
    if "UV_INDEX" in found:
        found["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # As pip chooses among indexes.
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        found["UV_OFFLINE"] = "1"
    return {**found, **env}


def _of_pip(env: Mapping[str, str], config: str) -> dict[str, str]:
    import configparser  # Slow to import, and only an install needs it.

    shared = [f"{folder}/pip/pip.conf" for folder in (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    paths = [*shared, "/etc/pip.conf", os.path.expanduser("~/.pip/pip.conf"), f"{config}/pip/pip.conf"]
    named, parser = env.get("PIP_CONFIG_FILE", ""), configparser.RawConfigParser()
    parser.read([] if named == os.devnull else [*paths, named], encoding="utf-8")
    given = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    given += [(name[4:], value) for name, value in env.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in given}
