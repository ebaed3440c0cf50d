"""Time and memory to open lists of a million rows: ``python -m benchmarks.lists``."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from mmdata_ext.datasets import ReIDDataset

from .measure import Row, cost
from .report import table

ROWS, IMAGES_EACH = 1_000_000, 20

# What it is called, its header, its row for an identity and an image, and the most seconds.
LISTS: list[tuple[str, str, Callable[[int, int], str], float | None]] = [
    ('a plain list', '', lambda who, n: f'images/{who:06}/{n:07}.jpg {who} {n % 6}', 5),
    (
        'a CSV with names',
        'identity,path\n',
        lambda who, n: f'Zoë no. {who},images/{who:06}/{n:07}.jpg',
        8,
    ),
    (
        'a quoted CSV with names, a split and a date',
        '"identity","path","split","date"\n',
        lambda who, n: (
            f'"Lee, Ann {who}","images/{n:07}.jpg","{"train" if who % 4 else "test"}",'
            f'"2024-{n % 12 + 1:02}-{n % 28 + 1:02}"'
        ),
        8,
    ),
]


def opening(scratch: Path) -> Iterator[Row]:
    for name, header, row, seconds in LISTS:
        path = scratch / 'list.csv'
        with path.open('w', encoding='utf-8') as file:
            file.write(header)
            file.writelines(f'{row(n // IMAGES_EACH, n)}\n' for n in range(ROWS))
        time, memory = cost(lambda: ReIDDataset(data_root=scratch, ann_file='list.csv'))
        yield Row(f'Opening {name}', 'CPU-s', {'ours': time}, at_most=seconds)
        yield Row(
            f'Opening {name}, memory', 'MB', {'ours': memory}, at_most=None if header else 300
        )


if __name__ == '__main__':
    with tempfile.TemporaryDirectory() as folder:
        print(table(list(opening(Path(folder)))))
