"""Time a model of ``reid_patterns`` beside one of ``reid_photos``, on a folder of named animals.

    python -m benchmarks.patterns PATTERNS_MODEL PHOTOS_MODEL FOLDER

The gallery of 2,000 repeats the folder's photographs, which takes as long as different ones do.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np

from mmdata_ext.inference import Gallery

from .measure import Row, cost
from .report import table

ENROLLED, QUERIES = 2000, 10


def seconds(model: str, folder: str, path: Path) -> tuple[float, float]:
    """To enroll a photograph, and to identify one from its file."""
    gallery = Gallery(path, model)
    enrolling, count = cost(lambda: gallery.enroll(folder))[0], len(gallery.entries)
    gallery.entries.take(np.arange(ENROLLED) % count).save(path)
    queries = gallery.entries.paths[:QUERIES]
    return enrolling / count, cost(lambda: list(map(gallery.identify, queries)))[0] / QUERIES


if __name__ == '__main__':
    *models, folder = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        times = [seconds(own, folder, Path(scratch, str(at))) for at, own in enumerate(models)]
    labels = 'Enrolling a photograph', f'A query among {ENROLLED:,}'
    pairs = (dict(zip(('ours', 'reid_photos'), pair)) for pair in zip(*times))
    print(table([Row(label, 'CPU s', pair, 'reid_photos') for label, pair in zip(labels, pairs)]))
