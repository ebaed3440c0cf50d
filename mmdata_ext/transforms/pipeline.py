"""Run one list of transforms on a batch, whoever wrote them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mmcv.transforms import TransformBroadcaster
from mmengine.dataset import Compose

from ..core.batch import Batch, RowsDropped, from_rows, to_list, to_rows
from ..errors import ConfigError
from ..keys import borrowed_globals, draw_keys, fold, fold_each, seed_globals
from .base import BatchTransform, is_rgb
from .loading import LoadImages
from .packing import ImagePacker
from .stepwise import ImageTransform, run_steps

_WORTH_A_CALL_BYTES = 50_000  # a stack of smaller images is faster flipped and packed as a whole


def run_seeded(function: Callable[[Any], Any], inputs: Sequence[Any], keys: np.ndarray) -> list:
    """Call ``function`` on each input, with the global generators seeded from its key."""
    results = []
    with borrowed_globals():
        for value, key in zip(inputs, keys.tolist()):
            seed_globals(key)
            results.append(function(value))
    dropped = [slot for slot, result in enumerate(results) if result is None]
    if dropped:
        raise RowsDropped('A transform returned None.', dropped)
    return results


def fusable_start(transforms: Sequence[Any], batch: Batch) -> Sequence[Any]:
    """The loading, steps and packing that start the list, if they are faster as one pass."""
    if len(transforms) < 2:
        return ()

    def fuses(at: int, kind: type) -> bool:
        return at < len(transforms) and isinstance(transforms[at], kind) and transforms[at].fusable

    start = stop = int(fuses(0, LoadImages))
    while fuses(stop, ImageTransform):
        stop += 1
    if stop == start or not (start or 'img' in batch):
        return ()
    images, packs = batch.get('img'), fuses(stop, ImagePacker)
    as_stack = (
        isinstance(images, np.ndarray)
        and all(step.prefers_stacks for step in transforms[start:stop])
        and not (packs and images[:1].nbytes >= _WORTH_A_CALL_BYTES)
    )
    return () if as_stack else transforms[: stop + packs]


def _run_fused(
    fused: Sequence[Any], batch: Batch, keys: np.ndarray, position: int, private: bool
) -> Batch:
    """Give what applying them one by one would. ``position`` is their place in the pipeline."""
    loads, packs = isinstance(fused[0], LoadImages), isinstance(fused[-1], ImagePacker)
    steps, start = fused[loads : len(fused) - packs], position + loads
    own_keys = list(fold_each(keys, range(start, start + len(steps))))
    read, rgb, to_rgb = None, is_rgb(batch), fused[-1].wants_rgb if packs else None
    if 'img' not in batch:
        as_rgb = bool(to_rgb) and not any(rgb) and all(step.suits_either_order for step in steps)
        read = fused[0].reader(batch, steps[0]._top_rows(own_keys[0]), as_rgb)
        rgb = [True] * len(rgb) if as_rgb else rgb
    batch = run_steps(batch, steps, own_keys, read, to_rgb, private, rgb)
    return fused[-1].apply_to_ordered(batch) if packs else batch


class Pipeline(Compose):
    """A ``Compose`` that also takes batches.

    Batch transforms get the whole batch, and neighbours that allow it are fused into one pass over
    the images. Each run of other transforms gets one row at a time, seeded from the row's key.

    Args:
        transforms: Configs or callables.
        grouped: Follow mmdet's convention for triplet groups: a ``TransformBroadcaster`` and the
            per-sample transforms after it take one dict of lists.
    """

    def __init__(self, transforms: Sequence[dict | Callable] | None, grouped: bool = False) -> None:
        super().__init__(transforms)
        self.grouped = grouped

    def __call__(self, data: dict) -> dict | None:
        return self.run_one(from_rows([data]), draw_keys(1))

    def run_one(self, batch: Batch, keys: np.ndarray) -> Any:
        """The item made from a batch of one row, or None if a transform dropped it."""
        if not (self.packs_groups or any(isinstance(t, BatchTransform) for t in self.transforms)):
            return self._chain(self.transforms)(to_rows(batch)[0])
        try:
            batch = self.run(batch, keys)
        except RowsDropped as dropped:
            if dropped.broken:
                raise
            return None
        return self.pack_group(batch, keys) if self.packs_groups else to_rows(batch)[0]

    def run(self, batch: Batch, keys: np.ndarray, private: bool = False) -> Batch:
        """Apply the transforms that treat rows independently; :meth:`pack_group` does the rest.

        ``private`` says that ``img`` is a fresh copy, which may be overwritten. A second copy of
        a large batch costs more, in page faults, than flipping it.
        """
        position, end = 0, self._group_start()
        while position < end:
            transform, stop = self.transforms[position], position + 1
            if fused := fusable_start(self.transforms[position:end], batch):
                stop = position + len(fused)
                batch, private = _run_fused(fused, batch, keys, position, private), True
            elif isinstance(transform, BatchTransform):
                private = private and transform.fusable  # any other may keep a second reference
                apply = transform._apply_in_place if private else transform.apply
                batch = apply(batch, fold(keys, position) if transform.uses_keys else keys)
            else:
                while stop < end and not isinstance(self.transforms[stop], BatchTransform):
                    stop += 1
                stage = self._chain(self.transforms[position:stop])
                batch = from_rows(run_seeded(stage, to_rows(batch), fold(keys, position)))
                private = False
            position = stop
        return batch

    @property
    def thread_safe(self) -> bool:
        """Whether several threads may call :meth:`run` at once, beside a model's own draws."""
        return all(isinstance(t, BatchTransform) and t.thread_safe for t in self.transforms)

    @property
    def packs_groups(self) -> bool:
        return self._group_start() < len(self.transforms)

    def pack_group(self, batch: Batch, keys: np.ndarray) -> Any:
        """Apply the transforms that take a whole group, such as mmdet's ``PackReIDInputs``."""

        def finish(group: Any) -> Any:
            for transform in self.transforms[self._group_start() :]:
                if isinstance(transform, BatchTransform):
                    group = transform.apply(group, fold(keys, 'group'))
                else:
                    group = transform({name: to_list(column) for name, column in group.items()})
                if group is None:
                    raise ConfigError(f'{transform} returned None for a whole triplet group.')
            return group

        return run_seeded(finish, [batch], keys[:1])[0]

    def _group_start(self) -> int:
        after_broadcaster = False
        for position, transform in enumerate(self.transforms if self.grouped else ()):
            if isinstance(transform, TransformBroadcaster):
                if transform.share_random_params:
                    return position
                after_broadcaster = True
            elif after_broadcaster and not isinstance(transform, BatchTransform):
                return position
        return len(self.transforms)

    def _chain(self, transforms: Sequence[Callable]) -> Callable[[Any], Any]:
        def run(row: Any) -> Any:
            for transform in transforms:
                if self.grouped and isinstance(transform, TransformBroadcaster):
                    # A group of one, so that each row draws from its own key.
                    group = transform({name: [value] for name, value in row.items()})
                    row = {name: values[0] for name, values in group.items()}
                else:
                    row = transform(row)
                if row is None:
                    break
            return row

        return run
