"""A Prefect server that is away ends no run: the ledger keeps it open, and `attach` or `reconcile` goes on."""

import httpx
from prefect.settings import get_current_settings

BUSY = (408, 429, 502, 503, 504)


def is_outage(error: BaseException) -> bool:
    """Whether this is a request that Prefect's server has not answered, or has put off."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in BUSY and _is_to_prefect(error)
    return isinstance(error, httpx.TransportError) and _is_to_prefect(error)


def _is_to_prefect(error: httpx.HTTPError) -> bool:
    return str(error.request.url).startswith(str(httpx.URL(get_current_settings().api.url or "none:")))
