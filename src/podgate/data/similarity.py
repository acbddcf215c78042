"""Find the paraphrases of a request among many.

Two requests are near if the Jaccard similarity of their words and word pairs reaches a threshold.
Comparing all with all would be too slow, so each indexed request is filed under a few of its rarest
shingles, its anchors, and only those that a query hits are compared in full. Nothing is random.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence

import numpy as np

from podgate.data.sieve import Sieve

ANCHORS = 16
# From this many words on, anchors are runs of three words: single words and pairs would hit too much.
LONG = 30
# An anchor that is common in spite of being among a request's rarest is kept for this many.
POSTINGS = 48
# The most requests that one query is compared with in full.
CANDIDATES = 12
# What most requests share is a template's wording, and says nothing about any two of them.
BOILERPLATE_SHARE, BOILERPLATE_ROWS = 0.5, 5
# A text quotes a request if it has this share of it. A shorter request must be quoted word for word.
CONTAINED_SHARE, CONTAINED_WORDS, QUOTED_WORDS = 0.8, 8, 5
QUOTE_ANCHORS = 8
OWN_PAIRS = 3


Shingles = frozenset[Hashable]
Cut = Callable[[list[str]], Iterable[Hashable]]


def _short(words: list[str]) -> Iterable[Hashable]:
    return itertools.chain(words, itertools.pairwise(words))


def _long(words: list[str]) -> Iterable[Hashable]:
    """Never as a list: zip fills the same tuple again, as long as nothing keeps it."""
    return zip(words, words[1:], words[2:], strict=False)


class Index:
    """`requests` are distinct."""

    def __init__(self, requests: Sequence[str], threshold: float) -> None:
        self.requests, self._threshold = requests, threshold
        self._postings: dict[Hashable, list[int]] = {}
        self._needed: list[int] = []
        common = max(BOILERPLATE_ROWS - 1, BOILERPLATE_SHARE * len(requests))
        self._boilerplate = _common_shingles(requests, common)
        for number, counts in enumerate(_frequencies(requests, _anchor_shingles)):
            shingles = list(dict.fromkeys(_anchor_shingles(requests[number].split())))
            self._file(number, shingles, counts, common)

    def near(self, words: list[str], skip: Container[int] = ()) -> Iterator[int]:
        anchors = self._postings.keys()
        hit = anchors & _long(words) if len(words) >= LONG * self._threshold else set()
        if len(words) <= LONG / self._threshold:
            hit |= anchors & _short(words)
        if not hit:
            return
        hits = Counter(itertools.chain.from_iterable(map(self._postings.__getitem__, hit)))
        needed = self._needed
        candidates = sorted(
            (needed[n] - count, n) for n, count in hits.items() if count >= needed[n] and n not in skip
        )
        ours = self._shingles(words) if candidates else frozenset()
        misses = 0
        for _, number in candidates:
            if self._is_near(ours, _indexed_shingles(self, number)):
                yield number
            elif (misses := misses + 1) == CANDIDATES:
                return

    def _shingles(self, words: list[str]) -> Shingles:
        found = frozenset(_short(words))
        return found - self._boilerplate or found

    def _is_near(self, ours: Shingles, theirs: Shingles) -> bool:
        shared = len(ours & theirs)
        return shared >= self._threshold * (len(ours) + len(theirs) - shared)

    def _file(self, number: int, shingles: list[Hashable], counts: np.ndarray, common: float) -> None:
        # Equally rare ones are spread over the text, so that one rewritten passage cannot take them all.
        spread = np.arange(len(shingles)) * 0.618033988749895 % 1
        order = np.lexsort((spread, counts))[:ANCHORS]
        anchors = [shingles[at] for at in order[counts[order] <= common].tolist() or order]
        filed = 0
        for anchor in anchors:
            posting = self._postings.setdefault(anchor, [])
            if len(posting) < POSTINGS:
                posting.append(number)
                filed += 1
        # A near request lacks at most this many of the shingles, and they may all be anchors.
        lost = int((1 - self._threshold) * int((counts <= common).sum() or len(counts)))
        self._needed.append(max(min(2, filed), filed - lost) if len(shingles) < LONG - 2 else min(2, filed))


class LeakIndex(Index):
    """Also finds a request that a longer text quotes, and those that are nearly all the wording that they share.

    Groups are made without these two: a quotation would chain them, and they must stay as earlier exports have them.
    """

    def __init__(self, requests: Sequence[str], threshold: float) -> None:
        super().__init__(requests, threshold)
        self._found: set[int] = set()
        self._quotable: dict[Hashable, list[int]] = {}
        short = [n for n, text in enumerate(requests) if _least_quoted(text) <= text.count(" ") + 1 < LONG]
        for number, counts in zip(short, _frequencies([requests[n] for n in short], _long), strict=True):
            runs = list(dict.fromkeys(_long(requests[number].split())))
            for at in np.argsort(counts, kind="stable")[:QUOTE_ANCHORS]:
                self._quotable.setdefault(runs[at], []).append(number)
        self._alike = [
            n for n, request in enumerate(requests) if self._boilerplate and self._is_all_template(request)
        ]
        anchors = (
            run for run in (*self._postings, *self._quotable) if isinstance(run, tuple) and len(run) == 3
        )
        self._sieve = Sieve(list(map(" ".join, anchors)))
        self._least_hits = 1 if 1 in self._needed else 2

    def may_leak(self, requests: Sequence[str]) -> list[bool]:
        """`leaked_by` has nothing for the others: they are long, so only their runs count, and too few are anchors."""
        words, hits = self._sieve.count(requests)
        is_short = words <= LONG / self._threshold
        return list(is_short | (hits >= self._least_hits) | bool(self._alike))

    def leaked_by(self, request: str) -> Iterator[int]:
        """Each is given once, however many texts leak it."""
        words = request.split()
        quoted = self._quoted(words) if self._quotable else ()
        alike = self._like(words) if self._alike else ()
        for number in itertools.chain(self.near(words, self._found), quoted, alike):
            if number not in self._found:
                self._found.add(number)
                yield number

    def _is_near(self, ours: Shingles, theirs: Shingles) -> bool:
        return super()._is_near(ours, theirs) or _contains(ours, theirs)

    def _quoted(self, words: list[str]) -> Iterator[int]:
        """A long text is looked up by its runs of words alone, under which short requests are not otherwise filed."""
        runs = self._quotable.keys() & _long(words)
        hits = Counter(number for run in runs for number in self._quotable[run][:POSTINGS])
        if suspects := [number for number, count in hits.items() if count > 1 and number not in self._found]:
            text, ours = f" {' '.join(words)} ", self._shingles(words)
            for number in suspects:
                if f" {self.requests[number]} " in text or _contains(ours, _indexed_shingles(self, number)):
                    yield number

    def _like(self, words: list[str]) -> Iterator[int]:
        """Without their shared wording, too little is left of these to compare, so they are compared with it."""
        ours = frozenset(_short(words))
        if len(ours & self._boilerplate) >= self._threshold * len(ours) / 2:
            misses = 0
            while self._alike and misses < min(CANDIDATES, len(self._alike)):
                number = self._alike.pop()
                if super()._is_near(ours, frozenset(_short(self.requests[number].split()))):
                    yield number
                else:
                    self._alike.insert(0, number)
                    misses += 1

    def _is_all_template(self, request: str) -> bool:
        """A request within a template is a stretch of words of its own. These only have a word changed here and there."""
        is_own = [pair not in self._boilerplate for pair in itertools.pairwise(request.split())]
        stretches = (len(list(run)) for own, run in itertools.groupby(is_own) if own)
        return sum(is_own) <= len(is_own) / 3 and max(stretches, default=0) <= OWN_PAIRS


def _least_quoted(request: str) -> int:
    """In a script without spaces each character counts as a word."""
    return CONTAINED_WORDS if len(request) < 2.5 * (request.count(" ") + 1) else QUOTED_WORDS


def _contains(ours: Shingles, theirs: Shingles) -> bool:
    return len(theirs) >= 2 * CONTAINED_WORDS - 1 and len(ours & theirs) >= CONTAINED_SHARE * len(theirs)


@functools.lru_cache(2048)
def _indexed_shingles(index: Index, number: int) -> Shingles:
    return index._shingles(index.requests[number].split())


def _anchor_shingles(words: list[str]) -> Iterable[Hashable]:
    return _long(words) if len(words) >= LONG else _short(words)


def _hashes(requests: Sequence[str], cut: Cut) -> list[np.ndarray]:
    """Of each request's distinct shingles, which would take far more memory themselves."""
    return [np.fromiter(map(hash, dict.fromkeys(cut(request.split()))), np.int64) for request in requests]


def _frequencies(requests: Sequence[str], cut: Cut) -> list[np.ndarray]:
    """For each request, in how many requests each of its distinct shingles occurs."""
    if not (hashes := _hashes(requests, cut)):
        return []
    _, where, counts = np.unique(np.concatenate(hashes), return_inverse=True, return_counts=True)
    return np.split(counts.astype(np.int32)[where], np.cumsum([len(each) for each in hashes])[:-1])


def _common_shingles(requests: Sequence[str], common: float) -> set[Hashable]:
    """Those in more than so many requests. A few requests are mostly enough to meet them all."""
    if not requests:
        return set()
    hashes, counts = np.unique(np.concatenate(_hashes(requests, _short)), return_counts=True)
    wanted, found = set(hashes[counts > common].tolist()), set[Hashable]()
    for request in itertools.takewhile(lambda _: len(found) < len(wanted), requests):
        found.update(shingle for shingle in _short(request.split()) if hash(shingle) in wanted)
    return found
