"""Decode the images that a batch names."""

from __future__ import annotations

import numpy as np

from ..core.batch import Batch, RowsDropped, to_column
from ..errors import ConfigError, DataError, MissingFileError, check_choice
from ..io.images import read_image
from ..registry import TRANSFORMS, register
from .base import BatchTransform


@register(TRANSFORMS)
class LoadImages(BatchTransform):
    """Decode image files of any common format.

    Reads ``img_path``, and ``orientation`` if present (0 to 3 are quarter turns; 4 to 7 also
    mirror). Writes ``img`` (uint8, BGR as in mmcv), ``ori_shape`` and ``img_shape``. A batch that
    has ``img`` already, from a dataset's cache, passes through.

    Args:
        color: ``'color'`` for (H, W, 3) or ``'gray'`` for (H, W).
    """

    keeps_private = True

    def __init__(self, color: str = 'color') -> None:
        check_choice('color', color, ('color', 'gray'))
        self.color = color

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        if 'img' in batch:
            return batch
        if 'img_path' not in batch:
            raise ConfigError(f'LoadImages needs "img_path", but the batch has {sorted(batch)}.')
        images, problems = [], {}
        for slot, path in enumerate(batch['img_path']):
            try:
                images.append(read_image(path, gray=self.color == 'gray'))
            except (DataError, MissingFileError) as error:
                problems[slot] = str(error)
        if problems:
            raise RowsDropped('\n'.join(dict.fromkeys(problems.values())), list(problems), True)
        if 'orientation' in batch:
            images = list(map(_orient, images, batch['orientation']))
        batch['img'] = to_column(images)
        batch['ori_shape'] = [image.shape[:2] for image in images]
        batch['img_shape'] = list(batch['ori_shape'])
        return batch


def _orient(image: np.ndarray, orientation: int) -> np.ndarray:
    turned = np.rot90(image, orientation % 4)
    return np.ascontiguousarray(turned[:, ::-1] if orientation >= 4 else turned)
