"""Time and memory to open a million rows, and a large COCO file: ``python -m benchmarks.lists``."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from mmdata_ext.datasets import ClassificationDataset, ReIDDataset

from .measure import Row, cost
from .report import table

ROWS, IMAGES_EACH, BOXES = 1_000_000, 20, 500_000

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


def write_coco(path: Path) -> None:
    """Five boxes an image, in videos of 100 frames. Each has an outline of 24 points."""
    images = [
        dict(id=n, file_name=f'{n // 100}/{n % 100:06}.jpg', video_id=n // 100, frame_id=n % 100)
        for n in range(BOXES // 5)
    ]
    kinds = [dict(id=n, name=f'kind {n}') for n in range(80)]
    outline = [[100.25 + 7 * n for n in range(48)]]
    with path.open('w') as file:
        file.write(json.dumps(dict(images=images, categories=kinds))[:-1] + ', "annotations": [')
        for n in range(BOXES):
            note = dict(id=n, image_id=n // 5, category_id=n // 500 % 80, track_id=n % 5, iscrowd=0)
            shape = dict(
                bbox=[n % 601 / 4, n % 401 / 4, 50.5, 99], area=n / 8, segmentation=outline
            )
            file.write(', ' * bool(n) + json.dumps(note | shape))
        file.write(']}')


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
    write_coco(scratch / 'coco.json')
    for name, kind in dict(classes=ClassificationDataset, tracks=ReIDDataset).items():
        time, memory = cost(lambda kind=kind: kind(data_root=scratch, ann_file='coco.json'))
        yield Row(f'Opening 500,000 COCO boxes as {name}', 'CPU-s', {'ours': time}, at_most=10)
        yield Row(f'Opening them as {name}, memory', 'MB', {'ours': memory}, at_most=1000)


if __name__ == '__main__':
    with tempfile.TemporaryDirectory() as folder:
        print(table(list(opening(Path(folder)))))
