"""The table of finding codes, held against the source."""

import ast
import re

from podgate import codes
from podgate.agent import rules
from podgate.agent.run_folder import NO_CUDA
from podgate.data.checking import NEVER_ALLOWED
from podgate.fleet.bundles import SOURCE

# Any string of this shape is a code, unless it names a file or is one of the few that follow.
CODE = re.compile(r"[a-z]+\.(?!(?:cfg|db|git|jsonl?|lock|log|pth?|pyz?|sh|toml|txt|yaml)$)[a-z_]+")
NO_CODES = {"memory.total", "memory.used", "utilization.gpu", "resources.strategy", "train.use_liger_kernel"}
NO_CODES |= {
    "validator.verdict",
    "prefect.task_runs",
    "prefect.flow_runs",
    "prefect.engine",
    "index.html",
    "llama.cpp",
    "tokenizer.model",
    "branch.head",
    "branch.oid",
}
NO_CODES |= {"prefect.flow_runs", "prefect.engine", "index.html"}
RAISERS = {"Finding", "Problem", "PodgateError", "UsageError", "Blocked", "PodLost", "PodError"}
# These are put together at run time, or only logged.
COMPOSED = {f"{kind}.failed" for kind in codes.KINDS} | {
    *("benchmark.exact", "benchmark.near", "leakage.exact", "leakage.near", "leakage.lineage"),
    *("compare.batch", "compare.data", "compare.libraries", "recipe.dtype", "recipe.optimizer"),
    *(NO_CUDA, "notify.failed"),
}


def written(folder=SOURCE):
    files = [file for root in (folder, *folder.glob("*/")) for file in root.rglob("*.py")]
    for file in set(files) - {SOURCE / "codes.py"}:
        has_keys = {"recipes", "ledger"} & set(file.parts)  # There such strings are also keys and columns.
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Call(func=ast.Name(id=name), args=[ast.Constant(value=str(code)), *_]) if (
                    name in RAISERS
                ):
                    yield code
                case ast.Constant(value=str(code)) if CODE.fullmatch(code) and not has_keys:
                    if code not in NO_CODES and not code.startswith("podgate."):
                        yield code


def test_the_table_has_every_code_and_no_other():
    assert set(written()) | COMPOSED == set(codes.CODES)


def test_it_says_rightly_what_can_be_allowed():
    allowable = {name for name, code in codes.CODES.items() if code.allowable}
    assert allowable >= {*written(SOURCE / "agent/rules"), *rules.VENV_CODES}
    assert not allowable & NEVER_ALLOWED
