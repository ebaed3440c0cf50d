"""Kernels for a whole stack of small images, where a call for each image would cost the most.

Each gives what its namesake for one sample does, from the same draws.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from mmcv.image.geometric import cv2_interp_codes
from numpy.lib.stride_tricks import sliding_window_view

from ...core.batch import Batch
from . import kernels


def resize(transform: Any, batch: Batch, draws: np.ndarray) -> None:
    images, first = batch['img'], {'img': batch['img'][0]}
    kernels.resize(transform, first, [])
    out = np.empty((len(images), *first['img'].shape), images.dtype)
    size, method = first['img_shape'][::-1], cv2_interp_codes[transform.interpolation]
    for image, place in zip(images, out):
        cv2.resize(image, size, place, 0, 0, method)
    batch.update({name: [value] * len(out) for name, value in first.items()}, img=out)


def random_crop(transform: Any, batch: Batch, draws: np.ndarray) -> None:
    images, pad = batch['img'], transform.padding or 0
    count, rows, columns = images.shape[:3]
    frame = cv2.copyMakeBorder(images[0], pad, pad, pad, pad, 0, None, transform.pad_val)
    padded = np.repeat(frame[None], count, 0)
    padded[:, pad : pad + rows, pad : pad + columns] = images
    shape = (*np.minimum(transform.crop_size, frame.shape[:2]).tolist(), *images.shape[3:])
    windows = sliding_window_view(padded, (1, *shape))
    top, left = (draws * windows.shape[1:3]).astype(int).T
    batch['img'] = windows[np.arange(count), top, left].reshape(count, *shape)
    batch['img_shape'] = [shape] * count


def flip(transform: Any, batch: Batch, draws: np.ndarray) -> None:
    images, way, chosen = batch['img'], transform.direction, draws[:, 0] < transform.prob
    code = kernels.FLIP_CODES[way]
    for image in map(images.__getitem__, np.flatnonzero(chosen).tolist()):
        cv2.flip(image, code, image)
    batch['flip'] = chosen.tolist()
    batch['flip_direction'] = [way if is_chosen else None for is_chosen in batch['flip']]


def for_stacks(transform: Any, kernel: kernels.Kernel | None) -> Callable | None:
    run = kernel and kernel.run
    if run is kernels.resize and transform.backend == 'cv2':
        return resize
    if run is kernels.flip and isinstance(transform.direction, str):
        return flip
    return random_crop if run is kernels.random_crop else None
