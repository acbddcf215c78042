"""Write a workspace that trains as it is."""

import json
from pathlib import Path

from podgate.errors import UsageError
from podgate.practice import toolcalls
from podgate.workspace.folder import CONFIG, PACKAGED

RECIPE = "recipes/toolcaller-cpu.yaml"
ABOUT_DATA = """\
# Generated data

`podgate init` generated these rows from templates. No person labelled them and no real traffic is in them.
Each asks for one of four decisions: `call`, `no_tool`, `clarify` or `unsupported`.
The phrasings in `eval.jsonl` never occur in `train.jsonl`.
`preferences.jsonl` has the training requests, each with its right answer and a wrong one.
`labelled.jsonl` has each of those answers alone, labelled true or false. `documents.jsonl` has the training rows in prose.
"""


def configuration_files() -> dict[str, str]:
    return {name: (PACKAGED / name).read_text() for name in (CONFIG, "prefect.yaml")}


def starter_files() -> dict[str, str]:
    files = {
        **configuration_files(),
        **{f"recipes/{path.name}": path.read_text() for path in sorted(PACKAGED.glob("recipes/*.yaml"))},
        "data/README.md": ABOUT_DATA,
    }
    derived = (toolcalls.preferences, toolcalls.labelled, toolcalls.documents)
    for split, rows in {**toolcalls.generate(), **{make.__name__: make() for make in derived}}.items():
        files[f"data/{split}.jsonl"] = "".join(json.dumps(row) + "\n" for row in rows)
    return files


def write_workspace(root: Path, files: dict[str, str]) -> None:
    """Write all of the files or, if one would replace something else, none."""
    paths = {root / name: text.encode() for name, text in files.items()}
    taken = [str(path) for path, text in paths.items() if path.exists() and path.read_bytes() != text]
    if taken:
        fix = "Nothing was written. Name an empty folder: podgate init FOLDER."
        raise UsageError("init.exists", f"init would replace {', '.join(taken)}", fix)
    for path, text in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
