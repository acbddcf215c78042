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
CONTAINED_SHARE, CONTAINED_WORDS = 0.9, 8


def _short(words: list[str]) -> list[Hashable]:
    return [*words, *itertools.pairwise(words)]


def _long(words: list[str]) -> list[Hashable]:
    return list(zip(words, words[1:], words[2:], strict=False))


class Index:
    """`requests` are distinct. With `contained`, one also counts if a longer text quotes nearly all of it."""

    def __init__(self, requests: Sequence[str], threshold: float, contained: bool = False) -> None:
        self.requests, self._threshold, self._contained = requests, threshold, contained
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
        shingles = _long(words) if len(words) >= LONG * self._threshold else []
        if len(words) <= LONG / self._threshold or self._contained:
            shingles += _short(words)
        hit = self._postings.keys() & shingles
        hits = Counter(itertools.chain.from_iterable(map(self._postings.__getitem__, hit)))
        needed = self._needed
        candidates = sorted(
            (needed[n] - count, n) for n, count in hits.items() if count >= needed[n] and not skip(n)
        )
        ours = _shingles(request, self) if candidates else frozenset()
        misses = 0
        for _, number in candidates:
            theirs = _shingles(self.requests[number], self)
            shared = len(ours & theirs)
            quoted = (
                self._contained
                and len(theirs) >= 2 * CONTAINED_WORDS - 1
                and shared >= CONTAINED_SHARE * len(theirs)
            )
            if quoted or shared >= self._threshold * (len(ours) + len(theirs) - shared):
                yield number
            elif (misses := misses + 1) == CANDIDATES:
                return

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
