"""The rules by which scanned data is judged."""

from collections.abc import Iterator

import numpy as np

from podgate.agent.findings import Finding, Severity
from podgate.data.keys import UNUSED
from podgate.data.scanning import EXAMPLES, Scan, Tally
from podgate.report.document import count

MEND = "Mend or remove them."
# For each code: its severity, what is said of the rows, and the fix.
ROW_PROBLEMS: dict[str, tuple[Severity, str, str]] = {
    "data.unreadable": ("error", "The file cannot be read", "Mend that, or copy the file again."),
    "data.malformed": ("error", "{rows} cannot be read", MEND),
    "data.empty_answer": ("error", "An answer is empty in {rows}", MEND),
    "data.same_sides": ("error", "Chosen equals rejected in {rows}", MEND),
    "data.bad_reward": ("error", "The reward is no finite number in {rows}", MEND),
    "data.wrong_kind": (
        "error",
        "{rows} cannot be used for this method",
        "Leave that source out, or change the method.",
    ),
    "data.not_text": (
        "error",
        "An image, a sound or a video is in {rows}, and the model would never see it",
        "podgate trains on text alone. Leave those rows out.",
    ),
    "data.unhonoured": (
        "error",
        "A key in {rows} changes what should be learned, and podgate cannot act on it",
        "Put what it says into the messages, or if it does not matter, map it: `--column ignore=KEY`, or `data.columns`.",
    ),
    "data.template_markers": (
        "error",
        "A chat template's markers are in the text of {rows}, and the model's template would add its own",
        "Write the turns as `messages`, without markers. If the rows are about such markers, allow this code.",
    ),
    "data.unused_key": (
        "warning",
        "Keys that the model is not trained on are in {rows}",
        "If one should be, map it with --column or `data.columns`. `ignore` there takes the others.",
    ),
    "capture.invalid": (
        "error",
        "{rows} failed validation",
        "Correct those captures, or reject them with `podgate data review FOLDER`.",
    ),
    "data.pending": (
        "error",
        "No review has accepted {rows}",
        "Run `podgate data review FOLDER`, and export again.",
    ),
    "data.credential": ("error", "There is a credential in {rows}", "Revoke it, and export with --redact."),
    "data.personal": (
        "warning",
        "There is personal data in {rows}",
        "`podgate data export FILE --as sft --name NAME --redact` removes it.",
    ),
}
LEAKS = {
    "exact": "Training has the whole prompt of {rows}",
    "near": "Training has a paraphrase, or the same request, of {rows}",
    "lineage": "Training shares a lineage group with {rows}",
}
IMBALANCE = 5
KEYS_NAMED = 100


def row_findings(problems: Tally, noun: str = "row") -> Iterator[Finding]:
    """Where there are several splits, `noun` says which, as in "dev row"."""
    for code, number in problems.counts.items():
        severity, heading, fix = ROW_PROBLEMS[code]
        heading, examples = heading.format(rows=count(number, noun)), problems.examples[code][:EXAMPLES]
        if code == UNUSED and problems.keys:  # The examples could all show the same one.
            names = ", ".join(list(problems.keys)[:KEYS_NAMED])
            heading += f": {names}{' and more' * (len(problems.keys) > KEYS_NAMED)}"
            examples = examples[:1]
        yield Finding(code, severity, listed(heading, examples, number), fix)


def listed(heading: str, examples: list[str], total: int) -> str:
    more = [f"and {total - len(examples):,} more"] if total > len(examples) else []
    return "\n".join([heading, *examples, *more])


def distinct(scan: Scan) -> int:
    return len(np.unique(_hashes(scan)[:, 0]))


def file_findings(name: str, scan: Scan, noun: str = "row") -> Iterator[Finding]:
    """What shows only when its rows are compared with one another."""
    if len(scan.kinds) > 1:
        kinds = ", ".join(f"{number:,} {kind}" for kind, number in scan.kinds.items())
        fix = "Put each kind in a file of its own."
        yield Finding("data.mixed", "error", f"{name} mixes kinds of row: {kinds}", fix)
    for code, heading, later, first in _clashes(scan):
        if len(later):
            pairs = zip(later[:EXAMPLES], first, strict=False)
            examples = [f"{name}:{scan.lines[a]} and line {scan.lines[b]}" for a, b in pairs]
            message = listed(heading.format(rows=count(len(later), noun)), examples, len(later))
            fix = (
                "Remove the repeats, or export with --dedupe."
                if code == "data.duplicates"
                else "Keep the ones that you mean."
            )
            yield Finding(code, "warning", message, fix)
    labels = scan.labels
    if labels and max(labels.values()) > IMBALANCE * (min(labels.values()) if len(labels) > 1 else 2):
        message = f"The {noun}s of {name} are lopsided: " + ", ".join(
            f"{n:,} {label}" for label, n in labels.most_common(8)
        )
        yield Finding("data.imbalance", "warning", message, "Add rows of the rarer classes.")


def leak_findings(
    name: str, lines: list[int], leaks: dict[str, dict[int, str]], prefix: str, near: Severity
) -> Iterator[Finding]:
    for how, rows in leaks.items():
        if rows:
            heading = LEAKS[how].format(rows=f"{len(rows):,} of the {count(len(lines), 'row')} of {name}")
            examples = [f"{name}:{lines[row]} and {place}" for row, place in list(rows.items())[:EXAMPLES]]
            fix = "Remove them from one side, or let `podgate data export` split all the rows."
            severity = near if how == "near" else "error"
            yield Finding(f"{prefix}.{how}", severity, listed(heading, examples, len(rows)), fix)


def _clashes(scan: Scan) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """A code, a heading, some rows, and for each the earlier row that it clashes with."""
    content, prompt, answer, rejected = _hashes(scan).T
    yield "data.duplicates", "An earlier row comes again in {rows}", *_repeats(content)
    if set(scan.kinds) == {"chat"}:
        later, first = _repeats(prompt)
        heading, differs = "An earlier prompt has another answer in {rows}", answer[later] != answer[first]
        yield "data.contradictory", heading, later[differs], first[differs]
    elif set(scan.kinds) == {"preference"}:
        # The products wrap, and only have to differ where the order of the sides does.
        as_given, swapped = prompt + 3 * answer + 5 * rejected, prompt + 3 * rejected + 5 * answer
        _, later, first = np.intersect1d(as_given, swapped, return_indices=True)
        once = later > first
        yield "data.contradictory", "An earlier preference is reversed in {rows}", later[once], first[once]


def _hashes(scan: Scan) -> np.ndarray:
    return np.frombuffer(scan.hashes, np.uint64).reshape(-1, 4)


def _repeats(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose value came before, and for each the row that first had it."""
    _, first, where = np.unique(values, return_index=True, return_inverse=True)
    later = np.flatnonzero(first[where] != np.arange(len(values)))
    return later, first[where][later]
