"""Divide things into groups, keeping their order."""

from __future__ import annotations

from typing import Callable, Iterable, Iterator, TypeVar

T = TypeVar("T")
K = TypeVar("K")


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
