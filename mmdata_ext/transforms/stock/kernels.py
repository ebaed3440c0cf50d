"""Quick counterparts of stock transforms, in a table by exact class.

A kernel takes the transform for its settings, a sample, and its draws from 0 to 1. It writes the
keys that the transform would, and never into the image's own memory unless that is writeable.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import mmcv
import numpy as np
from mmcv.image.geometric import cv2_interp_codes
from mmengine import fileio

from ...codecs import jpeg
from ...codecs.images import MAX_IMAGE_PIXELS, read_encoded
from ...codecs.resizing import require_room
from ...errors import DataError

Sample = dict[str, Any]
Draws = list[float]

MOVING_KEYS = frozenset(('gt_bboxes', 'gt_seg_map', 'gt_keypoints', 'gt_masks'))
"""What moves with the image. A sample that has any is left to the transform itself."""

FLIP_CODES = {'horizontal': 1, 'vertical': 0, 'diagonal': -1}
_CROP_TRIES = 10


def class_name(transform: Any) -> str:
    """Such as ``mmdet.Resize``. A subclass has its own."""
    return f'{type(transform).__module__.partition(".")[0]}.{type(transform).__qualname__}'


def decode(data: bytes, path: str, rows_needed: Callable[[int, int], int] | None = None) -> Any:
    """The pixels of ``cv2.imdecode``. Lines below ``rows_needed`` may be left undefined."""
    header, image = jpeg.read_header(data), None
    if header and header.orientation == 1 and header.height * header.width <= MAX_IMAGE_PIXELS:
        if rows_needed:
            image = jpeg.decode_top(data, header, 'BGR', 1, rows_needed(*header[:2]))
        if image is None:
            image = jpeg.decode(data, header, 'BGR', 1)
    if image is None and data:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        raise DataError(f'Cannot decode the image {path}. Replace or remove it.')
    return image


def load(transform: Any, sample: Sample, rows_needed: Any) -> None:
    """A sample with ``ori_shape`` has its image already, from a dataset's cache or its box."""
    if 'ori_shape' not in sample or 'img' not in sample:
        path, data = str(sample['img_path']), sample.pop('img_bytes', None)
        if data is None:  # a URL is for MMEngine's own backends
            data = fileio.get(path) if '://' in path else read_encoded(path)
        sample['img'] = decode(bytes(data), path, rows_needed)
    if transform.to_float32:
        sample['img'] = sample['img'].astype(np.float32)
    sample['img_shape'] = sample['ori_shape'] = sample['img'].shape[:2]


