"""Rows as a Markdown table and as a chart."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from .measure import Row


def _number(value: float) -> str:
    return f'{float(f"{value:.3g}"):,.0f}' if value >= 100 else f'{value:.3g}'


def table(rows: list[Row]) -> str:
    lines = ['| Workload | Unit | Ours | Beside | Limit | Result | Target |', '|---' * 7 + '|']
    for row in rows:
        values = {name: _number(value) for name, value in row.values.items()}
        own, limit = values.pop('ours'), values.pop('limit', '')
        if packed := values.pop('ours, uint8', None):
            own += f' (uint8: {packed})'
        others = '; '.join(f'{name}: {value}' for name, value in values.items())
        result = f'**{_number(row.result)}×** {row.against}' if row.against else ''
        target = ''
        if row.met is not None:
            target = f'≥ {row.at_least}' if row.at_least else f'≤ {row.at_most}'
            target += f'{"×" if row.against else ""}, {"met" if row.met else "**missed**"}'
        cells = (row.label, row.unit, own, others, limit, result, target)
        lines.append(f'| {" | ".join(cells)} |')
    return '\n'.join(lines)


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
