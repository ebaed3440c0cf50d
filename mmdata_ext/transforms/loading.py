"""Decode the images that a batch names."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..codecs.images import Size, decode_image, read_encoded
from ..core.batch import Batch, to_list
from ..errors import ConfigError, check_choice, check_count
from ..registry import TRANSFORMS, register
from .base import BatchTransform
from .stepwise import Reader, TopRows, run_steps


@register(TRANSFORMS)
class LoadImages(BatchTransform):
    """Decode image files of any common format.

    Reads ``img_path``, and these if present: ``img_bytes`` (the file's bytes, fetched already;
    the column is then removed), ``box`` (left, top, right, bottom in the upright image, or NaNs
    for all of it), ``orientation`` (0 to 3 are quarter turns; 4 to 7 also mirror) and
    ``pixel_range`` (the values of black and white in a file of more than 8 bits). Writes
    ``img`` (uint8, BGR as in mmcv), ``img_shape``, and ``ori_shape``, the size at full scale. A
    batch that has ``img`` already, from a dataset's cache, passes through.

    Args:
        color: ``'color'`` for (H, W, 3) or ``'gray'`` for (H, W).
        at_least: (height, width), or one number for both. A larger image may be decoded at 1/2,
            1/4 or 1/8 of its size, but never below this. Give the size that you resize to next.
    """

    thread_safe = fusable = True
    at_least: Size | None = None

    def __init__(self, color: str = 'color', at_least: int | Sequence[int] | None = None) -> None:
        check_choice('color', color, ('color', 'gray'))
        self.color = color
        if at_least is not None:
            sides = at_least if isinstance(at_least, tuple | list) else (at_least, at_least)
            if len(sides) != 2:
                raise ConfigError(f'at_least must be (height, width), not {at_least!r}.')
            self.at_least = check_count('at_least', sides[0]), check_count('at_least', sides[1])

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        return batch if 'img' in batch else run_steps(batch, [], [], self.reader(batch))

    def reader(self, batch: Batch, top_rows: TopRows | None = None, rgb: bool = False) -> Reader:
        """A function from a row to its image, which fills in the batch's shapes as it goes.

        The lines below ``top_rows`` may be left undefined. ``rgb`` gives RGB in place of BGR.
        """
        if 'img_path' not in batch:
            raise ConfigError(f'LoadImages needs "img_path", but the batch has {sorted(batch)}.')
        paths, gray = batch['img_path'], self.color == 'gray'
        absent: list = [None] * len(paths)
        encoded, boxes = batch.pop('img_bytes', absent), batch.get('box', absent)
        turns, ranges = to_list(batch.get('orientation', absent)), batch.get('pixel_range', absent)
        full_sizes = batch['ori_shape'] = list(absent)
        sizes = batch['img_shape'] = list(absent)

        def read(row: int) -> np.ndarray:
            path, data, turn = paths[row], encoded[row], turns[row]
            sideways, at_least = turn and turn % 2, self.at_least
            if sideways and at_least:
                at_least = at_least[1], at_least[0]
            data = read_encoded(path) if data is None else bytes(data)
            needed = functools.partial(top_rows, row) if top_rows and not turn else None
            image, size = decode_image(
                data, path, gray, at_least, boxes[row], needed, rgb, ranges[row]
            )
            if turn:
                image = _orient(image, turn)
            full_sizes[row], sizes[row] = size[::-1] if sideways else size, image.shape[:2]
            return image

        return read


def _orient(image: np.ndarray, orientation: int) -> np.ndarray:
    turned = np.rot90(image, orientation % 4)
    return np.ascontiguousarray(turned[:, ::-1] if orientation >= 4 else turned)
