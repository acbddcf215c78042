import contextlib
import json

from hypothesis import given
from hypothesis import strategies as st

from podgate.data import keys, shapes
from podgate.data.records import BadRow, NotARow
from podgate.errors import UsageError
from podgate.recipes.other_trainers import ANYWAY, AXOLOTL, KEYS, convert
from podgate.recipes.pipeline import load_pipeline
from support.data import turns
from support.seeded import JSON, seeded, soup

NAMES = "messages prompt instruction output chosen rejected input context history label kto_tag weight system tools"
VALUES = JSON | st.sampled_from(
    ["Q", "A b", turns("Q"), turns("Q", "A"), turns("Q", "B"), {"messages": turns("Q")}]
)


@seeded(400)
@given(st.dictionaries(st.sampled_from(NAMES.split()), VALUES, max_size=4), st.booleans())
def test_any_row_is_refused_or_is_stored_as_itself(row, mapped):
    with contextlib.suppress(BadRow, NotARow):
        record = shapes.parse(json.dumps(row), columns={"prompt": ["input.a", "system"]} if mapped else None)
        if not list(keys.problems_of(record, record.line())):
            assert shapes.parse(record.stored().decode()).content() == record.content()


@seeded(100)
@given(soup("'", '"', "\\", "]", "{", "}", ", ").filter(str.strip))
def test_messages_as_python_prints_them_read_back(text):
    assert shapes.parse({"messages": str(turns(text, "A"))}).messages == turns(text, "A")


@seeded(100)
@given(
    st.dictionaries(
        st.sampled_from([*KEYS[AXOLOTL], *ANYWAY, "adapter", "rl", "micro_batch_size"]), JSON, max_size=4
    )
)
def test_a_converted_recipe_loads(tmp_path_factory, more):
    folder = tmp_path_factory.getbasetemp()
    (folder / "theirs.json").write_text(
        json.dumps({"base_model": "a/b", "adapter": "lora", "datasets": [{"path": "c/d"}], **more})
    )
    try:
        converted = convert(folder / "theirs.json", folder)
    except UsageError as error:
        converted = None
        assert "cannot be converted" in str(error)
    if converted:
        (folder / "ours.json").write_text(json.dumps(converted.recipe))
        assert load_pipeline(folder / "ours.json").name == "theirs"
