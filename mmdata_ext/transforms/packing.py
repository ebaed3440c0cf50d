"""The last step of a pipeline: columns to the tensors that a model takes."""

from __future__ import annotations

import importlib
from abc import abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np
import torch

from ..core.batch import NAME_COLUMNS, SCORED_COLUMNS, Batch, to_column, to_list, to_tensor
from ..errors import ConfigError, check_choice, import_extra
from ..registry import TRANSFORMS, register
from .base import BatchTransform, images_of, is_rgb

_LABEL_COLUMNS = ('gt_label', 'class_index', 'camera', 'is_query', 'is_gallery', 'sample_idx')
_PIECE_BYTES = 120_000  # OpenCV copies what it converts in place, and this much stays in cache


class ImagePacker(BatchTransform):
    """Turns ``img`` into ``inputs``."""

    uses_keys = False
    wants_rgb = True
    """Whether ``inputs`` is RGB, and not BGR."""

    @abstractmethod
    def pack(self, batch: Batch, inputs: torch.Tensor) -> Batch:
        """The new batch, around the finished ``inputs``."""

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        return self._apply_in_place(batch, keys, private=False)

    def _apply_in_place(self, batch: Batch, keys: np.ndarray, private: bool = True) -> Batch:
        images = self._stacked(batch)
        if images.shape[3:] == (3,) and images.size:
            orders = is_rgb(batch)
            if self.wants_rgb not in orders and images.dtype in (np.uint8, np.float32):
                images = _swap_channels(images, private)
            elif (swapped := np.not_equal(orders, self.wants_rgb)).any():
                images = np.where(swapped.reshape(-1, 1, 1, 1), images[..., ::-1], images)
        return self.pack(batch, _channels_first(images))

    def apply_to_ordered(self, batch: Batch) -> Batch:
        """As ``apply``, where the channels of ``img`` are in the wanted order already."""
        return self.pack(batch, _channels_first(self._stacked(batch)))

    def _stacked(self, batch: Batch) -> np.ndarray:
        images = images_of(batch, self)
        if isinstance(images, list):
            images = to_column([np.asarray(image) for image in images])
        if isinstance(images, list):
            kinds = sorted({f'{image.shape} {image.dtype}' for image in images})
            raise ConfigError(
                f'{type(self).__name__} needs images of one size and type, but got {kinds[0]} '
                f'and {kinds[-1]}. Add ResizeImages(height=..., width=...) before it.'
            )
        return images


def _swap_channels(images: np.ndarray, private: bool) -> np.ndarray:
    """With a second buffer, the allocator may give both back to the system after each batch."""
    lines = images.reshape(-1, *images.shape[2:])
    if not (private and lines.flags.carray):
        return cv2.cvtColor(lines, cv2.COLOR_BGR2RGB).reshape(images.shape)
    count = max(_PIECE_BYTES // lines[0].nbytes, 1)
    for start in range(0, len(lines), count):
        piece = lines[start : start + count]
        cv2.cvtColor(piece, cv2.COLOR_BGR2RGB, piece)
    return lines.reshape(images.shape)


def _channels_first(images: np.ndarray) -> torch.Tensor:
    return to_tensor(images[:, None]) if images.ndim == 3 else to_tensor(images).permute(0, 3, 1, 2)


@register(TRANSFORMS)
class PackBatch(ImagePacker):
    """Pack images for our models.

    Writes ``inputs``: (N, C, H, W), RGB, in the type of ``img``. Its memory stays channels-last,
    which saves a copy and suits convolutions. Keeps ``gt_label``, ``class_index``, ``camera``,
    ``is_query``, ``is_gallery`` and ``sample_idx`` as tensors, and ``group``, ``encounter`` and
    ``tracklet`` as they are.

    Args:
        keep: More columns to keep, such as ``img_path``.
    """

    thread_safe = fusable = True

    def __init__(self, keep: Sequence[str] = ()) -> None:
        self.keep = (keep,) if isinstance(keep, str) else tuple(keep)

    def pack(self, batch: Batch, inputs: torch.Tensor) -> Batch:
        packed = {'inputs': inputs}
        for name in self.keep:
            check_choice('A column that PackBatch keeps', name, batch)
        for name in (*_LABEL_COLUMNS, *NAME_COLUMNS, *self.keep):
            if name in batch:
                packed[name] = to_tensor(batch[name])
        return packed


@register(TRANSFORMS)
class PackDataSamples(ImagePacker):
    """Pack images for stock OpenMMLab models: ``inputs``, and a list of real ``data_samples``.

    Args:
        library: ``'mmpretrain'`` builds its ``DataSample``; ``'mmdet'`` its ``ReIDDataSample``.
        channel_order: Of ``inputs``. By default, that which gives the model the stock pipeline's
            colours: BGR, but RGB for mmdet, whose ``to_rgb=True`` does nothing in its own pipeline.
        label: The column that becomes ``gt_label``. For mmdet the default is ``'class_index'``,
            which has no gaps.
        meta_keys: Columns to copy into each sample's meta information, where present.
    """

    thread_safe = fusable = True
    _SAMPLE_TYPES = {'mmpretrain': 'DataSample', 'mmdet': 'ReIDDataSample'}

    def __init__(
        self,
        library: str = 'mmpretrain',
        channel_order: str | None = None,
        label: str | None = None,
        meta_keys: Sequence[str] = ('sample_idx', 'img_path'),
    ) -> None:
        check_choice('library', library, self._SAMPLE_TYPES)
        is_mmdet = library == 'mmdet'
        self.undoes_to_rgb = is_mmdet and channel_order is None
        channel_order = channel_order or ('rgb' if is_mmdet else 'bgr')
        check_choice('channel_order', channel_order, ('bgr', 'rgb'))
        import_extra(f'{library}.structures', None)
        self.library = library
        self.channel_order, self.wants_rgb = channel_order, channel_order == 'rgb'
        self.label = label or ('class_index' if is_mmdet else 'gt_label')
        self.meta_keys = tuple(dict.fromkeys([*meta_keys, *SCORED_COLUMNS * is_mmdet]))

    def pack(self, batch: Batch, inputs: torch.Tensor) -> Batch:
        structures = importlib.import_module(f'{self.library}.structures')
        sample_type = getattr(structures, self._SAMPLE_TYPES[self.library])
        check_choice('The label of PackDataSamples', self.label, batch)
        labels = torch.tensor(np.asarray(batch[self.label]), dtype=torch.int64).split(1)
        samples = [sample_type() for _ in labels]
        for name in filter(batch.__contains__, self.meta_keys):
            for sample, value in zip(samples, to_list(batch[name])):
                sample.set_field(value, name, field_type='metainfo')
        for sample, label in zip(samples, labels):
            if self.library == 'mmdet':
                sample.set_gt_label(label)
            else:
                sample.set_field(label, 'gt_label')
        return {'inputs': inputs, 'data_samples': samples}


@register(TRANSFORMS)
class PackAudio(BatchTransform):
    """Turn the sources, ``mixture`` and every other numeric column into tensors.

    Tensors leave a worker through shared memory; arrays would be copied through a pipe.
    """

    thread_safe = True

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        return {name: to_tensor(column) for name, column in batch.items()}
