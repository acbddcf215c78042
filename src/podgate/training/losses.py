"""Read the losses out of a trainer's state, a summary or a text log."""

import gzip
import io
import json
import math
import re
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from podgate.errors import UsageError
from podgate.training import loss_tables
from podgate.workspace.documents import Written
from podgate.workspace.text import decoded, too_large, unpacked, unreadable

FORMS = (
    "Name a trainer_state.json, a training summary, or a log with lines such as loss=0.4 or {'loss': 0.4}."
)
MAX_BYTES = 200_000_000
SUMMARY_KEYS = ("final_loss", "loss", "train_loss")
HELD_OUT = r"eval|evaluation|evaluating|val|valid|validation|validating|dev"
AGGREGATES = {"final", "avg", "average", "mean", "best", "min", "lowest"}

ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
IS = r"""\\?["']?\s*[:=]\s*\\?["']?(?:[\w.]+\(\[?)?"""
VALUE = (
    r"(?P<value>[-+]?(?:\d+,\d+|(?:\d++\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)|null|none)(?!\w|\.\d)"
)
LOSS = re.compile(rf"(?<![\w/.-])(?:(?P<word>[a-z]+)[ _/.-])?loss(?:{IS}| +(?=\d+\.\d|nan|inf)){VALUE}")
# With several dev sets, transformers logs eval_NAME_loss.
SET_LOSS = re.compile(
    rf"(?<![\w/.-])(?:{HELD_OUT})[_/](?!runtime)(?P<name>[\w./-]{{1,80}}?)[_/]loss{IS}{VALUE}"
)
BESIDE = re.compile(rf"(?<![\w/.-])(?:train/)?(?P<name>reward|grad[_ ]norm){IS}{VALUE}")
LOSS_BEFORE_BAR = re.compile(r"(?<!\d)\d{1,3}%\|[^|]*\| *\d+/\d+ \[(?!.*loss).*")
WINDOWS_NOT_FINITE = re.compile(r"\b1\.#(?:inf|ind|[qs]nan|io|j|qo)\d*")
TIMES_TEN = re.compile(
    r"(?<=\d) ?(?:[x*\xd7\xb7]|\\times) ?10(?:(?:\^|\*\*)[({]?([-+]?\d+)|([⁻⁺]?[⁰¹²³⁴-⁹]+))"
)
RAISED = str.maketrans("⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹", "-+0123456789")
WORDED_LOSS = re.compile(r"""["']loss["']\s*:\s*["']([^"']*)["']""")
OWN_WORD = re.compile(rf"train|training|test|{HELD_OUT}")
PHASE = re.compile(rf"(?<![\w/.=-])(train|training|test|testing|{HELD_OUT})(?![\w/.=-]|[\"']\s*:| loss)")
NAMED_PHASE = re.compile(r"""\b(?:split|phase|mode)["']?\s*[:=]\s*["']?(\w+)""")
STEP = re.compile(r"""(?<![\w/])(?:global_)?step["']?\s*+[:=]?\s*["']?(\d{1,3}(?:,\d{3})+|\d{1,18})""")
EPOCH = re.compile(r"""(?<![\w/])epoch["']?\s*+[:=]?\s*["'\[]?(\d+)(?![\d.])""")
BAR = re.compile(r"(?:\|\s*(\d{1,18})/\d+|\b(\d{1,18})it) \[[^\]]*$")


@dataclass(frozen=True)
class Losses:
    """None stands for a loss that is not finite."""

    train: list[float | None]
    dev: list[float | None]
    rewards: list[float | None] = field(default_factory=list, compare=False)
    gradient_norms: list[float | None] = field(default_factory=list, compare=False)


def read_losses(path: Path) -> Losses:
    try:
        with unpacked(path) as file:
            raw = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        message = f"{path} is not a whole gzip file: {error}"
        raise UsageError("file.unreadable", message, "Copy it again.") from None
    except OSError as error:
        raise unreadable(path, "log", error) from None
    if len(raw) > MAX_BYTES:
        raise too_large(path, "log", MAX_BYTES)
    # A log that was cut in the middle of a progress bar is not valid UTF-8, and a bar's \r ends no line.
    return parse_losses(decoded(io.BytesIO(raw), errors="replace", newline="").read(), str(path))


def parse_losses(text: str, source: str = "The log") -> Losses:
    text = text.lstrip("\ufeff")
    try:
        document = json.loads(text.lower())
    except (ValueError, RecursionError):
        document = None
    try:
        losses = _of_document(document) if isinstance(document, dict | list) else None
        losses = losses or _of_text(text)
    except ValueError as error:
        raise UsageError("loss.unreadable", f"{source}: {error}", "Write losses as in 0.4 or 4e-1.") from None
    if not losses.train:
        only = ", only evaluation losses" if losses.dev else ""
        raise UsageError("loss.none", f"{source} has no training loss{only}", FORMS)
    return losses


def _of_document(document: Written | list[Any]) -> Losses | None:
    if isinstance(document, list):
        if all(isinstance(record, dict) for record in document):
            return _of_text("\n".join(map(json.dumps, document)))
        return Losses(_series(document), [])
    if isinstance(history := document.get("log_history"), list):
        return _of_text("\n".join(map(json.dumps, history)))
    last_dev = [] if document.get("eval_loss") is None else document["eval_loss"]
    dev = _series(document.get("dev_losses") or last_dev)
    for key in ("losses", "loss_history"):
        if document.get(key):
            return Losses(_series(document[key]), dev)
    key = next((key for key in SUMMARY_KEYS if key in document), "")
    return Losses(_series(document[key]), dev) if key else None


