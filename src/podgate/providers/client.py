"""Calling a provider's API: trying again, and errors that hold neither the key nor a whole reply."""

import abc
import contextlib
import email.utils
import functools
import ipaddress
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeVar

import httpx
import tenacity
from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from podgate.errors import PodgateError
from podgate.providers.base import Machine, OfferGone, Provider, Refused, Unsure

TIMEOUT = 60.0  # In seconds, as are the waits.
FIRST_WAIT, LONGEST_WAIT = 0.5, 15.0
PATIENCE = 120.0  # With throttling. The tightest quota that is known is counted by the minute.
TRIES = 4  # Of a call that fails in passing.
MIN_CUDA = "13.0"  # That the newest of podgate's torch builds needs.


class Shape(BaseModel):
    """The fields of a reply that podgate reads."""

    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True, allow_inf_nan=False)


S = TypeVar("S", bound=Shape)


@dataclass(frozen=True)
class Reply:
    status: int  # 0 if there was none.
    body: Mapping[str, JsonValue] = field(default_factory=dict, repr=False)  # Empty unless a JSON object.
    retry_after: float = 0
    trouble: str = ""  # Why there was none.
    doubt: bool = False  # This try or an earlier one may have done the work.

    @property
    def passing(self) -> bool:
        return self.status in (0, 408) or self.status >= 500


@dataclass(frozen=True)
class Complaint:
    """What a provider's error says, in its own words, and what that means."""

    text: str
    bad_key: bool = False
    no_balance: bool = False
    no_capacity: bool = False
    gone: bool = False


