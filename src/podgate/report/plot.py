"""A plot of losses in text, for a terminal."""

import itertools
from collections.abc import Sequence

from podgate.report.chart import LARGEST

Points = Sequence[tuple[int, float | None]]

# A braille character has two columns of four dots. These are their bits, by row and column.
BRAILLE, DOTS = 0x2800, ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))
DEV, NOT_FINITE = "o", "x"


def loss_plot(train: Points, dev: Points, width: int, height: int = 12, plain: bool = False) -> list[str]:
    """The training loss is a line through every point, so no spike is lost. `plain` keeps to ASCII."""
    values = [loss for _, loss in (*train, *dev) if loss is not None and abs(loss) < LARGEST]
    if len(train) < 2 or not values:
        return []
    low, high = min(values), max(values)
    first, last = min(step for step, _ in (*train, *dev)), max(step for step, _ in (*train, *dev))
    labels = {0: f"{high:.4g}"} | ({height - 1: f"{low:.4g}"} if high > low else {})
    margin = max(map(len, labels.values()))
    columns = max(20, width - margin - 2)

    def dot(step: int, loss: float | None) -> tuple[int, int | None]:
        across = round((step - first) / (last - first) * (2 * columns - 1))
        if loss is None or not abs(loss) < LARGEST:
            return across, None
        return across, round((high - loss) / ((high - low) or 1) * (4 * height - 1))

    bits = [[0] * columns for _ in range(height)]
    line = [dot(*point) for point in train]
    for (x0, y0), (x1, y1) in dict.fromkeys([*zip(line, line, strict=True), *itertools.pairwise(line)]):
        if y0 is not None and y1 is not None:
            length = max(abs(x1 - x0), abs(y1 - y0), 1)
            for place in range(length + 1):
                x, y = x0 + round((x1 - x0) * place / length), y0 + round((y1 - y0) * place / length)
                bits[y // 4][x // 2] |= DOTS[y % 4][x % 2]
    cells = [[("*" if plain else chr(BRAILLE + one)) if one else " " for one in row] for row in bits]
    marks = [(dot(*point), DEV) for point in dev] + [(one, NOT_FINITE) for one in line if one[1] is None]
    for (across, down), mark in marks:
        cells[(down or 0) // 4][across // 2] = NOT_FINITE if down is None else mark

    side, corner, floor = "|+-" if plain else "│└─"
    legend = [f"{DEV} dev loss"] * bool(dev) + [f"{NOT_FINITE} not finite"] * any(
        y is None for (_, y), _ in marks
    )
    start, end = f"{first:,}", f"{last:,}"
    return [
        *(f"{labels.get(n, ''):>{margin}} {side}{''.join(row)}".rstrip() for n, row in enumerate(cells)),
        f"{'':{margin}} {corner}{floor * columns}",
        f"{'':{margin}}  {start}{'   '.join(legend):^{max(0, columns - len(start) - len(end))}}{end}",
    ]
