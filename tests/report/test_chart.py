import base64
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from podgate.report.chart import MOST_POINTS, loss_chart, thinned


@pytest.mark.parametrize(
    "series", [{}, {"a": []}, {"a": [(1, None)]}, {r"_$\nonsense{$": [(1, 1e308), (2, math.inf), (3, 0.0)]}]
)
def test_odd_series_and_labels_give_a_png(series):
    kind, _, content = loss_chart(series).partition(",")
    assert (kind, base64.b64decode(content)[:4]) == ("data:image/png;base64", b"\x89PNG")


def test_threads_draw_their_own_charts():
    series = [{"a": [(1, 2.0), (2, float(end))]} for end in range(3)]
    with ThreadPoolExecutor(3) as pool:
        charts = list(pool.map(loss_chart, series))
    assert charts == [loss_chart(one) for one in series]
    assert len(set(charts)) == 3


def test_thinning_keeps_the_ends_spikes_and_gaps():
    points = [(step, {777: 50.0, 778: math.nan}.get(step, 1.0)) for step in range(100_000)]
    kept = dict(thinned(points))
    assert len(kept) <= MOST_POINTS
    assert {0, 777, 778, 99_999} <= set(kept)
