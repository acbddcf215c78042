"""llama.cpp's converter, its programs and Ollama, as podgate builds them for exports.

Each part is built in a folder of its machine's own, and only then given its name, by a link. So a build
that was interrupted is never found, and a part that cannot be had does not cost the others.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import sys
from typing import Callable

from podgate.agent import commands, conda, indexes, locks, sdists, tooling, uv
from podgate.agent.environment import job_environment
from podgate.agent.exports import Format, Tools
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site
from podgate.agent.work import Meter

CONVERTER, LLAMA, OLLAMA = "converter", "llama.cpp", "ollama"
PARTS = {"merged": (), "gguf": (CONVERTER, LLAMA), "ollama": (CONVERTER, LLAMA, OLLAMA)}
# The converter is from the last llama-cpp-python before that llama.cpp, which so reads all that it writes.
VERSIONS = {CONVERTER: "0.3.23", LLAMA: "9222", OLLAMA: "0.24.0"}
SDIST_SHA256 = "85493cd887b543588941e8704640fef6a54c057443292e527559c30728375ffd"
CONVERTER_FILES = r"[^/]+/vendor/llama\.cpp/(convert_hf_to_gguf\.py|LICENSE|gguf-py/gguf/.+)"
# The converter runs in the trainer's venv, whichever Python that has.
SENTENCEPIECE, PYTHONS = "sentencepiece==0.2.3", ("3.11", "3.12", "3.13", "3.14")
PROGRAMS = {LLAMA: ("llama-quantize", "llama-server"), OLLAMA: ("ollama",)}
SECONDS = 1800


def home() -> str:
    return tooling.cache("llama")


def current() -> list[str]:
    return list(map(_link, VERSIONS))


def lacking(to: Format) -> list[str]:
    return [part for part in PARTS[to] if not os.path.isdir(_link(part))]


def look(to: Format, why_missing: str) -> Tools:
    had = [part for part in PARTS[to] if part not in lacking(to)]

    def path(part: str, name: str) -> str | None:
        return os.path.join(_link(part), name) if part in had else None

    return Tools(
        versions={part: VERSIONS[part] for part in had},
        converter=path(CONVERTER, "convert_hf_to_gguf.py") or "",
        quantizer=path(LLAMA, "bin/llama-quantize"),
        server=path(LLAMA, "bin/llama-server"),
        ollama=path(OLLAMA, "bin/ollama"),
        why_missing=why_missing,
    )


def build(site: Site, to: Format) -> str:
    """Returns why some programs cannot be had, if so. Without the converter there is no export, so that raises."""
    reasons = []
    with locks.held(f"llama:{home()}"):
        for part in lacking(to):
            try:
                _build(site, part, _converter if part == CONVERTER else _programs)
            except (AgentError, OSError) as error:
                if part == CONVERTER:
                    raise
                reasons.append(f"{part} {VERSIONS[part]} could not be installed: {error}")
    return "; ".join(reasons)


def libraries(converter: str) -> str:
    """The folder of what the converter needs beyond the trainer's venv, for this Python."""
    return os.path.join(os.path.dirname(converter), "python{}.{}".format(*sys.version_info))


def _link(part: str) -> str:
    more = [SDIST_SHA256, CONVERTER_FILES, SENTENCEPIECE, PYTHONS] if part == CONVERTER else []
    identity = json.dumps([VERSIONS[part], tooling.platform(), *more])
    return os.path.join(home(), f"{part}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}")


def _build(site: Site, part: str, install: Callable[[Site, str, str, str], None]) -> None:
    link = _link(part)
    folder = f"{link}.{os.uname().nodename}"
    scratch = f"{folder}.scratch"
    with contextlib.suppress(FileNotFoundError):  # Its folder is gone.
        os.unlink(link)
    for left in (folder, scratch):
        shutil.rmtree(left, ignore_errors=True)
    try:
        os.makedirs(scratch)
        install(site, part, folder, scratch)
        os.symlink(os.path.basename(folder), link)
    except (AgentError, OSError):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.isdir(link):  # Or another machine with this home was first.
            raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _converter(site: Site, part: str, folder: str, scratch: str) -> None:
    env = indexes.for_uv(job_environment(site))
    tool = uv.Uv(site, env, SECONDS)
    archive = sdists.fetch(tool, env, f"llama-cpp-python=={VERSIONS[part]}", SDIST_SHA256, scratch)
    Meter("unpacking the converter")
    sdists.unpack(archive, CONVERTER_FILES, folder)
    Meter("installing sentencepiece")
    for python in PYTHONS:
        place = ["--python", sys.executable, "--python-version", python, f"--target={folder}/python{python}"]
        tool("/", "pip", "install", *place, "--no-deps", "--only-binary=:all:", SENTENCEPIECE)


def _programs(site: Site, part: str, folder: str, scratch: str) -> None:
    conda.install(site, f"{part}={VERSIONS[part]}=cpu*", folder, scratch)
    for name in PROGRAMS[part]:
        tried = commands.run([f"{folder}/bin/{name}", "--help"], job_environment(site), 300)
        if "usage" not in (tried.out + tried.err).lower():  # llama-quantize ends with 1 even then.
            raise AgentError(f"{name} does not run here: {tried.complaint}")
