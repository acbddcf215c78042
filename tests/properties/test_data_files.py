import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podgate.data.reading import rows_of
from podgate.data.records import BadRow
from support.seeded import seeded, soup

CELLS = st.lists(st.sampled_from([*'a1é,;|\t"\\{}[]# \n\u2028', "```", "//"]), max_size=4).map("".join)
ROWS = st.lists(
    st.fixed_dictionaries({"prompt": CELLS.map("{}?".format), "completion": CELLS}), min_size=1, max_size=4
)


def as_table(delimiter):
    def written(rows):
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()

    return written


ARRAYS = [json.dumps, lambda rows: json.dumps(rows, indent=1, ensure_ascii=False)]
FORMS = [
    *ARRAYS,
    *map(as_table, ",;\t"),
    lambda rows: "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows"

    def written(content):
        path.write_bytes(content)
        return [raw for _, raw in rows_of(path)]

    return written


@seeded(150)
@given(ROWS, st.sampled_from(FORMS), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_rows_are_the_same_in_every_form(read, rows, form, encoding, packed):
    content = form(rows).encode(encoding)
    found = read(gzip.compress(content) if packed else content)
    assert [json.loads(raw) if isinstance(raw, str) else raw for raw in found] == rows


@seeded()
@given(ROWS, st.sampled_from(ARRAYS), st.booleans(), st.data())
def test_an_array_or_a_gzip_that_is_cut_off_says_so(read, rows, form, packed, data):
    content = gzip.compress(form(rows).encode(), mtime=0) if packed else form(rows).encode()
    assert isinstance(read(content[: data.draw(st.integers(2, len(content) - 1))])[-1], BadRow)


@seeded(100)
@given(soup("prompt", "completion", *'{}[]",;:#', "```", "\ufeff", "PAR1").map(str.encode) | st.binary())
def test_any_bytes_give_rows_or_causes(read, content):
    assert all(isinstance(raw, str | dict) or raw.args[0] for raw in read(content))
