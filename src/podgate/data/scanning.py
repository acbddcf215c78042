"""Stream a file through every row-by-row check, on all cores."""

import collections
import gc
import hashlib
import itertools
import multiprocessing
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from podgate.agent.archive.hashing import cores
from podgate.data import keys, sensitive, shapes
from podgate.data.columns import Columns
from podgate.data.leakage import Asked, HeldOut, Hit
from podgate.data.prompts import answer_of, prompt_of
from podgate.data.reading import rows_of
from podgate.data.records import BadRow, NotARow, Raw, Record, canonical

BATCH_CHARACTERS = 1 << 20
# Fewer batches than this are done sooner than a pool has started.
POOL_FROM = 12
WORKERS = 16
# How many rows of each problem a finding names, and how many the JSON lists.
EXAMPLES, LISTED = 5, 1000


@dataclass
class Tally:
    """Rows with a problem: how many for each code, and the first ones with line and cause."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    keys: Counter[str] = field(default_factory=Counter)  # Those that are not used, with their number of rows.

    def add(self, code: str, example: str) -> None:
        self.counts[code] += 1
        if self.counts[code] <= LISTED:
            self.examples.setdefault(code, []).append(example)

    def merge(self, other: "Tally") -> None:
        self.counts += other.counts
        self.keys += other.keys
        for code, examples in other.examples.items():
            self.examples[code] = (self.examples.get(code, []) + examples)[:LISTED]


@dataclass
class Scan:
    """What was found in some rows, or with `merge`, in a whole file."""

    set_aside: Counter[str] = field(default_factory=Counter)
    problems: Tally = field(default_factory=Tally)
    shapes: Counter[str] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    ungrouped: int = 0
    lines: "array[int]" = field(default_factory=lambda: array("q"))
    # For each row, eight bytes each of its content's, its prompt's, its answer's and its rejected answer's hash.
    hashes: bytearray = field(default_factory=bytearray)
    hits: dict[tuple[int, Hit], str] = field(default_factory=dict)
    held: list[Asked] = field(default_factory=list)
    digest: str = ""
    literal_digest: str = ""  # With the other keys' values as they were written, as release 0.1.0 made it.

    @property
    def rows(self) -> int:
        return len(self.lines)

    def merge(self, other: "Scan") -> None:
        self.problems.merge(other.problems)
        for name in ("set_aside", "shapes", "kinds", "labels", "ungrouped", "lines", "hashes", "held"):
            mine = getattr(self, name)
            mine += getattr(other, name)
            setattr(self, name, mine)
        for hit, place in other.hits.items():
            self.hits.setdefault(hit, place)


# What was found, the rows as they are digested and as they were written, and the rows as they are copied.
Batch = tuple[Scan, bytes, bytes, bytes]


@dataclass(frozen=True)
class Scanner:
    name: str
    against: Sequence[HeldOut] = ()
    hold: bool = False  # Keep each row's prompt, to index the file as a held-out set.
    as_questions: bool = False
    copy: bool = False  # Keep each row as it is stored, with the line that it came from.
    columns: Columns | None = None

    def batch(self, rows: list[Raw]) -> Batch:
        scan, written, digested, copied = Scan(), [], [], []
        for number, raw in rows:
            try:
                record = shapes.parse(raw, self.as_questions, self.columns)
                line, retyped = record.line(), keys.retyped(record.extra)
                typed = canonical({**record.extra, **retyped, **record.content()}) if retyped else line
            except NotARow as other:
                scan.set_aside[str(other)] += 1
            except BadRow as bad:
                scan.set_aside[bad.code] += 1
                scan.problems.add(bad.code, f"{self.name}:{number}: {bad.cause}")
            else:
                written.append(line)
                digested.append(typed)
                self._note_problems(scan.problems, number, record, line)
                self._note(scan, number, record)
                if self.copy:
                    plain = b',"plain_prompt":true' * record.plain_prompt
                    copied.append(b'%s%s,"line":%d}\n' % (record.stored()[:-2], plain, number))
        for which, held in enumerate(self.against):
            for hit, number in held.hits(scan.held):
                scan.hits.setdefault((which, hit), f"{self.name}:{number}")
        if not self.hold:
            scan.held = []
        literal = b"".join(written)
        return scan, literal if digested == written else b"".join(digested), literal, b"".join(copied)

    def _note_problems(self, problems: Tally, number: int, record: Record, line: bytes) -> None:
        causes: dict[str, list[str]] = {}
        if record.unaccepted:
            causes["data.pending"] = [f"its review is {record.extra['review_status']}"]
        for code, cause in dict.fromkeys(keys.problems_of(record, line)):
            causes.setdefault(code, []).append(cause[:60])
        for code, listed in causes.items():
            problems.add(code, f"{self.name}:{number}: {', '.join(listed[:8])}")
            if code == keys.UNUSED:
                problems.keys.update(listed)
        if kinds := sensitive.kinds_in(line, record):
            personal = kinds.intersection(sensitive.PERSONAL)
            for code, found in (("data.personal", personal), ("data.credential", kinds - personal)):
                if found:
                    problems.add(code, f"{self.name}:{number}: {', '.join(sorted(found))}")

    def _note(self, scan: Scan, number: int, record: Record) -> None:
        prompt, group = prompt_of(record), record.group
        scan.lines.append(number)
        scan.shapes[record.shape] += 1
        scan.kinds[record.kind] += 1
        scan.ungrouped += group is None
        if "decision" in record.extra:
            scan.labels[str(record.extra["decision"])[:40]] += 1
        elif record.reward in (0, 1):
            scan.labels[f"reward {record.reward:g}"] += 1
        answer = record.chosen or record.messages[prompt.turns :]
        scan.hashes += _hash_of(record) + prompt.whole + answer_of(answer) + answer_of(record.rejected)
        scan.held.append(Asked(number, group, prompt))


def _hash_of(record: Record) -> bytes:
    """It is never stored, so a plain chat, which most rows are, is spared a second encoding as JSON."""
    if record.is_plain_chat:
        said = [f"{turn['role']}{len(turn['content'])}:{turn['content']}" for turn in record.messages]
        return hashlib.sha256("".join(said).encode()).digest()[:8]
    return hashlib.sha256(canonical(record.content())).digest()[:8]


def scan_file(path: Path, scanner: Scanner, copy: IO[bytes] | None = None) -> Scan:
    return scan_rows(rows_of(path), scanner, copy)


def scan_rows(rows: Iterable[Raw], scanner: Scanner, copy: IO[bytes] | None = None) -> Scan:
    """`copy` gets each good row in the one form, with the line that it came from."""
    whole = Scan()
    digest = literal = hashlib.sha256()  # One, until a row tells them apart.
    for scan, digested, written, copied in _scanned(_batches(rows), replace(scanner, copy=copy is not None)):
        whole.merge(scan)
        if literal is digest and written != digested:
            literal = digest.copy()
        digest.update(digested)
        if literal is not digest:
            literal.update(written)
        if copy:
            copy.write(copied)
    whole.digest, whole.literal_digest = digest.hexdigest(), literal.hexdigest()
    return whole


def _batches(rows: Iterable[Raw]) -> Iterator[list[Raw]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        raw = row[1]
        cells = [raw] if isinstance(raw, str) else raw.values() if isinstance(raw, dict) else []
        size += 100 + sum(map(len, cells))
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _scanned(batches: Iterator[list[Raw]], scanner: Scanner) -> Iterator[Batch]:
    """In order, with only a few batches in memory."""
    first, workers = list(itertools.islice(batches, POOL_FROM)), min(cores(), WORKERS)
    if len(first) < POOL_FROM or workers == 1:
        yield from map(scanner.batch, itertools.chain(first, batches))
        return
    # Spawned, since a flow has threads that a fork would catch holding locks.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _keep, (scanner,)) as pool:
        waiting = collections.deque(pool.submit(_work, batch) for batch in first)
        for batch in batches:
            waiting.append(pool.submit(_work, batch))
            if len(waiting) > 3 * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


_in_this_worker: list[Scanner] = []


def _keep(scanner: Scanner) -> None:
    _in_this_worker.append(scanner)
    # Each row makes hundreds of tuples, and the collector would walk the whole index over and over.
    gc.freeze()
    gc.set_threshold(100_000)


def _work(batch: list[Raw]) -> Batch:
    return _in_this_worker[0].batch(batch)
