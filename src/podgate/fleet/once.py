"""A cache for what the threads of all pods ask for in the same moment."""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def once(function: Callable[P, R]) -> Callable[P, R]:
    """With `functools.cache` alone, each thread that comes before the first has its answer works it out again."""
    cached: Any = functools.cache(function)
    lock = threading.Lock()

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with lock:
            answer: R = cached(*args, **kwargs)
        return answer

    return call
