"""Pack samples as mmpretrain's ``PackInputs`` and mmdet's ``PackReIDInputs`` do."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
import torch

from ...core.batch import Batch, from_rows, to_list
from ...core.buffers import reused_empty
from .kernels import Sample, class_name

_WORTH_A_CALL_BYTES = 16_000


class Planes:
    """Collects images as N×C×H×W, which stock preprocessors take four times as fast as N×H×W×C."""

    def __init__(self, count: int) -> None:
        self._count, self._images = count, list[Any]()
        self._stack: np.ndarray | None = None

    def add(self, image: Any) -> Any:
        """Returns the image, or None if it has gone straight into the batch."""
        row, stack = len(self._images), self._stack
        if not row and _is_colour(image) and image.nbytes > _WORTH_A_CALL_BYTES:
            stack = self._stack = reused_empty((self._count, 3, *image.shape[:2]), image.dtype)
        kind = (image.shape[:2], image.dtype) if _is_colour(image) else None
        if stack is not None and kind == (stack.shape[2:], stack.dtype):
            cv2.split(image, list(stack[row]))
            image = None
        self._images.append(image)
        return image

    def tensor(self) -> torch.Tensor | None:
        """None unless all are arrays of one shape and type."""
        images, first = self._images, self._images[0]
        if self._stack is not None:
            return torch.from_numpy(self._stack) if all(own is None for own in images) else None
        kinds = {(own.shape, own.dtype) if type(own) is np.ndarray else None for own in images}
        if len(kinds) > 1 or None in kinds or first.ndim not in (2, 3):
            return None
        return _planes_of(np.array(images))

    def restore(self, samples: Sequence[Sample]) -> None:
        """Give back the images that went into the batch."""
        for row, (sample, image) in enumerate(zip(samples, self._images)):
            if image is None and self._stack is not None:
                sample['img'] = np.ascontiguousarray(self._stack[row].transpose(1, 2, 0))


def _planes_of(stack: np.ndarray) -> torch.Tensor:
    if _is_colour(stack[0]):
        planes = cv2.split(stack.reshape(-1, *stack.shape[2:]))
        return torch.from_numpy(np.stack([own.reshape(stack.shape[:3]) for own in planes], 1))
    return torch.from_numpy(stack.reshape(*stack.shape[:3], -1)).movedim(3, 1).contiguous()


def _is_colour(image: Any) -> bool:
    return type(image) is np.ndarray and image.shape[2:] == (3,) and image.dtype.char in 'Bf'


def is_packer(transform: Any) -> bool:
    if class_name(transform) == 'mmpretrain.PackInputs':
        return transform.input_key == 'img' and not transform.algorithm_keys
    return class_name(transform) == 'mmdet.PackReIDInputs'


def reid_packers(transforms: Iterable[Any]) -> list[Any]:
    """The steps that are mmdet's ``PackReIDInputs``, or a subclass of it."""
    return [t for t in transforms if any(k.__name__ == 'PackReIDInputs' for k in type(t).__mro__)]


def _element(kind: Any, meta: dict[str, Any], data: dict[str, Any]) -> Any:
    """A data sample, without the checks that ``set_field`` makes for each field."""
    element = kind.__new__(kind)
    element.__dict__.update(meta, _metainfo_fields={*meta}, _data_fields={*data}, **data)
    return element


def reid_sample(meta: dict[str, Any], labels: torch.Tensor) -> Any:
    from mmengine.structures import LabelData

    kind = importlib.import_module('mmdet.structures').ReIDDataSample
    element = _element(kind, meta, {'_gt_label': _element(LabelData, {}, {'label': labels})})
    element._data_fields.add('gt_label')
    return element


def pack(packer: Any, samples: list[Sample], planes: Planes, stacks: bool) -> Batch:
    """What collating the packer's items gives. ``stacks`` is ``default_collate``'s way."""
    inputs, labels = planes.tensor(), [own.get('gt_label') for own in samples]
    is_plain = all(type(own) is int or getattr(own, 'shape', None) == () for own in labels)
    if inputs is None or not is_plain or samples[0].keys() & {'gt_score', 'mask'}:
        planes.restore(samples)
        return from_rows(list(map(packer, samples)))
    each, names = torch.from_numpy(np.array(labels, np.int64)[:, None]).unbind(), packer.meta_keys
    if class_name(packer) == 'mmdet.PackReIDInputs':
        inputs = inputs[:, None]
        packed = [reid_sample({n: own[n] for n in names}, at) for own, at in zip(samples, each)]
    else:
        kind = importlib.import_module('mmpretrain.structures').DataSample
        packed = [
            _element(kind, {name: own[name] for name in names if name in own}, {'gt_label': label})
            for own, label in zip(samples, each)
        ]
    return {'inputs': inputs if stacks else list(inputs.unbind()), 'data_samples': packed}


def takes_stack(packer: Any, batch: Batch) -> bool:
    images, labels = batch['img'], batch.get('gt_label')
    return (
        class_name(packer) == 'mmpretrain.PackInputs'
        and (images.dtype, images.shape[3:]) in ((np.uint8, ()), (np.uint8, (3,)))
        and getattr(labels, 'ndim', 0) == 1
        and not batch.keys() & {'gt_score', 'mask'}
    )


def pack_stack(packer: Any, batch: Batch, stacks: bool) -> Batch:
    """As :func:`pack`, from columns."""
    kind, inputs = (
        importlib.import_module('mmpretrain.structures').DataSample,
        _planes_of(batch['img']),
    )
    names = [name for name in packer.meta_keys if name in batch]
    columns = {name: to_list(batch[name]) for name in names} | {
        'gt_label': torch.from_numpy(batch['gt_label'].astype(np.int64)[:, None]).unbind(),
        '_metainfo_fields': list(map(set.copy, [{*names}] * len(inputs))),
        '_data_fields': list(map(set.copy, [{'gt_label'}] * len(inputs))),
    }
    packed = list(map(object.__new__, [kind] * len(inputs)))
    for element, values in zip(packed, zip(*columns.values())):
        element.__dict__.update(zip(columns, values))
    return {'inputs': inputs if stacks else list(inputs.unbind()), 'data_samples': packed}
