"""How a procedure becomes a Prefect task."""

import functools
import time
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from prefect import runtime, task, unmapped
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.futures import PrefectFuture
from prefect.states import Failed
from prefect.utilities.annotations import quote

from podgate.agent.findings import faults
from podgate.errors import PodgateError, PodLost, log
from podgate.fleet.context import RunContext
from podgate.fleet.health import PodHealth
from podgate.fleet.jobs import PATIENCE_SECONDS
from podgate.report.document import printable

Item = TypeVar("Item")
P = ParamSpec("P")
R = TypeVar("R")

# What a second or two can mend.
RETRIED = {"pod.unreachable", "ledger.unavailable"}
RETRY_DELAYS = [0.5, 2.0]
# How the names of the tasks that only look begin.
CHECKING = ("check", "recheck", "compare", "rehearse")


class Fault(PodgateError):
    """Fails the task in Prefect. The flow still gets what the procedure returned or raised."""

    result: Any
    is_worth_retrying: bool


class Step(Generic[Item, P, R]):
    """A task that is never cached or stored, since the ledger and the pods hold the state.

    It fails if its procedure raises, or returns something with an error or an unknown among its `findings`.
    How many run at once is the flow's `at_once`.
    """

    def __init__(
        self, name: str, procedure: Callable[Concatenate[RunContext, Item, P], R], hours: float
    ) -> None:
        """`name` is formatted with the procedure's parameters."""

        @functools.wraps(procedure)
        def judged(*args: Any, **kwargs: Any) -> Any:
            began, task_name = time.monotonic(), (runtime.task_run.name or name).strip()
            try:
                result: object = procedure(*args, **kwargs)
            except PodgateError as error:
                result = error
            parts = result if isinstance(result, list) else [result]
            found = faults(finding for part in parts for finding in getattr(part, "findings", ()))
            word = _word(name, result, bool(found))
            if not found:
                log.info("%s: %s", task_name, word)
                return result
            fault = Fault.by(found)
            # A job's watcher has waited for its pod already.
            is_brief = time.monotonic() - began < PATIENCE_SECONDS
            fault.result, fault.is_worth_retrying = result, is_brief and {f.code for f in found} <= RETRIED
            # The flow's last lines have the messages, and say whether this was a failure of the run.
            log.warning("%s: %s (%s)", task_name, word, ", ".join(dict.fromkeys(f.code for f in found)))
            return Failed(name=word.title(), message=printable(repr(fault)), data=fault)

        self._task: Any = task(
            task_run_name=name,
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=_is_worth_retrying,
            timeout_seconds=3600 * hours,
            cache_policy=NO_CACHE,
            persist_result=False,
        )(judged)

    # Prefect would search every argument for futures, unless it is quoted.

    def __call__(self, run: RunContext, item: Item, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.results([self.submit(run, item, *args, **kwargs)])[0]

    def map(self, run: RunContext, items: Iterable[Item], *args: P.args, **kwargs: P.kwargs) -> list[R]:
        """One task for each item, side by side."""
        shared, named = (
            [quote(unmapped(arg)) for arg in args],
            {key: quote(unmapped(kwargs[key])) for key in kwargs},
        )
        return self.results(self._task.map(run, quote(list(items)), *shared, **named))

    def submit(self, run: RunContext, item: Item, *args: P.args, **kwargs: P.kwargs) -> PrefectFuture[R]:
        named = {key: quote(kwargs[key]) for key in kwargs}
        return cast(PrefectFuture[R], self._task.submit(run, *map(quote, (item, *args)), **named))

    def results(self, futures: Iterable[PrefectFuture[R]]) -> list[R]:
        """Once all have ended, so that no work goes on behind a run that has failed."""
        ended: list[Any] = [future.result(raise_on_failure=False) for future in futures]
        ended = [one.result if isinstance(one, Fault) else one for one in ended]
        for error in (one for one in ended if isinstance(one, BaseException)):
            if isinstance(error, TimeoutError):
                raise PodLost(
                    "run.timeout", f"{self._task.name} took too long: {error}", "See the flow run's log."
                )
            raise error
        return ended


def _word(name: str, result: object, has_faults: bool) -> str:
    if isinstance(result, PodHealth):
        return "unhealthy" if has_faults else "healthy"
    if not has_faults:
        return "passed" if name.startswith(CHECKING) else "done"
    return "blocked" if getattr(result, "verdict", "") in ("blocked", "invalid") else "failed"


def _is_worth_retrying(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, Fault) and state.data.is_worth_retrying
