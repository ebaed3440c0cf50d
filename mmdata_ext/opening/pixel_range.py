"""Measure one scale for a dataset whose images have more than 8 bits a channel."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from ..annotations.index import FileIndex
from ..annotations.spec import DatasetSpec
from ..codecs.images import read_deep_values
from ..core.job import prepare_once
from ..core.table import Table
from ..core.threads import map_in_threads
from ..storage import caches, files, paths
from ..storage.stores import stamp_of

_MAY_BE_DEEP = ('.png', '.tif', '.tiff', '.pgm', '.jp2')
_FIRST_LOOKED_AT = 8
_WHITES = (1, *(2**bits - 1 for bits in range(8, 17)))


def with_pixel_range(spec: DatasetSpec, table: Table, index: FileIndex) -> DatasetSpec:
    """Write in the range of all the images, if a few of them show that one is needed."""
    if spec.pixel_range or spec.splitting.rule == 1 or spec.task == 'separation':
        return spec
    names = [name for name in table.stored('path').texts if name.lower().endswith(_MAY_BE_DEEP)]
    folder = paths.absolute(index.whole(spec.folder))
    some = (paths.join(folder, name) for name in names[:: len(names) // _FIRST_LOOKED_AT + 1])
    if not any(map_in_threads(_extremes, some)):
        return spec
    wholes = sorted({paths.join(folder, name) for name in names})

    def build(path: Path) -> None:
        each = tqdm(map_in_threads(_extremes, wholes), 'Measuring pixels', len(wholes), delay=2)
        path.write_text(json.dumps(_range_of(list(filter(None, each)))))

    def measure() -> tuple[float, float]:
        name = f'range-{files.digest(wholes, stamp_of(wholes))}.json'
        return caches.cached('digests', name, build, lambda path: json.loads(path.read_text()))

    return spec.replace(pixel_range=prepare_once('the range of the pixels', measure))


def _extremes(path: str) -> list[float]:
    """The least and greatest value, and the same without lone pixels. Empty for 8 bits."""
    if (values := read_deep_values(path)) is None:
        return []
    values = np.array(values[..., :3] if values.ndim == 3 else values, np.float32)
    if not (is_data := abs(values) < 1e30).any():  # NaN and ±3.4e38 mark missing data
        return []
    values[~is_data] = values[is_data].min()
    return [float(f(own)) for own in (values, cv2.medianBlur(values, 3)) for f in (np.min, np.max)]


def _range_of(extremes: Sequence[list[float]]) -> tuple[float, float]:
    """From 0 to the white of a bit depth, if the data fills enough of that, and else its own."""
    low, high = np.min(extremes, 0)[::2].tolist(), np.max(extremes, 0)[1::2].tolist()
    # A hot or dead pixel must not flatten all the others.
    has_outliers = 0 < 4 * (high[1] - low[1]) < high[0] - low[0]
    least, most = low[has_outliers], high[has_outliers]
    white = next((white for white in _WHITES if most <= white), most)
    if least < most and (least < 0 or 4 * (most - least) < white):
        return least, most
    return 0, white
