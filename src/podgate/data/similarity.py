"""Find the paraphrases of a request among many.

Two requests are near if the Jaccard similarity of their words and word pairs reaches a threshold.
Comparing all with all would be too slow, so each indexed request is filed under a few of its rarest
shingles, its anchors, and only those that a query hits are compared in full. Nothing is random.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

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


def _short(words: list[str]) -> list[Hashable]:
    return [*words, *itertools.pairwise(words)]


def _long(words: list[str]) -> list[Hashable]:
    return list(zip(words, words[1:], words[2:], strict=False))


class Index:
    """`requests` are distinct."""

    def __init__(self, requests: Sequence[str], threshold: float) -> None:
        self.requests, self._threshold = requests, threshold
        self._postings: dict[Hashable, list[int]] = {}
        self._needed: list[int] = []
        self._boilerplate: set[Hashable] = set()
        common = max(BOILERPLATE_ROWS - 1, BOILERPLATE_SHARE * len(requests))
        for request, counts in zip(requests, _frequencies(requests, _short), strict=True):
            shingles = list(dict.fromkeys(_short(request.split())))
            self._boilerplate.update(shingles[at] for at in np.flatnonzero(counts > common))
        for number, counts in enumerate(_frequencies(requests, _anchor_shingles)):
            self._file(
                number, list(dict.fromkeys(_anchor_shingles(requests[number].split()))), counts, common
            )

    def near(self, request: str, skip: Callable[[int], bool] = lambda _: False) -> Iterator[int]:
        words = request.split()
        return self._near(request, words, _long(words), skip)

    def _near(
        self, request: str, words: list[str], runs: list[Hashable], skip: Callable[[int], bool]
    ) -> Iterator[int]:
        shingles = runs if len(words) >= LONG * self._threshold else []
        hit = self._postings.keys() & (
            shingles + _short(words) if len(words) <= LONG / self._threshold else shingles
        )
        if not hit:
            return
        hits = Counter(itertools.chain.from_iterable(map(self._postings.__getitem__, hit)))
        needed = self._needed
        candidates = sorted(
            (needed[n] - count, n) for n, count in hits.items() if count >= needed[n] and not skip(n)
        )
        ours = _shingles(request, self) if candidates else frozenset()
        misses = 0
        for _, number in candidates:
            theirs = _shingles(self.requests[number], self)
            if self._is_near(ours, theirs):
                yield number
            elif (misses := misses + 1) == CANDIDATES:
                return

    def _is_near(self, ours: frozenset[Hashable], theirs: frozenset[Hashable]) -> bool:
        shared = len(ours & theirs)
        return shared >= self._threshold * (len(ours) + len(theirs) - shared)

    def _file(self, number: int, shingles: list[Hashable], counts: np.ndarray, common: float) -> None:
        # Equally rare ones are spread over the text, so that one rewritten passage cannot take them all.
        spread = np.arange(len(shingles)) * 0.618033988749895 % 1
        order = np.lexsort((spread, counts))[:ANCHORS]
        anchors = [shingles[at] for at in order if counts[at] <= common] or [shingles[at] for at in order]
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
        short = {
            n: request
            for n, request in enumerate(requests)
            if _least_quoted(request) <= request.count(" ") + 1 < LONG
        }
        for (number, request), counts in zip(
            short.items(), _frequencies(list(short.values()), _long), strict=True
        ):
            runs = list(dict.fromkeys(_long(request.split())))
            for at in np.argsort(counts, kind="stable")[:QUOTE_ANCHORS]:
                self._quotable.setdefault(runs[at], []).append(number)
        self._alike = [
            n for n, request in enumerate(requests) if self._boilerplate and self._is_all_template(request)
        ]

    def leaked_by(self, request: str) -> Iterator[int]:
        """Each is given once, however many texts leak it."""
        words = request.split()
        runs = _long(words)
        near = self._near(request, words, runs, self._found.__contains__)
        for number in itertools.chain(
            near,
            self._quoted(request, runs) if self._quotable else (),
            self._like(words) if self._alike else (),
        ):
            if number not in self._found:
                self._found.add(number)
                yield number

    def _is_near(self, ours: frozenset[Hashable], theirs: frozenset[Hashable]) -> bool:
        return super()._is_near(ours, theirs) or _contains(ours, theirs)

    def _quoted(self, request: str, runs: list[Hashable]) -> Iterator[int]:
        """A long text is looked up by its runs of words alone, under which short requests are not otherwise filed."""
        hits = Counter(
            number for run in self._quotable.keys() & runs for number in self._quotable[run][:POSTINGS]
        )
        for number, count in hits.items():
            theirs = self.requests[number]
            if (
                count > 1
                and number not in self._found
                and (
                    f" {theirs} " in f" {request} "
                    or _contains(_shingles(request, self), _shingles(theirs, self))
                )
            ):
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
        longest = max((len(list(run)) for own, run in itertools.groupby(is_own) if own), default=0)
        return longest <= OWN_PAIRS and sum(is_own) <= len(is_own) / 3


def _least_quoted(request: str) -> int:
    """In a script without spaces each character counts as a word."""
    return CONTAINED_WORDS if len(request) < 2.5 * (request.count(" ") + 1) else QUOTED_WORDS


def _contains(ours: frozenset[Hashable], theirs: frozenset[Hashable]) -> bool:
    return len(theirs) >= 2 * CONTAINED_WORDS - 1 and len(ours & theirs) >= CONTAINED_SHARE * len(theirs)


@functools.lru_cache(2048)
def _shingles(request: str, index: Index) -> frozenset[Hashable]:
    found = frozenset(_short(request.split()))
    return found - index._boilerplate or found


def _anchor_shingles(words: list[str]) -> list[Hashable]:
    return _long(words) if len(words) >= LONG else _short(words)


def _frequencies(requests: Sequence[str], cut: Callable[[list[str]], list[Hashable]]) -> list[np.ndarray]:
    """For each request, in how many requests each of its distinct shingles occurs. Hashes keep this small."""
    hashes = [np.fromiter(map(hash, dict.fromkeys(cut(request.split()))), np.int64) for request in requests]
    if not hashes:
        return []
    _, where, counts = np.unique(np.concatenate(hashes), return_inverse=True, return_counts=True)
    return np.split(counts.astype(np.int32)[where], np.cumsum([len(each) for each in hashes])[:-1])
