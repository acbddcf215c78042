import pytest

from podgate.agent.grouping import batches


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([], []),
        ([4, 6, 1], [[4, 6], [1]]),
        ([0, 0, 0, 0], [[0, 0, 0], [0]]),
        ([99, 1, 99], [[99], [1], [99]]),
    ],
)
def test_a_batch_keeps_within_its_bytes_and_its_count(sizes, expected):
    assert list(batches(sizes, int, most_bytes=10, most=3)) == expected