class Client(Provider):
    title: ClassVar[str]

    @abc.abstractmethod
    def _complaint(self, reply: Reply) -> Complaint: ...

    def _succeeded(self, reply: Reply) -> bool:
        return 200 <= reply.status < 300

    def _send(
        self,
        method: str,
        path: str,
        body: JsonValue = None,
        query: Mapping[str, str] | None = None,
        once: bool = False,
    ) -> Reply:
        """The last reply. With `once`, only a throttled call is sent again."""
        failures = 0

        def attempt() -> Reply:
            nonlocal failures
            reply = self._exchange(method, path, body, query)
            failures += reply.passing
            return replace(reply, doubt=failures > 0)

        def last(state: tenacity.RetryCallState) -> Reply:
            assert state.outcome
            reply: Reply = state.outcome.result()
            return reply

        backoff = tenacity.wait_exponential(FIRST_WAIT, LONGEST_WAIT)
        return tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda reply: reply.passing or reply.status == 429),
            wait=lambda state: max(backoff(state), last(state).retry_after),
            stop=lambda state: (
                failures >= (1 if once else TRIES) or state.idle_for + state.upcoming_sleep > PATIENCE
            ),
            retry_error_callback=last,
        )(attempt)

    def _exchange(self, method: str, path: str, body: JsonValue, query: Mapping[str, str] | None) -> Reply:
        key = self._key.strip()
        if not (key and key.isascii() and key.isprintable()):  # The HTTP library's error would quote it.
            raise self._bad_key(f"The key for {self.title} is empty, or has characters that no key has")
        try:
            response = httpx.request(
                method,
                self.url + path,
                json=body,
                params=query,
                headers={"Authorization": f"Bearer {key}", "User-Agent": "podgate"},
                timeout=TIMEOUT,
                verify=_certificates(),
                trust_env=not _is_loopback(httpx.URL(self.url).host),
            )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            message = f"The address of {self.title}'s API is not an HTTP URL"
            raise Refused("provider.refused", message, self._check_url) from None
        except httpx.HTTPError as error:
            return Reply(0, trouble=type(error).__name__)
        parsed = None
        with contextlib.suppress(ValueError):
            parsed = response.json()
        if response.is_success and response.content.strip() and parsed is None:
            return Reply(0, trouble="a page that is not JSON")
        wait = _seconds(response.headers.get("Retry-After", ""))
        return Reply(response.status_code, parsed if isinstance(parsed, dict) else {}, wait)

    def _check(self, reply: Reply, doing: str) -> None:
        if not self._succeeded(reply):
            raise self._error(reply, doing)

    def _read(self, shape: type[S], reply: Reply, doing: str) -> S:
        self._check(reply, doing)
        try:
            return shape.model_validate(reply.body)
        except ValidationError as error:
            where = self._safe(".".join(map(str, error.errors()[0]["loc"])))
        raise self._unsure(doing, f"its reply has no usable `{where}`")

    def _pages(self, page: Callable[[str | None], tuple[list[Machine | None], str | None]]) -> list[Machine]:
        """`page` takes a cursor, and gives that page's machines and the next cursor."""
        found: dict[str, Machine] = {}
        cursor, seen = None, set()
        while True:
            machines, cursor = page(cursor)
            found.update({machine.id: machine for machine in machines if machine})
            if not cursor:
                return list(found.values())
            if cursor in seen:
                raise self._unsure("list the machines", "its pages go round in a circle")
            seen.add(cursor)

    def _gone(self, reply: Reply, machine: str) -> bool:
        """An API can say "not found" of a wrong path too, so the account's list must agree."""
        if self._succeeded(reply) or reply.passing or not self._complaint(reply).gone:
            return False
        if any(listed.id == machine for listed in self.machines()):
            raise self._unsure(f"find {machine}", "it says that there is no such machine, and still lists it")
        return True

    def _error(self, reply: Reply, doing: str, no_capacity: bool = False) -> PodgateError:
        complaint = self._complaint(reply)
        said = reply.trouble or f"HTTP {reply.status}: {self._safe(complaint.text)}".rstrip(": ")
        if reply.doubt or reply.status == 303:
            return self._unsure(doing, said)
        message = f"{self.title} refused to {doing}"
        if reply.status == 429:
            fix = "Wait a few minutes. Other programs that use this account count too."
            return Refused("provider.refused", f"{message}, since it gets too many calls ({said})", fix)
        if complaint.no_balance or reply.status == 402:
            fix = f"Add credit or raise the quota in {self.title}'s console."
            return Refused(
                "provider.balance", f"{message}: the account has no balance or quota ({said})", fix
            )
        if complaint.bad_key or reply.status in (401, 403):
            return self._bad_key(f"{message}: the key is wrong, or may not do that ({said})")
        if no_capacity or complaint.no_capacity:
            fix = "Try again later, or see `podgate offers` for what is free."
            return OfferGone("provider.capacity", f"{message}: it has no capacity ({said})", fix)
        return Refused("provider.refused", f"{message} ({said})", f"See its console. {self._check_url}")

    def _bad_key(self, message: str) -> Refused:
        fix = f"Set {self.key_variable} to a key from {self.title}'s console that may read and write."
        return Refused("provider.key", message, fix)

    def _unsure(self, doing: str, why: str) -> Unsure:
        message = f"{self.title} gave no clear answer when asked to {doing} ({why})"
        fix = f"Check the network and {self.title}'s status, then run `podgate reconcile`. {self._check_url}"
        return Unsure("provider.unreachable", message, fix)

    @property
    def _check_url(self) -> str:
        return f"If podgate.yaml sets `providers.{self.name}.url`, check that."

    def _safe(self, text: str) -> str:
        text = text.replace(self._key.strip(), "***")
        return "".join(letter if letter.isprintable() else " " for letter in text[:200])


def words(*fields: JsonValue) -> str:
    """Those of an error's fields that are text. One that is a structure may echo the request."""
    return ": ".join(text for text in fields if text and isinstance(text, str))


_certificates = functools.cache(httpx.create_ssl_context)  # Loading them costs more than a call.


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _seconds(retry_after: str) -> float:
    with contextlib.suppress(ValueError):
        return float(retry_after)
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
