import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podgate.data import shapes
from podgate.data.sides import Row
from podgate.data.splitting import split
from podgate.errors import Blocked
from support.data import row, words


def made(prompt, group=None, explicit=None, answer="Yes."):
    return Row(shapes.parse(row(prompt, answer, group_id=group)), f"{prompt}/{group}", explicit)


def divided(rows, earlier=()):
    inherited = [Row(old.record, old.place, inherited=old.side) for old in earlier if old.side]
    return [finding.code for finding in split(rows, inherited, 0.3, 0.6)]


SPECS = st.lists(
    st.tuples(
        st.builds(
            lambda n, style: style(words(n)),
            st.integers(0, 24),
            st.sampled_from([str, str.upper, "{} please".format]),
        ),
        st.none() | st.integers(0, 24),
        st.sampled_from([None] * 14 + ["train", "eval"]),
        st.sampled_from(["Yes.", "No."]),
    ),
    max_size=25,
)


@given(SPECS, SPECS, st.integers(0, 5), st.randoms())
@settings(max_examples=300, deadline=None)
def test_no_group_and_no_prompt_ever_straddles(old, added, dropped, random):
    first, second = [made(*spec) for spec in old], [made(*spec) for spec in old[dropped:] + added]
    shuffled = random.sample([made(*spec) for spec in old], len(old))
    try:
        divided(first)
        divided(shuffled)
        divided(second, first)
    except Blocked:
        assert {"train", "eval"} <= {spec[2] for spec in old + added}
        return
    assert None not in {each.side for each in first}
    assert {each.identity: each.side for each in first} == {each.identity: each.side for each in shuffled}
    for version in (first, second):
        for one, other in itertools.combinations([each for each in version if each.side], 2):
            if (
                one.prompt.request[:50] == other.prompt.request[:50]
                or one.record.group == other.record.group is not None
            ):
                assert one.side == other.side
        assert all(each.side in (each.explicit, None) for each in version if each.explicit)
    before = {each.identity: each.side for each in first}
    for each in second:
        if each.identity in before and not any(other.explicit for other in second):
            assert each.side == before[each.identity]


def test_the_shares_and_dev_only_from_free_groups():
    rows = [made(words(n), n // 2, "train" if n % 2 and n < 100 else None) for n in range(200)]
    assert divided(rows) == []
    assert [sum(each.side == side for each in rows) for side in ("train", "dev", "eval")] == [130, 10, 60]
    assert {each.side for each in rows[:100]} == {"train"}


def test_a_conflict_names_both_whatever_joins_them():
    with pytest.raises(Blocked, match=rf"(?s)through {words(1)}/b.*train: {words(1)}/a.*eval: {words(2)}/b"):
        divided(
            [made(words(1), "a", "train"), made(words(2), "b", "eval"), made(words(1), "b", answer="No.")]
        )


def test_a_new_row_that_bridges_is_set_aside_and_a_dropped_row_still_binds():
    first = [made(words(n), n) for n in range(20)]
    divided(first)
    trained, sealed = (next(each for each in first if each.side == side) for side in ("train", "eval"))
    kept = [Row(each.record, each.place) for each in first if each is not trained]
    bridge, echo = (
        made(trained.prompt.request, sealed.record.group),
        made(trained.prompt.request + " please", "new"),
    )
    divided([*kept, bridge, echo], first)
    assert (bridge.side, echo.side) == (None, "train")


def test_a_large_group_is_warned_of():
    assert divided([made(words(n if n > 2 else 0), n) for n in range(10)]) == ["split.large_group"]