def _series(given: Any) -> list[float | None]:
    """Of numbers, [step, loss] pairs or records."""
    items = given if isinstance(given, list) else [given]
    values = [item[1] if isinstance(item, list) and len(item) == 2 else item for item in items]
    return [_number(value.get("loss", value) if isinstance(value, dict) else value) for value in values]


def _number(value: Any) -> float | None:
    if value is None or value in ("null", "none"):
        return None
    try:
        number = float(str(value))
    except ValueError:
        raise ValueError(f"the loss {str(value)[:40]!r} is not a number") from None
    return number if math.isfinite(number) else None


class _Series:
    def __init__(self) -> None:
        self.points: list[tuple[str, int | None, float | None]] = []

    def add(self, epoch: str, step: int | None, loss: float | None) -> None:
        """A step that comes again was repeated, or resumed from, and so replaces those since."""
        while step is not None and self.points:
            last_epoch, last_step, _ = self.points[-1]
            is_next_pass = last_epoch and epoch and int(epoch) > int(last_epoch)
            if last_step is None or last_step < step or is_next_pass:
                break
            self.points.pop()
        self.points.append((epoch, step, loss))

    def redraw(self, epoch: str, step: int, loss: float | None) -> None:
        """A bar starts again at every pass, so only its latest step can be a repeat."""
        if self.points and self.points[-1][:2] == (epoch, step):
            self.points.pop()
        self.points.append((epoch, step, loss))

    def losses(self) -> list[float | None]:
        return [loss for _, _, loss in self.points]


def _of_text(text: str) -> Losses:
    found: dict[str, _Series] = defaultdict(_Series)
    epoch = drawn = ""
    for line in loss_tables.as_pairs(_respelt(text)):
        drawn = drawn if "%|" in line and LOSS_BEFORE_BAR.search(line) else ""
        for record in re.split(r"\r|(?<=\})[ ,]*(?=\{)|(?<=\])\s*(?=\{)", line):
            if "epoch" in record and (named := EPOCH.search(record)):
                epoch = named[1]
            # A loss in a bar's title is drawn again each time that the bar moves.
            if "loss" in record and (title := LOSS_BEFORE_BAR.sub("", record).strip()) != drawn:
                drawn = title
                _read_record(title, epoch, found)
    # Each is the training loss only where there is nothing better: `train_loss` closes a log as its mean.
    train = next((found[kind] for kind in ("steps", "bars", "named") if found[kind].points), None)
    sets = [series.losses() for kind, series in found.items() if kind.startswith("set ")]
    return Losses(
        train.losses() if train else found["summary"].losses()[-1:],
        found["dev"].losses() or max(sets, key=_rise, default=[]),
        found["reward"].losses(),
        found["grad_norm"].losses(),
    )


def _rise(losses: list[float | None]) -> float:
    first, last = losses[0], losses[-1]
    return math.inf if first is None or last is None else (last - first) / (abs(first) or 1)


def _respelt(text: str) -> str:
    """In lower case and without colours, and with numbers as Python writes them."""
    text = ESCAPE.sub("", text.replace("\xa0", " ").replace("\u2212", "-")).lower()
    text = TIMES_TEN.sub(lambda power: "e" + (power[1] or power[2].translate(RAISED)), text)
    return WINDOWS_NOT_FINITE.sub("nan", text)


def _read_record(record: str, epoch: str, found: dict[str, _Series]) -> None:
    for word in WORDED_LOSS.findall(record) if STEP.search(record) else ():
        _number(word)  # A step whose loss is "n/a" is refused, where skipping it would hide it.
    matches = [(_kind(match, record), match) for match in LOSS.finditer(record)]
    is_null = {kind: match["value"] in ("null", "none") for kind, match in matches}
    numbered = STEP.search(record) if len(matches) == len(is_null) else None
    step = int(numbered[1].replace(",", "")) if numbered else None
    for match in SET_LOSS.finditer(record):
        found[f"set {match['name']}"].add(epoch, step, _number(match["value"]))
    for match in BESIDE.finditer(record) if is_null.keys() & {"steps", "named"} else ():
        if match["value"] not in ("null", "none") and "," not in match["value"]:
            found[match["name"].replace(" ", "_")].add(epoch, step, _number(match["value"]))
    for kind, match in matches:
        if kind is None or _is_blank(kind, is_null):
            continue
        loss = _number(match["value"])
        if bar := BAR.search(record, 0, match.start()):
            if kind == "dev":
                if found["dev"].losses()[-1:] != [loss]:
                    found["dev"].add(epoch, None, loss)
            elif kind != "summary":
                found["bars"].redraw(epoch, int(bar[1] or bar[2]), loss)
        else:
            found[kind].add(epoch, step, loss)


def _is_blank(kind: str, is_null: dict[str | None, bool]) -> bool:
    """In a record with both keys, null marks the one that was not measured."""
    has_both = "dev" in is_null and len(is_null) > 1
    return has_both and is_null[kind] and (kind == "dev" or not is_null["dev"])


def _kind(match: re.Match[str], record: str) -> str | None:
    word = match["word"] or ""
    if word in AGGREGATES:
        return "summary"
    if word and not OWN_WORD.fullmatch(word):
        if match[0][len(word)] != " ":
            return None  # Another quantity, such as policy_loss.
        word = ""
    if word in ("train", "training"):
        is_closing = "train_runtime" in record or record[: match.start()].endswith("final ")
        return "summary" if is_closing else "named"
    phases = [word] if word else NAMED_PHASE.findall(record) or PHASE.findall(record, 0, match.end())
    phase = phases[-1] if phases else ""
    return None if phase.startswith("test") else "dev" if re.fullmatch(HELD_OUT, phase) else "steps"
