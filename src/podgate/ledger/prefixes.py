"""A unique prefix stands for an id."""

import re
from collections.abc import Iterable

from podgate.agent.findings import examples
from podgate.errors import UsageError

# A run's or a gate's id: its kind, and ten digits.
OF_A_KIND = re.compile(r"[a-z]+-(?=[0-9a-f]{10}$)")


def whole_id(typed: str, ids: Iterable[str], code: str, models: Iterable[str] = ()) -> str | None:
    """The one id that starts so, if any does. That of a run or a gate may be typed without its kind."""
    if not typed:  # An empty shell variable must not come to mean the only run.
        return None
    found = [one for one in ids if one.startswith(typed) or OF_A_KIND.sub("", one).startswith(typed)]
    found = sorted({*found, *(one for one in models if one.startswith(typed))})
    if typed in found:
        return typed
    if found[1:]:
        message = examples(f"`{typed}` is the start of {len(found):,} ids:", found)
        raise UsageError(code, message, "Type more of the one that you mean.")
    return found[0] if found else None
