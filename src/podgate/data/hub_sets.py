"""A data set on the Hub, by the names that its page shows."""

import fnmatch
import re
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, TypeAdapter

from podgate.errors import UsageError

NAME = re.compile(
    r"(?:hf://datasets/)?(?P<repo>\w[\w.-]*/[\w.-]+)(?:@(?P<revision>[^:/]+))?(?::(?P<split>[\w.-]+)|/(?P<file>.+))?"
)
DATA_FILE = re.compile(r".*\.(?:parquet|jsonl|ndjson|json|csv|tsv|txt)(?:\.gz)?", re.I)
NOT_ROWS = re.compile(
    r"(?:^|/)(?:[._]|(?:dataset_info|dataset_infos|dataset_dict|state|config)\.json$)|\.meta\.json$"
)
SPLITS = {
    "train": ("train", "training"),
    "dev": ("validation", "valid", "dev", "val"),
    "eval": ("test", "eval"),
}
SECONDS = 30


class _SplitFiles(BaseModel, coerce_numbers_to_str=True):
    split: str
    path: str | list[str]


class _Config(BaseModel, coerce_numbers_to_str=True):
    """As a data set's card lists it."""

    config_name: str
    default: bool | None = None
    data_dir: str | None = None
    data_files: str | _SplitFiles | list[str | _SplitFiles] | None = None

    def patterns(self) -> dict[str, list[str]]:
        """By split. A path that names none is train's."""
        found: dict[str, list[str]] = {}
        given = self.data_files or []
        for entry in given if isinstance(given, list) else [given]:
            split, paths = ("train", entry) if isinstance(entry, str) else (entry.split, entry.path)
            for path in [paths] if isinstance(paths, str) else paths:
                pattern = str(PurePosixPath(self.data_dir or "", path)).replace("**/", "*")
                found.setdefault(split, []).append(pattern)
        return found


def is_data_file(name: str) -> bool:
    return bool(DATA_FILE.fullmatch(name)) and not NOT_ROWS.search(name)


def of_side(names: list[str], side: str, split: str | None = None) -> list[str]:
    """The files that are called after a split. Where none is called after any, all are meant."""

    def called(words: tuple[str, ...]) -> list[str]:
        pattern = rf"(?<![a-z])(?:{'|'.join(map(re.escape, words))})(?![a-z])"
        return [name for name in names if re.search(pattern, name.lower())]

    is_whole = split in (None, "train") and not any(map(called, SPLITS.values()))
    return called((split.lower(),) if split else SPLITS[side]) or (names if is_whole else [])


def fetch(written: str, side: str, config: str | None, split: str | None) -> tuple[str, list[Path]]:
    """Its name at the commit that it has now, and its files."""
    import httpx2
    from huggingface_hub import HfApi, hf_hub_download

    if (match := NAME.fullmatch(written)) is None:
        fix = "Write OWNER/NAME, OWNER/NAME:SPLIT or hf://datasets/OWNER/NAME@REVISION/FILE."
        raise UsageError("config.invalid", f"{written} does not name a data set", fix)
    repo, commit, split = match["repo"], match["revision"], match["split"] or split
    try:
        if match["file"] and "*" not in match["file"] and re.fullmatch("[0-9a-f]{40}", commit or ""):
            names = [match["file"]]
        else:
            info = HfApi().dataset_info(repo, revision=commit, timeout=SECONDS)
            commit, names = info.sha, sorted(file.rfilename for file in info.siblings or [])
            configs = info.card_data.get("configs") if info.card_data else None
            if match["file"]:
                names = fnmatch.filter(names, match["file"])
            else:
                names = _chosen(repo, names, configs, side, config, split)
        files = [Path(hf_hub_download(repo, name, repo_type="dataset", revision=commit)) for name in names]
    except (OSError, ValueError, httpx2.HTTPError) as error:
        cause = str(error).splitlines()[0]
        message = f"{written} is no file here, and could not be fetched from the Hub: {cause}"
        raise UsageError("file.missing", message, "Check the name, and HF_TOKEN.") from None
    part = f"/{match['file']}" if match["file"] else f":{split or SPLITS[side][0]}"
    return f"hf://datasets/{repo}@{commit}{part}", files


def _chosen(
    repo: str, names: list[str], configs: object, side: str, config: str | None, split: str | None
) -> list[str]:
    """By the list of configs in its card, or with none, by its folders and the names of its files."""
    names = list(filter(is_data_file, names))
    fix = "Name one as data.config."
    if not configs:
        offered = [name for name in names if not config or name.startswith(f"{config}/")]
        found, offered = of_side(offered, side, split), offered[:8]
        folders = sorted({name.partition("/")[0] for name in found if "/" in name})
        if folders[1:]:
            raise UsageError("config.invalid", f"{repo} has rows in {', '.join(folders)}", fix)
    else:
        listed = {one.config_name: one for one in TypeAdapter(list[_Config]).validate_python(configs)}
        usual = (name for name, one in listed.items() if one.default or name == "default" or len(listed) == 1)
        if (chosen := listed.get(config or next(usual, ""))) is None:
            raise UsageError("config.invalid", f"{repo} has the configs {', '.join(listed)}", fix)
        offered = list(patterns := chosen.patterns())
        wanted = next(filter(None, map(patterns.get, [split] if split else SPLITS[side])), [])
        found = [name for name in names if any(fnmatch.fnmatch(name, one) for one in wanted)]
        if not patterns:
            found = of_side([name for name in names if name.startswith(chosen.data_dir or "")], side, split)
    if not found:
        has = ", ".join(offered) or "none"
        message = f"{repo} has no split called {split or SPLITS[side][0]}. It has: {has}"
        raise UsageError("file.missing", message, f"Name one, as in {repo}:SPLIT.")
    return found
