"""Rows as Markdown tables and as a chart."""

from __future__ import annotations

import re
from pathlib import Path

from matplotlib.figure import Figure

from .measure import Row

_PEERS = ('albumentations', 'torchvision', 'tf.data', 'DALI', 'SPDL', 'FFCV')


def _number(value: float) -> str:
    return f'{float(f"{value:.3g}"):,.0f}' if value >= 100 else f'{value:.3g}'


def _result(row: Row) -> str:
    parts = [f'**{_number(row.result)}×** {row.against}'] if row.against else []
    if row.met is not None:
        target = f'≥ {row.at_least}' if row.at_least is not None else f'≤ {row.at_most}'
        parts.append(f'target {target}: {"met" if row.met else "**missed**"}')
    return '; '.join(parts)


def _general_cells(row: Row) -> list[str]:
    values = {name: _number(value) for name, value in row.values.items()}
    own, limit = values.pop('ours'), values.pop('limit', '')
    if packed := values.pop('ours, uint8', None):
        own += f' (uint8: {packed})'
    others = '; '.join(f'{name}: {value}' for name, value in values.items())
    return [row.unit, own, others, limit, _result(row)]


def _photograph_cells(row: Row) -> list[str]:
    values = {name: _number(value) for name, value in row.values.items()}
    return [*(values.get(name, '') for name in ('ours', *_PEERS, 'limit')), _result(row)]


def _stock_cells(row: Row) -> list[str]:
    values = row.values
    after = values['ours, preprocessed'] / values['mmengine, preprocessed']
    return [
        _number(values['ours']),
        _number(values['mmengine']),
        f'**{_number(row.result)}×**',
        f'{_number(after)}×',
    ]


_TABLES = {
    'stock': (['Ours', 'MMEngine', 'Ratio', 'Through the preprocessor'], _stock_cells),
    'photographs': (['Ours', *_PEERS, 'Limit', 'To the fastest peer'], _photograph_cells),
    'general': (['Unit', 'Ours', 'Beside', 'Limit', 'Result'], _general_cells),
}


def _line(row: Row) -> str:
    return f'| {" | ".join([row.label, *_TABLES[row.table][1](row)])} |'


def table(rows: list[Row]) -> str:
    found = []
    for name, (headings, _) in _TABLES.items():
        if lines := [_line(row) for row in rows if row.table == name]:
            head = [f'| Workload | {" | ".join(headings)} |', '|---' * (len(headings) + 1) + '|']
            found.append('\n'.join(head + lines))
    return '\n\n'.join(found)


def updated(page: str, rows: list[Row]) -> str:
    """The page, with these rows in place of those that have their labels."""
    lines = {f'| {row.label} ': _line(row) for row in rows}
    return re.sub(r'(?m)^(\| [^|]+)\|.*', lambda old: lines.get(old[1], old[0]), page)


def chart(rows: list[Row], path: Path) -> None:
    """One panel for each row, on its own linear scale."""
    lines = -(-len(rows) // 2)
    figure = Figure((11, 1.7 * lines), layout='constrained')
    for number, row in enumerate(rows, 1):
        axes = figure.add_subplot(lines, 2, number)
        colours = [
            '#0072b2' if name.startswith('ours') else '#cccccc' if name == 'limit' else '#e69f00'
            for name in row.values
        ]
        bars = axes.barh(list(row.values), list(row.values.values()), color=colours)
        axes.bar_label(bars, [_number(value) for value in row.values.values()], padding=3)
        axes.set_title(f'{row.label} ({row.unit})', loc='left', fontsize=10)
        axes.set(xticks=[], xlim=(0, 1.2 * max(row.values.values())))
        axes.invert_yaxis()
        axes.spines[['top', 'right', 'bottom']].set_visible(False)
    figure.savefig(path, dpi=110)
