"""Every finding code in the source, with the pages that name it, or else its message."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from tables import table

FOLDERS = ("src/podgate", "flows", "tasks", "blocks")
# These take a code and then a message. A finding has its severity between.
RAISERS = {"Finding": 2} | dict.fromkeys(
    ("Problem", "PodgateError", "UsageError", "Blocked", "PodLost", "PodError"), 1
)
# Any other string of this shape is a code too, unless it names a file or is one of the few that follow.
CODE = re.compile(r"[a-z]+\.(?!(?:cfg|db|git|jsonl?|lock|log|pth?|pyz?|sh|toml|txt|yaml)$)[a-z_]+")
NO_CODES = {
    "memory.total",
    "memory.used",
    "utilization.gpu",
    "podgate.trainer",
    "resources.strategy",
    "train.use_liger_kernel",
    "validator.verdict",
}
# There such strings are keys and columns.
OF_KEYS = ("src/podgate/recipes", "src/podgate/ledger")
JOB_FAILED = {"KIND.failed": "A job failed on the pod. KIND is the run's, such as sync, upload or verify"}
# What each code that is put together at run time can come to.
COMPOSED = {
    "f'{prefix}.{how}'": {
        "leakage.exact": "Training has the whole prompt of an eval row",
        "leakage.near": "Training has a prompt much like that of an eval row",
        "leakage.lineage": "An eval row shares its group with training",
        "benchmark.exact": "Training has the whole prompt of a benchmark's row",
        "benchmark.near": "Training has a prompt much like that of a benchmark's row",
    },
    "f'recipe.{key}'": dict.fromkeys(
        ("recipe.optimizer", "recipe.dtype"), "… cannot run here, so the run uses …"
    ),
    "f'compare.{code}'": {
        "compare.batch": "The runs differ in effective batch",
        "compare.data": "The runs differ in data",
        "compare.libraries": "The runs differ in libraries",
    },
    "f'verify.{code}'": {
        "verify.empty": "One side has no files, so nothing was compared",
        "verify.missing": "Some files are only on the pod",
        "verify.different": "Some files differ",
        "verify.extra": "Some files are only in the archive",
    },
    "f'{self.kind}.failed'": JOB_FAILED,
    "f'{run.kind}.failed'": JOB_FAILED,
}
# For codes that have many messages, or one that cannot be read off the source.
MEANINGS = {
    "adapter.mismatch": "The adapter to start from does not fit this model or recipe",
    "archive.failed": "A checkpoint was not archived. The training goes on",
    "call.invalid": "The command line or a flow's parameters are wrong",
    "config.invalid": "A key is missing, or has a value that it cannot have",
    "config.syntax": "The file is not YAML or JSON",
    "config.unknown_key": "There is no such key. The nearest valid one is named",
    "file.unusable": "The system refused a file operation on this machine",
    "internal": "A fault in podgate itself",
    "loss.unreadable": "A loss in the log is not a number",
    "mirror.failed": "The copy of the run's progress in `output_dir` cannot be written",
    "pod.failed": "The pod answered a step with a failure",
    "pod.passed_over": "A pod does not fit the run, which uses others",
    "resume.passed_over": "Not every checkpoint is whole, so an earlier one is used",
    "reward.import": "The reward function's file cannot be imported",
    "reward.model": "The reward model cannot be loaded or used",
    "train.bad_output": "The output cannot be sealed: it is unreadable, or its weights are unsound",
    "train.crashed": "The trainer raised an error. The log has the traceback",
    "train.failed": "The job ended with a failure, and named no cause of its own",
    "train.unsound": "The saved weights are damaged or not finite",
}


def page(root: Path) -> Iterator[str]:
    pages = {
        path.name: path.read_text() for path in sorted(root.glob("docs/*.md")) if path.stem != "reference"
    }
    messages: dict[str, list[str]] = {}
    for path in sorted(path for folder in FOLDERS for path in (root / folder).rglob("*.py")):
        for code, message in _codes(path.read_text(), path.relative_to(root).as_posix()):
            messages.setdefault(code, []).append(message)
    rows = []
    for code, texts in sorted(messages.items()):
        links = ", ".join(f"[{name[:-3]}]({name})" for name, text in pages.items() if f"`{code}`" in text)
        worded = dict.fromkeys(text.rstrip(".:") for text in texts if len(re.findall(r"\w\w+", text)) > 1)
        said = " / ".join(f"“{text}”" for text in worded)
        if not (told := links or MEANINGS.get(code) or re.sub(r"[<*\[]", r"\\\g<0>", said)):
            raise SystemExit(
                f"Nothing explains `{code}`. Name it in a page, or add it to MEANINGS or NO_CODES."
            )
        rows.append([f"`{code}`", told])
    yield "## Finding codes\n"
    yield "A finding's own message says what happened and how to mend it. Here … stands for a name or a number.\n"
    yield table(["Code", "Page or message"], rows)


def _codes(source: str, path: str) -> Iterator[tuple[str, str]]:
    nodes = list(ast.walk(ast.parse(source)))
    assigned = [
        (node.lineno, target.id, node.value)
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    ]

    def text(node: ast.expr) -> str:
        """With … for whatever is known only at run time."""
        match node:
            case ast.Constant(value=str(value)):
                return value.partition("\n")[0]
            case ast.JoinedStr(values=parts):
                return "".join(map(text, parts))
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return text(left) + text(right)
            case ast.Call(func=ast.Name(id="examples" | "listed"), args=[heading, *_]):
                return text(heading)
            case ast.Name(id=name) if name in ("message", "heading") or name.isupper():
                earlier = [one for one in assigned if one[1] == name and one[0] < node.lineno]
                return text(max(earlier, key=lambda one: one[0])[2]) if earlier else "…"
        return "…"

    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id=name), args=[code, *_]) if len(node.args) > RAISERS.get(name, 99):
                if isinstance(code, ast.JoinedStr):
                    yield from COMPOSED[ast.unparse(code)].items()
                elif text(code) not in ("", "…"):
                    yield text(code), text(node.args[RAISERS[name]])
            case ast.Constant(value=str(value)) if CODE.fullmatch(value):
                if value not in NO_CODES and not path.startswith(OF_KEYS):
                    yield value, ""
