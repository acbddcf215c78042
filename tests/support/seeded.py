"""The settings of the property tests. FUZZ_TIMES=50 tries fifty times as many examples."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples=50):
    return settings(
        max_examples=examples * int(os.environ.get("FUZZ_TIMES", 1)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def soup(*pieces):
    """Text of a format's own pieces, in any order, which gets further into a parser than random text does."""
    odd = ("\n", "\r", " ", "\t", "\0", "\xa0", "²", "٣", "-", "0", "1", "9" * 5000)
    return st.lists(st.sampled_from([*pieces, *odd]), max_size=20).map("".join)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 3) | st.text('a{}"\\é', max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abc"), inner, max_size=2),
    max_leaves=5,
)
