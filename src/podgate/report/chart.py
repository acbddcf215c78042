"""A chart of losses, as an image that can stand in a page by itself."""

import base64
import io
import math
import threading
from collections.abc import Mapping, Sequence

from podgate.report.document import printable

MOST_POINTS = 1000
MOST_LABELS = 16
LONGEST_LABEL = 40
# Matplotlib's own arithmetic overflows near the largest float.
LARGEST = 1e300

# Matplotlib is not thread-safe.
_drawing = threading.Lock()


def loss_chart(series: Mapping[str, Sequence[tuple[int, float | None]]]) -> str:
    """A data: URL of a PNG. A loss that is not finite breaks its line, and has a cross at the top."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    with _drawing:
        figure = Figure(figsize=(8, 4), dpi=100, layout="constrained")
        axes = figure.subplots()
        lines = []
        for place, given in enumerate(series.values()):
            points = thinned([(step, _drawable(loss)) for step, loss in given])
            (line,) = axes.plot(
                [step for step, _ in points],
                [loss for _, loss in points],
                linewidth=1.3,
                linestyle=("-", "--", ":")[place // 10 % 3],
                marker="o" if len(points) <= 30 else "",
                markersize=3.5,
            )
            lines.append(line)
            if lost := [step for step, loss in points if math.isnan(loss)]:
                top = axes.get_xaxis_transform()
                axes.plot(lost, [0.97] * len(lost), "x", color=line.get_color(), transform=top)
        axes.set(xlabel="Step", ylabel="Loss")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if shown := lines[:MOST_LABELS]:
            title = f"First {len(shown)} of {len(lines)}" if len(lines) > len(shown) else None
            legend = figure.legend(
                shown, ["-"] * len(shown), loc="outside right upper", frameon=False, fontsize=9, title=title
            )
            # Set afterwards, since Matplotlib hides a label that starts with an underscore.
            for text, label in zip(legend.get_texts(), series, strict=False):
                text.set(text=_short(label), parse_math=False, usetex=False)
        image = io.BytesIO()
        figure.savefig(image, format="png")
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


def thinned(points: Sequence[tuple[int, float]]) -> list[tuple[int, float]]:
    """Keeps both ends and each stretch's lowest, highest and first NaN, so that no spike is lost."""
    if len(points) <= MOST_POINTS:
        return list(points)
    kept, stretch = {0, len(points) - 1}, math.ceil(len(points) / (MOST_POINTS // 3 - 1))
    for first in range(0, len(points), stretch):
        places = range(first, min(first + stretch, len(points)))
        finite = sorted((points[place][1], place) for place in places if not math.isnan(points[place][1]))
        kept.update(place for _, place in finite[:1] + finite[-1:])
        kept.update([place for place in places if math.isnan(points[place][1])][:1])
    return [points[place] for place in sorted(kept)]


def _drawable(loss: float | None) -> float:
    return loss if loss is not None and abs(loss) < LARGEST else math.nan


def _short(label: str) -> str:
    """Cut in the middle, as the labels of a sweep differ at both ends."""
    text, half = printable(label).replace("\n", " "), LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
