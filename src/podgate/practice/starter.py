"""The files that a workspace starts with."""

import json
import re
from pathlib import Path

from podgate.errors import UsageError
from podgate.practice import instructions, toolcalls
from podgate.workspace.folder import CONFIG, PACKAGED

USUAL = "assistant"
RECIPE = "recipes/toolcaller-cpu.yaml"  # The demo's.
ABOUT_DATA = """\
# Generated data

`podgate init` generates these files, as a template needs them. No person labelled them and no real traffic is in them.

| File | Rows |
|---|---|
| `instructions.jsonl` | Small tasks on lists of words |
| `train.jsonl`, `eval.jsonl` | Requests to decide as `call`, `no_tool`, `clarify` or `unsupported`, phrased apart |
| `preferences.jsonl` | The training requests, each with its right answer and a wrong one |
| `labelled.jsonl` | Each of those answers alone, labelled true or false |
| `documents.jsonl` | The training rows in prose |
"""
GENERATED = {
    "instructions": instructions.generate,
    "train": lambda: toolcalls.generate()["train"],
    "eval": lambda: toolcalls.generate()["eval"],
    "preferences": toolcalls.preferences,
    "labelled": toolcalls.labelled,
    "documents": toolcalls.documents,
}


def configuration_files() -> dict[str, str]:
    return {name: (PACKAGED / name).read_text() for name in (CONFIG, "prefect.yaml")}


def templates() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PACKAGED.glob("recipes/*.yaml"))}


def template_files(name: str) -> dict[str, str]:
    """The recipe, and then the generated data that it names."""
    if name not in (known := templates()):
        raise UsageError(
            "call.invalid", f"There is no template `{name}`", f"Choose from: {', '.join(known)}."
        )
    recipe = known[name].read_text()
    data = {
        f"data/{stem}.jsonl": "".join(json.dumps(row) + "\n" for row in GENERATED[stem]())
        for stem in dict.fromkeys(re.findall(r"\.\./data/(\w+)\.jsonl", recipe))
    }
    return {f"recipes/{name}.yaml": recipe, **data, **({"data/README.md": ABOUT_DATA} if data else {})}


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
