"""The settings that all of podgate's tasks share."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE

P = ParamSpec("P")
R = TypeVar("R")


def step(run_name: str) -> Callable[[Callable[P, R]], Task[P, R]]:
    """A task that is never cached or stored: the ledger and the pods hold the state."""

    def decorate(function: Callable[P, R]) -> Task[P, R]:
        return task(task_run_name=run_name, cache_policy=NO_CACHE, persist_result=False)(function)

    return decorate
