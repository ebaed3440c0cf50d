"""A pipeline of stock transforms, in which those with a kernel are replaced by it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import Compose

from ...core.batch import CUT_COLUMNS, Batch, RowsDropped, SharedImages, from_rows, to_list, to_rows
from ...errors import DataError, MissingFileError
from ...keys import borrowed_globals, draw_keys, fold, seed_globals, uniform
from ..base import BatchTransform
from ..loading import LoadImages
from ..pipeline import Pipeline, run_seeded
from . import kernels, packers, stacks
from .kernels import MOVING_KEYS, Sample, class_name, kernel_of


def _is_plain_broadcaster(transform: Any) -> bool:
    return class_name(transform) == 'mmcv.TransformBroadcaster' and not (
        transform.mapping or transform.remapping or transform.share_random_params
    )


class DecodeAsStock(BatchTransform):
    """The decoding of ``LoadImageFromFile``, which an image cache can stand in for."""

    color = 'color'

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        if batch.keys() & CUT_COLUMNS:
            return LoadImages().apply(batch, keys)
        return StockPipeline([LoadImageFromFile()]).run(batch, keys)


class StockPipeline(Pipeline):
    """Gives what ``Compose(transforms)`` does. One image goes through all steps before the next.

    Attributes:
        stacks: Whether a batch's ``inputs`` is one tensor, as from ``default_collate``, or a list.
    """

    stacks = False

    def __init__(self, transforms: Sequence[Callable]) -> None:
        super().__init__(transforms)
        steps, self._after_group = list(self.transforms), None
        if steps and _is_plain_broadcaster(steps[0]):
            steps, self._after_group = list(steps[0].transforms), steps[1:]
        last = steps[-1:] if self._after_group is None else self._after_group
        self._packer = last[0] if len(last) == 1 and packers.is_packer(last[0]) else None
        if self._after_group is None and self._packer:
            steps.pop()
        elif class_name(self._packer) != 'mmdet.PackReIDInputs':
            self._packer = None
        self.grouped = self._after_group is not None
        self._steps = [(step, kernel_of(step, not at)) for at, step in enumerate(steps)]

    @property
    def replaced(self) -> list[Any]:
        steps = [step for step, kernel in self._steps if kernel]
        return steps + [self._packer] * (self._packer is not None)

    @property
    def loads_files(self) -> bool:
        return any(kernel and kernel.run is kernels.load for _, kernel in self._steps[:1])

    @property
    def thread_safe(self) -> bool:
        return self._packer is not None and all(kernel for _, kernel in self._steps)

    @property
    def packs_groups(self) -> bool:
        return self._after_group is not None

    def __call__(self, data: dict) -> dict | None:
        """One item. Under a broadcaster, ``data`` is a group: a dict of lists."""
        samples = to_rows(data) if self.packs_groups else [data]
        keys = draw_keys(len(samples))
        try:
            batch = self.run_samples(samples, keys)
        except RowsDropped as dropped:
            if dropped.broken:
                raise
            return None
        return self.pack_group(batch, keys) if self.packs_groups else to_rows(batch)[0]

    def run_one(self, batch: Batch, keys: np.ndarray) -> Any:
        batch = self._with_cuts(batch)
        return self(batch if self.packs_groups else to_rows(batch)[0])

    def _with_cuts(self, batch: Batch) -> Batch:
        if self.loads_files and 'img' not in batch and batch.keys() & CUT_COLUMNS:
            return LoadImages().apply(batch, np.empty(0))
        return batch

    def run(self, batch: Batch, keys: np.ndarray, private: bool = False) -> Batch:
        batch = self._with_cuts(batch)
        if isinstance(images := batch.get('img'), SharedImages):
            batch['img'] = list(images)  # read-only, so they need no copy yet
        elif isinstance(images, np.ndarray):
            batch['img'] = images if private and images.flags.carray else images.copy()
            if packed := self._run_on_stack(batch, keys):
                return packed
        return self.run_samples(to_rows(batch), keys)

    def _run_on_stack(self, batch: Batch, keys: np.ndarray) -> Batch | None:
        """None, with nothing changed, unless every step can take these images all at once."""
        runs = [stacks.for_stacks(*step) for step in self._steps]
        if not (
            all(runs) and MOVING_KEYS.isdisjoint(batch) and packers.takes_stack(self._packer, batch)
        ):
            return None
        for at, ((step, kernel), run) in enumerate(zip(self._steps, runs)):
            if run and kernel:
                run(step, batch, uniform(fold(keys, at), kernel.draws))
        return packers.pack_stack(self._packer, batch, self.stacks)

    def run_samples(self, samples: list[Sample], keys: np.ndarray) -> Batch:
        """As :meth:`run`, from samples that it may change."""
        replaces = MOVING_KEYS.isdisjoint(samples[0])
        steps = [(step, kernel if replaces else None) for step, kernel in self._steps]
        plan = [
            (step, kernel and kernel.run, self._draws(at, keys))
            for at, (step, kernel) in enumerate(steps)
        ]
        is_seeded = not all(kernel for _, kernel in steps)
        planes, problems, dropped = packers.Planes(len(samples)), {}, []
        with borrowed_globals() if is_seeded else contextlib.nullcontext():
            for row, sample in enumerate(samples):
                try:
                    if is_seeded:
                        seed_globals(int(fold(keys[row : row + 1], 'globals')[0]))
                        if (sample := _run_mixed(plan, sample, row)) is None:
                            dropped.append(row)
                            continue
                        samples[row] = sample
                    else:
                        for step, run, draws in plan:
                            run(step, sample, draws[row])  # type: ignore[misc]
                except (DataError, MissingFileError) as error:
                    problems[row] = str(error)
                    continue
                if self._packer is not None:
                    sample['img'] = planes.add(sample['img'])
        if problems or dropped:
            message = '\n'.join(problems.values()) or 'A transform returned None.'
            raise RowsDropped(message, list(problems) or dropped, bool(problems))
        if not self.packs_groups:
            return (
                packers.pack(self._packer, samples, planes, self.stacks)
                if self._packer
                else from_rows(samples)
            )
        if self._packer is None or (inputs := planes.tensor()) is None:
            planes.restore(samples)
            return {name: [own[name] for own in samples] for name in samples[0]}
        names = ('gt_label', *self._packer.meta_keys)
        return {'inputs': inputs, **{name: [own[name] for own in samples] for name in names}}

    def _draws(self, at: int, keys: np.ndarray) -> list[Any]:
        """A step's third argument for each row. Loading learns how much the next step reads."""
        kernel = self._steps[at][1]
        if kernel and kernel.draws:
            return uniform(fold(keys, at), kernel.draws).tolist()
        for crop, following in self._steps[1:2] if self.loads_files and not at else ():
            if following and following.run is kernels.random_resized_crop:
                return [functools.partial(_last_line, crop, own) for own in self._draws(1, keys)]
        return [None] * len(keys)

    def pack_group(self, batch: Batch, keys: np.ndarray) -> Any:
        if 'inputs' not in batch:
            group = {name: to_list(column) for name, column in batch.items()}
            return run_seeded(Compose(self._after_group), [group], keys[:1])[0]
        labels = torch.from_numpy(np.array(batch['gt_label']))
        meta = {name: list(batch[name]) for name in self._packer.meta_keys}  # type: ignore[union-attr]
        return {'inputs': batch['inputs'], 'data_samples': packers.reid_sample(meta, labels)}


