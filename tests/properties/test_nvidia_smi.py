import pytest
from hypothesis import given
from hypothesis import strategies as st

from podgate.agent.commands import Output
from podgate.agent.gpus import parse
from podgate.agent.protocol import AgentError
from support.seeded import seeded, soup

CELL = st.integers(0, 200_000) | st.sampled_from(["[N/A]", "[Insufficient Permissions]", "", "-1", "²"])
GOOD = "0, GPU-a, 81559, 0, 0, H100\n"


@seeded()
@given(
    st.lists(st.tuples(CELL, CELL, CELL), min_size=1, max_size=4), st.sampled_from(["", "WARNING: a, b\n"])
)
def test_a_cell_is_its_number_or_unreadable_and_never_zero(rows, warning):
    text = "".join(f"{n}, GPU-{n}, {a}, {b}, {c}, A100, 80GB\n" for n, (a, b, c) in enumerate(rows))
    for gpu, row in zip(parse(Output(0, warning + text, ""))["devices"], rows, strict=True):
        numbers = [cell if isinstance(cell, int) else None for cell in row]
        assert [gpu["total_mib"], gpu["used_mib"], gpu["utilization"]] == numbers
        assert (len(gpu["unreadable"]), gpu["name"]) == (numbers.count(None), "A100, 80GB")


@seeded(100)
@given(soup(GOOD, ", ", "GPU-b", "ERR!", "No devices were found", "NVIDIA-SMI has failed"), st.integers(0, 1))
def test_no_gpus_is_said_only_if_nvidia_smi_says_so(text, status):
    try:
        found = parse(Output(status, text, ""))
    except AgentError as error:
        assert "could not be read" in str(error)
    else:
        assert found["devices"] or found["fault"] or "No devices were found" in text


@pytest.mark.parametrize("row", ["1, GPU-b, 81559, 70", "1, GPU-b", "1, [Unknown Error]"])
def test_a_gpu_whose_row_is_cut_short_is_not_left_out(row):
    _, second = parse(Output(0, GOOD + row, ""))["devices"]
    assert (second["index"], second["used_mib"], bool(second["unreadable"])) == ("1", None, True)
