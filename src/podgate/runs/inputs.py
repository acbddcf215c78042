"""Find a recipe's data, wherever it lies, and put it through the data gate."""

import hashlib
import re
from pathlib import Path

from podgate.agent import files
from podgate.agent.findings import Finding, demote
from podgate.data import checking, versions
from podgate.data.settings import DataGates
from podgate.errors import UsageError
from podgate.fleet.inventory import Fleet
from podgate.fleet.lab import Lab
from podgate.recipes.recipe import Data
from podgate.workspace.folder import resolve, state_folder

HUB_FILE = re.compile(r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)@(?P<revision>[0-9a-f]{40})/(?P<file>.+)")


def data_store(fleet: Fleet) -> Path:
    return state_folder(fleet.root) / "data"


def check_data(lab: Lab, data: Data, rules: DataGates, beside: Path, freeze: bool) -> checking.Report:
    """Relative paths start at the folder of the file `beside`."""
    tools = rules.tool_schema_path and str(resolve(rules.tool_schema_path, beside))
    written = data.model_dump(include={"train", "dev", "eval"}, exclude_none=True)
    paths = {name: _local(lab, place, beside) for name, place in written.items()}
    names = {name: place for name, place in written.items() if paths[name] != resolve(place, beside)}
    sidecar, unknown = resolve(data.meta, beside) if data.meta else None, []
    if data.dataset:
        version = versions.find_version(lab.fleet.root, lab.ledger, data.dataset)
        paths, sidecar = version.files(), version.sidecar
        exported = next(
            e for e in lab.ledger.datasets.all() if (e.name, e.version) == (version.name, version.id)
        )
        if exported.inventory and not tools and not rules.tool_schema_hash:
            tools = exported.inventory
            if not Path(tools).exists():
                message, tools = f"The tool inventory {tools} is gone, so a change of it cannot be seen", None
                unknown = [
                    Finding(
                        "data.inventory_changed", "unknown", message, "Name it with gates.tool_schema_path."
                    )
                ]
    benchmarks = [str(_local(lab, place, beside)) for place in rules.benchmarks]
    rules = rules.model_copy(update={"tool_schema_path": tools, "benchmarks": benchmarks})
    report = checking.check(
        paths, rules, lab.fleet.policy.allow, sidecar, data_store(lab.fleet) if freeze else None, names
    )
    report.findings += demote(unknown, lab.fleet.policy.allow)
    report.dataset = str(version) if data.dataset else None
    return report


def _local(lab: Lab, place: str, beside: Path) -> Path:
    if place.startswith("hf:"):
        return _from_hub(place)
    name, colon, path = place.partition(":")
    if not colon or "/" in name or resolve(place, beside).exists():
        return resolve(place, beside)
    pod = lab.fleet.pod(name)
    copy = (
        data_store(lab.fleet) / "fetched" / hashlib.sha256(place.encode()).hexdigest()[:16] / Path(path).name
    )
    files.write_atomically(str(copy), lab.link(pod).remote(files.read)(str(Path(pod.workspace, path))))
    return copy


def _from_hub(place: str) -> Path:
    import httpx2
    from huggingface_hub import hf_hub_download

    match = HUB_FILE.fullmatch(place)
    if match is None:
        fix = "Write hf://datasets/OWNER/NAME@COMMIT/FILE, with all 40 characters of the commit."
        raise UsageError("config.invalid", f"{place} does not name a file at a pinned revision", fix)
    try:
        return Path(
            hf_hub_download(match["repo"], match["file"], repo_type="dataset", revision=match["revision"])
        )
    except (OSError, ValueError, httpx2.HTTPError) as error:
        cause = str(error).splitlines()[0]
        raise UsageError(
            "file.missing", f"{place} could not be fetched: {cause}", "Check the name, and HF_TOKEN."
        ) from None
