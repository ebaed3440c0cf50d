"""Charts as inline SVG and tables, which need no script."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from .page import parts


class _Cell(NamedTuple):
    text: object
    background: str = 'none'
    tooltip: str = ''


def line_chart(points: Mapping[int, float], x_label: str, y_label: str, unit: str = '') -> Markup:
    """Shares from 0 to 1, against consecutive whole numbers that are shown with the ``unit``."""
    return parts().line_chart(points, x_label, y_label, unit)


def confusion_table(counts: np.ndarray, names: Sequence[str]) -> Markup:
    """True classes down, predicted ones across. Right and wrong cells have their own scales."""
    most_wrong = (counts * (1 - np.eye(len(counts), dtype=int))).max()

    def cell(true: int, predicted: int) -> _Cell:
        count, right = counts[true, predicted], true == predicted
        share = count / max(1, counts[true].sum() if right else most_wrong)
        shade = f'rgba({"26,127,75" if right else "200,45,45"},{0.55 * share:.2f})'
        return _Cell(count, shade, f'{names[true]} taken for {names[predicted]}')

    classes = range(len(names))
    rows = [(names[true], [cell(true, predicted) for predicted in classes]) for true in classes]
    return parts().table('confusion', ['True ↓ Predicted →', *names], rows)


def bar_chart(
    header: Sequence[str], names: Sequence[str], values: np.ndarray, longest: float | None = None
) -> Markup:
    """A table with a row for each name, and a bar behind each value. NaN is shown as a dash.

    ``longest`` is the value that fills a cell, by default the largest.
    """
    longest = longest or np.abs(values[np.isfinite(values)]).max(initial=1e-9)

    def cell(value: float) -> _Cell:
        if math.isnan(value):
            return _Cell('—')
        bar = f'{"#a9c8f0" if value >= 0 else "#f0b0b0"} {min(1, abs(value) / longest):.0%}'
        return _Cell(f'{value:.2f}', f'linear-gradient(90deg,{bar},transparent 0) no-repeat')

    rows = [(name, map(cell, line)) for name, line in zip(names, values.tolist())]
    return parts().table('bars', header, rows)
