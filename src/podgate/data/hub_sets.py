"""A data set on the Hub, by the names that its page shows."""

import fnmatch
import re
from pathlib import Path, PurePosixPath
from typing import Any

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


def is_data_file(name: str) -> bool:
    return bool(DATA_FILE.fullmatch(name)) and not NOT_ROWS.search(name)


def of_side(names: list[str], side: str, split: str | None = None) -> list[str]:
    """The files that are called after a split. Where none is called after any, all are meant."""

    def called(words: tuple[str, ...]) -> list[str]:
        return [
            name
            for name in names
            if re.search(rf"(?<![a-z])(?:{'|'.join(map(re.escape, words))})(?![a-z])", name.lower())
        ]

    is_divided = any(called(words) for words in SPLITS.values())
    return called((split.lower(),) if split else SPLITS[side]) or (
        [] if is_divided or split not in (None, "train") else names
    )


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
            names = (
                fnmatch.filter(names, match["file"])
                if match["file"]
                else _chosen(repo, names, configs, side, config, split)
            )
        files = [Path(hf_hub_download(repo, name, repo_type="dataset", revision=commit)) for name in names]
    except (OSError, ValueError, httpx2.HTTPError) as error:
        message = (
            f"{written} is no file here, and could not be fetched from the Hub: {str(error).splitlines()[0]}"
        )
        raise UsageError("file.missing", message, "Check the name, and HF_TOKEN.") from None
    part = f"/{match['file']}" if match["file"] else f":{split or SPLITS[side][0]}"
    return f"hf://datasets/{repo}@{commit}{part}", files


def _chosen(
    repo: str, names: list[str], configs: Any, side: str, config: str | None, split: str | None
) -> list[str]:
    """By the list of configs in its card, or with none, by its folders and the names of its files."""
    names = list(filter(is_data_file, names))
    if not configs:
        inside = [name for name in names if not config or name.startswith(f"{config}/")]
        found = of_side(inside, side, split)
        folders = sorted({name.partition("/")[0] for name in found if "/" in name})
        if folders[1:]:
            raise UsageError(
                "config.invalid", f"{repo} has rows in {', '.join(folders)}", "Name one as data.config."
            )
        offered = ", ".join(inside[:8]) or "none"
    else:
        listed = {one["config_name"]: one for one in configs}
        usual = next(
            (
                name
                for name, one in listed.items()
                if one.get("default") or name == "default" or len(listed) == 1
            ),
            None,
        )
        if (config or usual) not in listed:
            raise UsageError(
                "config.invalid", f"{repo} has the configs {', '.join(listed)}", "Name one as data.config."
            )
        patterns = _patterns(listed[config or usual])
        wanted = next((name for name in ([split] if split else SPLITS[side]) if name in patterns), None)
        found = [
            name
            for name in names
            if any(fnmatch.fnmatch(name, one) for one in patterns.get(wanted or "", []))
        ]
        if not patterns:
            folder = listed[config or usual].get("data_dir", "")
            found = of_side([name for name in names if name.startswith(folder)], side, split)
        offered = ", ".join(patterns) or "none"
    if not found:
        message = f"{repo} has no split called {split or SPLITS[side][0]}. It has: {offered}"
        raise UsageError("file.missing", message, f"Name one, as in {repo}:SPLIT.")
    return found


def _patterns(config: dict[str, Any]) -> dict[str, list[str]]:
    """By split. A card may give a path, a list of paths, or a list of splits with theirs."""
    given, folder = config.get("data_files") or [], config.get("data_dir") or ""
    found: dict[str, list[str]] = {}
    for entry in given if isinstance(given, list) else [given]:
        split, paths = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        for path in paths if isinstance(paths, list) else [paths]:
            found.setdefault(split, []).append(str(PurePosixPath(folder, path)).replace("**/", "*"))
    return found
