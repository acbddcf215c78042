from hypothesis import given
from hypothesis import strategies as st

from podgate.agent import dotenv

AROUND = "# A note\r\nexport A=1 # why\r\nB='two\nlines'\nSECRET=old\nC=\"${A}x\""


def test_the_usual_forms():
    assert dotenv.parse(AROUND, {}) == {"A": "1", "B": "two\nlines", "SECRET": "old", "C": "1x"}


@given(st.text(alphabet="ab =#'\"\\$`{}\n", min_size=1), st.sampled_from(["SECRET", "NEW"]))
def test_any_value_comes_back_and_the_rest_stays(value, name):
    merged = dotenv.merge(AROUND, {name: value})
    assert dotenv.parse(merged, {"a": "no"}) == {**dotenv.parse(AROUND, {}), name: value}
    assert merged.startswith("# A note\r\nexport A=1 # why\r\n")
