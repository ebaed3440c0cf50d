"""Charts as inline SVG and tables, which need no script."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .markup import Markup, tag


def line_chart(shares: Sequence[float], x_label: str, y_label: str) -> Markup:
    """Shares from 0 to 1, against x = 1, 2, 3 and so on."""
    left, right, top, bottom = 64, 620, 14, 250
    xs = np.linspace(left, right, len(shares)).round(1).tolist()
    ys = (bottom - np.asarray(shares) * (bottom - top)).round(1).tolist()
    parts = []
    for percent in range(0, 101, 20):
        level = bottom - percent * (bottom - top) / 100
        parts.append(tag('line', x1=left, x2=right, y1=level, y2=level))
        parts.append(tag('text', f'{percent}%', x=left - 8, y=level + 4, text_anchor='end'))
    parts.append(tag('polyline', points=' '.join(f'{x},{y}' for x, y in zip(xs, ys))))
    for number, (x, y, share) in enumerate(zip(xs, ys, shares), 1):
        parts.append(
            tag('circle', tag('title', f'{x_label} {number}: {share:.1%}'), cx=x, cy=y, r=4)
        )
        if number == 1 or number % 5 == 0 or len(shares) <= 10:
            parts.append(tag('text', number, x=x, y=bottom + 18, text_anchor='middle'))
    parts.append(tag('text', x_label, x=(left + right) / 2, y=bottom + 38, text_anchor='middle'))
    turned = f'translate(14 {(top + bottom) / 2}) rotate(-90)'
    parts.append(tag('text', y_label, transform=turned, text_anchor='middle'))
    return tag(
        'svg', *parts, viewBox='0 0 640 296', role='img', aria_label=f'{y_label} by {x_label}'
    )


def _table(header: Sequence[str], rows: Sequence[Markup], kind: str) -> Markup:
    head = tag('tr', *(tag('th', tag('span', name), scope='col') for name in header))
    return tag(
        'div', tag('table', tag('thead', head), tag('tbody', *rows), class_=kind), class_='scroll'
    )


def confusion_table(counts: np.ndarray, names: Sequence[str]) -> Markup:
    """True classes down, predicted ones across. Right and wrong cells have their own scales."""
    wrong = counts * (1 - np.eye(len(counts), dtype=int))
    rows = []
    for true, name in enumerate(names):
        cells = []
        for predicted, count in enumerate(counts[true].tolist()):
            right = true == predicted
            share = count / max(1, counts[true].sum() if right else wrong.max())
            shade = f'background:rgba({"26,127,75" if right else "200,45,45"},{0.55 * share:.2f})'
            cells.append(
                tag('td', count, style=shade, title=f'{name} taken for {names[predicted]}')
            )
        rows.append(tag('tr', tag('th', name, scope='row'), *cells))
    return _table(['True ↓ Predicted →', *names], rows, 'confusion')


def bar_chart(header: Sequence[str], names: Sequence[str], values: np.ndarray) -> Markup:
    """A table with a row for each name, and a bar behind each value. NaN is shown as a dash."""
    longest = np.abs(values[np.isfinite(values)]).max(initial=1e-9)

    def cell(value: float) -> Markup:
        if math.isnan(value):
            return tag('td', '—')
        length = f'{min(1, abs(value) / longest):.0%}'
        colour = '#a9c8f0' if value >= 0 else '#f0b0b0'
        bar = f'background:linear-gradient(90deg,{colour} {length},transparent 0) no-repeat'
        return tag('td', f'{value:.2f}', style=bar)

    rows = [
        tag('tr', tag('th', name, scope='row'), *map(cell, line))
        for name, line in zip(names, values.tolist())
    ]
    return _table(header, rows, 'bars')
