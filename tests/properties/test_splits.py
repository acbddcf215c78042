"""tests/data/test_splitting.py has the property that no group straddles two sides."""

from hypothesis import given
from hypothesis import strategies as st

from podgate.data import shapes
from podgate.data.sides import Row
from podgate.data.splitting import split
from support.data import row, words
from support.seeded import seeded


def rows_of(numbers):
    return [Row(shapes.parse(row(words(number))), str(number)) for number in numbers]


@seeded(30)
@given(st.integers(1, 60), st.floats(0, 0.5))
def test_unrelated_rows_fill_eval_to_its_share(count, share):
    rows = rows_of(range(count))
    split(rows, [], share, 0.6)
    assert abs([each.side for each in rows].count("eval") - share * count) <= 0.5 + 1e-9
    assert None not in {each.side for each in rows}


@seeded(30)
@given(st.lists(st.tuples(st.integers(1, 10), st.floats(0, 0.5)), min_size=2, max_size=4))
def test_a_row_keeps_its_side_as_the_data_grow_and_the_share_changes(versions):
    earlier = []
    for added, share in versions:
        rows = rows_of(range(len(earlier) + added))
        split(rows, earlier, share, 0.6)
        assert [each.side for each in rows[: len(earlier)]] == [each.inherited for each in earlier]
        earlier = [Row(each.record, each.place, inherited=each.side) for each in rows]
