"""Notice, on resuming, that image files were replaced under the same names."""

from __future__ import annotations

import contextlib
import zlib
from typing import Any

import numpy as np

from ..codecs.images import is_image_name
from ..errors import DataError, warn
from ..storage.stores import is_remote, stat_of, store_of
from ..stream import StreamLoader

SIZES_READ, CONTENTS_READ, CONTENT_BYTES = 20_000, 2_000, 4096


def mark_pictures(loader: Any) -> int | None:
    """A checksum of the files' sizes and of some of their bytes, which copying does not change.

    None where there are no local files to ask.
    """
    if not isinstance(loader, StreamLoader):
        return None
    source, mark = loader.stream.source, None
    indices = np.unique(np.linspace(0, source.size - 1, SIZES_READ).astype(np.int64))
    for number, index in enumerate(indices.tolist()):
        leaf, row = source.locate(index)
        path = leaf.annotations_of(row).get('img_path')
        if not isinstance(path, str) or is_remote(path) or not is_image_name(path):
            return None
        with contextlib.suppress(DataError, OSError):  # loading reports a broken file
            if entry := stat_of(path):
                mark = zlib.crc32(b'%d' % entry.size, mark or 0)
                if number % -(-len(indices) // CONTENTS_READ) == 0:
                    start = max(entry.size - CONTENT_BYTES, 0) // 2
                    stop = min(start + CONTENT_BYTES, entry.size)
                    mark = zlib.crc32(store_of(path).read(path, start, stop), mark)
    return mark


def warn_of_replaced_pictures(before: int | None, now: int | None, checkpoint: str) -> None:
    if None not in (before, now) and before != now:
        warn(
            f'Some training images were edited or replaced under the same names since {checkpoint} '
            'was saved. The run goes on with the new ones, so it will not equal an unbroken run.'
        )
