"""How the time of ``mmdata check`` grows with the images, and how many planted copies it finds.

The images are generated JPEG files of 96×96. One in a hundred has a copy of half its size at
quality 60.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from mmengine.config import Config

from mmdata_ext.inspection import check_data

from . import report
from .measure import Row

SIDE, EVERY = 96, 100


def write_images(folder: Path, count: int) -> list[str]:
    """The lines of a list of ``count`` images."""
    random, lines = np.random.default_rng(0), []
    for number in range(count):
        if number % EVERY != EVERY - 1:
            layers = (random.integers(0, 128, (side, side, 3), np.uint8) for side in (4, 14))
            image, quality = sum(cv2.resize(layer, (SIDE, SIDE)) for layer in layers), 90
        else:
            image, quality = cv2.resize(image, None, None, 0.5, 0.5, cv2.INTER_AREA), 60
        cv2.imwrite(str(folder / f'{number}.jpg'), image, [cv2.IMWRITE_JPEG_QUALITY, quality])
        lines.append(f'{number}.jpg {number // 10}\n')
    return lines


def check(folder: Path, lines: list[str]) -> tuple[float, int, int]:
    """CPU seconds, the planted copies that are listed, and the other pairs that are."""
    (folder / 'list.txt').write_text(''.join(lines))
    dataset = dict(type='ReIDDataset', data_root=str(folder), ann_file='list.txt')
    start = time.process_time()
    findings = check_data(Config(dict(train_dataloader=dict(dataset=dataset)))).findings
    seconds = time.process_time() - start
    listed = {item for found in findings if found.kind == 'near_duplicate' for item in found.items}
    copies = range(EVERY - 1, len(lines), EVERY)
    planted = {f'{folder}/{number}.jpg ~ {folder}/{number - 1}.jpg' for number in copies}
    return seconds, len(listed & planted), len(listed - planted)


def main() -> None:
    parser = argparse.ArgumentParser('python -m benchmarks.copies', description=__doc__)
    parser.add_argument('--images', type=int, default=100_000, help='and a tenth of them')
    most = parser.parse_args().images
    with tempfile.TemporaryDirectory(prefix='mmdata-bench-') as scratch:
        lines = write_images(Path(scratch), most)
        check(Path(scratch), lines[:EVERY])  # for what is imported late
        (short, *_), (long, found, others) = (
            check(Path(scratch), lines[:count]) for count in (most // 10, most)
        )
    label, tenth = f'Checking {most:,} images', f'{most // 10:,} images'
    rows = [
        Row(label, 'CPU seconds', {'ours': long, tenth: short}, against=tenth, at_most=13),
        Row(label, '% of planted copies found', {'ours': 100 * found / (most // EVERY)}, None, 95),
        Row(label, 'other pairs listed', {'ours': others}),
    ]
    print(report.table(rows))


if __name__ == '__main__':
    main()