def _last_line(crop: Any, draws: list[float], rows: int, columns: int) -> int:
    return kernels.crop_rectangle(crop, draws, rows, columns)[0].stop


def _run_mixed(plan: list[Any], sample: Any, row: int) -> Any:
    """Any transform may write into the image, add what moves with it, or make it a PIL image."""
    for step, run, draws in plan:
        image = sample.get('img')
        is_array = isinstance(image, np.ndarray)
        if run is kernels.load or (run and is_array and MOVING_KEYS.isdisjoint(sample)):
            run(step, sample, draws[row])
            continue
        if is_array and not image.flags.writeable:
            sample['img'] = image.copy()
        if (sample := step(sample)) is None:
            break
    return sample


def with_kernels(pipeline: Any) -> Any:
    """A ``StockPipeline`` of the same transforms, or this one if nothing in it can be replaced."""
    if type(pipeline) not in (Compose, Pipeline):
        return pipeline
    steps = pipeline.transforms
    broadcasts = [at for at, own in enumerate(steps) if hasattr(own, 'share_random_params')]
    is_plain = not broadcasts or (broadcasts == [0] and _is_plain_broadcaster(steps[0]))
    if not is_plain or any(isinstance(step, BatchTransform) for step in steps):
        return pipeline
    stock = StockPipeline(steps)
    is_group_alike = type(pipeline) is Compose or stock.packs_groups == pipeline.grouped
    return stock if stock.replaced and is_group_alike else pipeline
