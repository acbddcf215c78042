"""Divide things into groups, and work through them, keeping their order."""

from __future__ import annotations

import collections
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Callable, Generator, Iterable, Iterator, TypeVar

T = TypeVar("T")
K = TypeVar("K")
R = TypeVar("R")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def batches(items: Iterable[T], size: Callable[[T], int], most_bytes: int, most: int) -> Iterator[list[T]]:
    """An item that is larger than `most_bytes` is a batch by itself."""
    batch: list[T] = []
    total = 0
    for item in items:
        if batch and (total + size(item) > most_bytes or len(batch) == most):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size(item)
    if batch:
        yield batch


def overlapped(work: Callable[[T], R], items: Iterable[T], at_once: int) -> Generator[R, None, None]:
    """The results in order. No more items are taken than are being worked on."""
    with ThreadPoolExecutor(at_once) as pool:
        begun: collections.deque[Future[R]] = collections.deque()
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) == at_once:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
