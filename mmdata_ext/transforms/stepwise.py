"""Transforms that treat one image at a time, and the loop that takes an image through several.

An image goes through all the steps while it is in the processor's cache, and only the result is
written to the batch. So a photograph is never held at full size beside another.
"""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from ..codecs.images import is_out_of_memory, out_of_memory
from ..core.batch import Batch, RowsDropped, SharedImages, to_column
from ..errors import DataError, MissingFileError
from .base import BatchTransform, Images, images_of, is_rgb

_SHORTCUTS = {'_top_rows', '_mirrored_rows', '_on_stack', 'prefers_stacks', 'suits_either_order'}

Step = Callable[[int, np.ndarray], np.ndarray]
TopRows = Callable[[int, int, int], int]
Reader = Callable[[int], np.ndarray]


class ImageTransform(BatchTransform):
    """A batch transform of ``img`` alone, written as a :meth:`plan`, so that it can be fused."""

    resizes = False
    """It may change the size, so ``img_shape`` is set anew."""
    fixes_size = False
    """All its results have one size."""
    prefers_stacks = False
    """It has an ``_on_stack``."""
    suits_either_order = False
    """RGB and BGR give the same colours bit for bit, so files may be decoded as they are packed."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if 'plan' in vars(cls):  # inherited shortcuts describe the parent's plan
            for shortcut in _SHORTCUTS - vars(cls).keys():
                setattr(cls, shortcut, getattr(ImageTransform, shortcut))

    @abstractmethod
    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        """Draw for the whole batch, and return ``step(row, image)``, which gives the new image.

        ``rgb`` says for each row whether it is RGB, and not BGR. An image is (H, W), or (H, W, C)
        with several channels. A step may return its input or a view of it, and may write into it
        only if ``image.flags.writeable``. An array that the step keeps must be returned read-only.
        """

    def _top_rows(self, keys: np.ndarray) -> TopRows | None:
        """From (row, height, width) to how many lines the step reads, if it may leave some out."""
        return None

    def _mirrored_rows(self, keys: np.ndarray) -> list[bool] | None:
        """For each row, whether it is mirrored left to right, if the step does nothing else."""
        return None

    def _on_stack(self, images: np.ndarray, keys: np.ndarray, private: bool) -> np.ndarray | None:
        """The result for stacked images, where that is faster than a call for each."""
        return None

    def _apply_in_place(self, batch: Batch, keys: np.ndarray, private: bool = True) -> Batch:
        images = images_of(batch, self)
        stack = self._on_stack(images, keys, private) if isinstance(images, np.ndarray) else None
        if stack is None:
            return run_steps(batch, [self], [keys])
        return _with_images(batch, stack, self.resizes)

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        return self._apply_in_place(batch, keys, private=False)


def run_steps(
    batch: Batch,
    transforms: Sequence[ImageTransform],
    keys: Sequence[np.ndarray],
    read: Reader | None = None,
    to_rgb: bool | None = None,
    private: bool = False,
    rgb: list[bool] | None = None,
) -> Batch:
    """Set ``img`` to what the transforms make of it.

    Args:
        batch: It is changed and returned.
        transforms: In order.
        keys: Those of each transform.
        read: Gives each row's image, where the batch has none yet.
        to_rgb: Leave colour images in RGB (True) or BGR (False), whatever they came in.
        private: Nothing else holds ``img``, so a stack may take the results too.
        rgb: Which rows come as RGB, if not as the batch says.
    """
    rgb = is_rgb(batch) if rgb is None else rgb
    # A last step that only mirrors is left to the copy into the batch.
    mirrored = transforms[-1]._mirrored_rows(keys[-1]) if transforms else None
    planned = transforms if mirrored is None else transforms[:-1]
    steps = [transform.plan(own, rgb) for transform, own in zip(planned, keys)]
    is_stack = isinstance(batch.get('img'), np.ndarray)
    spare = batch['img'] if private and is_stack and batch['img'].flags.carray else None
    read = read or (_read_only(batch['img']) if spare is None else spare.__getitem__)
    results = _Results(len(rgb), is_stack or any(t.fixes_size for t in transforms), spare)
    problems: dict[int, str] = {}
    for row, (row_is_rgb, mirror) in enumerate(zip(rgb, mirrored or itertools.repeat(False))):
        try:
            image = read(row)
            if single_channel := image.ndim == 3 and image.shape[2] == 1:  # OpenCV drops that axis
                image = image[..., 0]
            for step in steps:
                image = step(row, image)
            if not problems:
                swap = to_rgb is not None and to_rgb != row_is_rgb
                results.add(row, image[..., None] if single_channel else image, swap, mirror)
        except (DataError, MissingFileError) as error:
            name = _name_of(batch, row)
            problems[row] = str(error) if name in str(error) else f'{name}: {error}'
        except (MemoryError, cv2.error) as error:
            if is_out_of_memory(error):
                raise out_of_memory(_name_of(batch, row)) from error
            raise
    if problems:
        raise RowsDropped('\n'.join(dict.fromkeys(problems.values())), list(problems), True)
    return _with_images(batch, results.column(), any(t.resizes for t in transforms))


def _with_images(batch: Batch, images: Images, resized: bool) -> Batch:
    batch['img'] = images
    if resized and isinstance(images, np.ndarray):
        batch['img_shape'] = [images.shape[1:3]] * len(images)
    elif resized:
        batch['img_shape'] = [image.shape[:2] for image in images]
    return batch


def _name_of(batch: Batch, row: int) -> str:
    return str(batch['img_path'][row]) if 'img_path' in batch else f'in row {row} of the batch'


def _read_only(images: Images) -> Reader:
    def protect(array: np.ndarray) -> np.ndarray:
        if array.flags.writeable:
            array = array.view()
            array.flags.writeable = False
        return array

    if isinstance(images, SharedImages):
        return images.__getitem__
    if isinstance(images, np.ndarray):
        return protect(images).__getitem__
    return lambda row: protect(images[row])


class _Results:
    """Collects images: straight into one array, while they are expected to have one size."""

    def __init__(self, count: int, one_size: bool, spare: np.ndarray | None) -> None:
        self._count, self._one_size, self._spare = count, one_size, spare
        self._images: Any = []
        self._shape: tuple[int, ...] | None = None  # of each image, while they are stacked
        self._dtype: np.dtype | None = None

    def add(self, row: int, image: np.ndarray, swap_channels: bool, mirror: bool) -> None:
        if image.shape != self._shape or image.dtype != self._dtype:
            self._make_room(row, image.shape, image.dtype)
        out, swap = self._images[row], swap_channels and self._has_colours
        if not (swap or mirror):
            out[...] = image
        elif not self._suits_opencv:
            out[...] = image[:, :: -1 if mirror else 1][..., :: -1 if swap else 1]
        elif not swap:
            cv2.flip(image, 1, out)
        elif mirror:  # reversing a line's bytes does both
            cv2.flip(image.reshape(len(out), -1), 1, out.reshape(len(out), -1))
        else:
            cv2.cvtColor(image, cv2.COLOR_BGR2RGB, out)

    def _make_room(self, row: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._has_colours = shape[2:] == (3,)
        self._suits_opencv = dtype == np.uint8 and shape[2:] in ((), (3,))
        if self._one_size and not row:
            spare, whole = self._spare, (self._count, *shape)
            fits = spare is not None and (spare.shape, spare.dtype) == (whole, dtype)
            self._images = spare if fits else np.empty(whole, dtype)
            self._shape, self._dtype = shape, dtype
            return
        if self._shape:
            self._images, self._shape = list(self._images[:row]), None
        self._images.append(np.empty(shape, dtype))

    def column(self) -> Images:
        return self._images if self._shape else to_column(self._images)