def _resized(transform: Any, image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    require_room(image, *size[::-1])
    if transform.backend == 'cv2':
        return cv2.resize(image, size, interpolation=cv2_interp_codes[transform.interpolation])
    return mmcv.imresize(image, size, False, transform.interpolation, backend=transform.backend)


def _scale(transform: Any, sample: Sample, size: tuple[int, int]) -> None:
    height, width = sample['img'].shape[:2]
    sample['img'] = _resized(transform, sample['img'], size)
    sample['img_shape'], sample['scale_factor'] = size[::-1], (size[0] / width, size[1] / height)


def resize(transform: Any, sample: Sample, draws: Draws) -> None:
    sample['scale'], sample['keep_ratio'] = size, _ = transform.scale, transform.keep_ratio
    if transform.keep_ratio:
        size = mmcv.rescale_size(sample['img'].shape[1::-1], size)
    _scale(transform, sample, size)


def resize_edge(transform: Any, sample: Sample, draws: Draws) -> None:
    (height, width), side = sample['img'].shape[:2], transform.scale
    by_width = {'short': width < height, 'long': width > height, 'width': True}.get(transform.edge)
    size = (side, int(side * height / width)) if by_width else (int(side * width / height), side)
    sample['scale'] = size
    _scale(transform, sample, size)


def center_crop(transform: Any, sample: Sample, draws: Draws) -> None:
    (rows, columns), (width, height) = sample['img'].shape[:2], transform.crop_size
    top, left = round(max(rows - height, 0) / 2), round(max(columns - width, 0) / 2)
    image = sample['img'] = sample['img'][top : top + height, left : left + width]
    sample['img_shape'] = sample['pad_shape'] = image.shape[:2]


def random_crop(transform: Any, sample: Sample, draws: Draws) -> None:
    image, (height, width) = sample['img'], transform.crop_size
    if pad := transform.padding:
        image = cv2.copyMakeBorder(image, pad, pad, pad, pad, 0, None, transform.pad_val)
    top = int(draws[0] * (max(image.shape[0] - height, 0) + 1))
    left = int(draws[1] * (max(image.shape[1] - width, 0) + 1))
    image = sample['img'] = image[top : top + height, left : left + width]
    sample['img_shape'] = image.shape


def crop_rectangle(transform: Any, draws: Draws, rows: int, columns: int) -> tuple[slice, slice]:
    (least, most), (narrow, wide) = transform.crop_ratio_range, transform.aspect_ratio_range
    for at in range(2, 2 + 2 * transform.max_attempts, 2):
        area = rows * columns * (least + (most - least) * draws[at])
        ratio = narrow * (wide / narrow) ** draws[at + 1]
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < height <= rows and 0 < width <= columns:
            top, left = int(draws[0] * (rows - height + 1)), int(draws[1] * (columns - width + 1))
            break
    else:
        height, width = min(round(columns / narrow), rows), min(round(rows * wide), columns)
        top, left = (rows - height) // 2, (columns - width) // 2
    return slice(top, top + height), slice(left, left + width)


def random_resized_crop(transform: Any, sample: Sample, draws: Draws) -> None:
    part = sample['img'][crop_rectangle(transform, draws, *sample['img'].shape[:2])]
    image = sample['img'] = _resized(transform, part, tuple(transform.scale[::-1]))
    sample['img_shape'] = image.shape


def flip(transform: Any, sample: Sample, draws: Draws) -> None:
    ways, prob = transform.direction, transform.prob
    if isinstance(ways, str):
        way = ways if draws[0] < prob else None
    else:
        shares = prob if isinstance(prob, list) else [prob / len(ways)] * len(ways)
        way = [*ways, None][bisect.bisect(list(itertools.accumulate(shares)), draws[0])]
    sample['flip'], sample['flip_direction'] = way is not None, way
    if way:
        image = sample['img']
        is_plain = image.dtype.char in 'Bf' and image.shape[2:] in ((), (3,))
        sample['img'] = cv2.flip(image, FLIP_CODES[way]) if is_plain else mmcv.imflip(image, way)


def erase(transform: Any, sample: Sample, draws: Draws) -> None:
    if draws[0] >= transform.erase_prob:
        return
    image = sample['img'] = np.require(sample['img'], requirements='W')
    (rows, columns), (narrow, wide) = image.shape[:2], transform.aspect_range
    least, ratio = transform.min_area_ratio, narrow * (wide / narrow) ** draws[1]
    area = rows * columns * (least + (transform.max_area_ratio - least) * draws[2])
    height = min(round(math.sqrt(area * ratio)), rows)
    width = min(round(math.sqrt(area / ratio)), columns)
    top, left = int(draws[3] * (rows - height)), int(draws[4] * (columns - width))
    if transform.mode == 'const':
        fill = np.tile(np.array(transform.fill_color, np.uint8), (width, 1))
    else:
        random, shape = np.random.default_rng(int(draws[5] * 2**53)), (height, width, 3)
        if transform.fill_std is None:
            fill = random.integers(0, 256, shape, np.uint8)
        else:
            noise = random.standard_normal(shape, np.float32) * np.float32(transform.fill_std)
            fill = (noise + np.float32(transform.fill_color)).clip(0, 255).astype(np.uint8)
    image[top : top + height, left : left + width] = fill


def _record_move(sample: Sample, across: tuple[float, float], down: tuple[float, float]) -> None:
    """mmdet keeps the map from the first image's points to the present one's."""
    move = np.array((across[0], 0, across[1], 0, *down, 0, 0, 1), np.float32).reshape(3, 3)
    earlier = sample.get('homography_matrix')
    sample['homography_matrix'] = move if earlier is None else move @ earlier


def mmdet_resize(transform: Any, sample: Sample, draws: Draws) -> None:
    resize(transform, sample, draws)
    _record_move(sample, *((factor, 0) for factor in sample['scale_factor']))


def mmdet_flip(transform: Any, sample: Sample, draws: Draws) -> None:
    flip(transform, sample, draws)
    if way := sample['flip_direction']:
        height, width = sample['img'].shape[:2]
        across = (1, 0) if way == 'vertical' else (-1, width)
        _record_move(sample, across, (1, 0) if way == 'horizontal' else (-1, height))


class Kernel(NamedTuple):
    """``run`` takes so many ``draws``, and stands in for a transform that it ``covers``."""

    run: Callable[[Any, Sample, Any], None]
    draws: int = 0
    covers: Callable[[Any], Any] = bool


def _loads_plainly(own: Any) -> bool:
    has_options = own.ignore_empty or own.backend_args or own.file_client_args
    return (own.color_type, own.imdecode_backend) == ('color', 'cv2') and not has_options


def _has_size(own: Any) -> bool:
    return isinstance(own.scale, tuple)


def _pads_evenly(own: Any) -> bool:
    return isinstance(own.padding, int | None) and not own.pad_if_needed


def _tries_few(own: Any) -> bool:
    return own.max_attempts <= _CROP_TRIES


def _has_no_padding(own: Any) -> bool:
    return not own.auto_pad


def _flips_plainly(own: Any) -> bool:
    return not (isinstance(own.direction, str) and isinstance(own.prob, list))


KERNELS = {
    'mmcv.LoadImageFromFile': Kernel(load, 0, _loads_plainly),
    'mmcv.Resize': Kernel(resize, 0, _has_size),
    'mmcv.CenterCrop': Kernel(center_crop, 0, _has_no_padding),
    'mmcv.RandomFlip': Kernel(flip, 1, _flips_plainly),
    'mmdet.Resize': Kernel(mmdet_resize, 0, _has_size),
    'mmdet.RandomFlip': Kernel(mmdet_flip, 1, _flips_plainly),
    'mmpretrain.ResizeEdge': Kernel(resize_edge),
    'mmpretrain.RandomCrop': Kernel(random_crop, 2, _pads_evenly),
    'mmpretrain.RandomResizedCrop': Kernel(random_resized_crop, 2 + 2 * _CROP_TRIES, _tries_few),
    'mmpretrain.RandomErasing': Kernel(erase, 6),
}


def kernel_of(transform: Any, is_first: bool) -> Kernel | None:
    kernel = KERNELS.get(class_name(transform))
    is_covered = kernel and kernel.covers(transform) and (is_first or kernel.run is not load)
    return kernel if is_covered else None
