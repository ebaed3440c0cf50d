"""Find neighbouring transforms that can run as one pass: loading, steps and packing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.batch import Batch
from ..keys import fold_each
from .base import is_rgb
from .loading import LoadImages
from .packing import ImagePacker
from .stepwise import ImageTransform, run_steps

_WORTH_A_CALL_BYTES = 50_000  # a stack of smaller images is faster flipped and packed as a whole


class Fused(NamedTuple):
    """Neighbours in a pipeline. The result equals that of applying them one by one."""

    load: LoadImages | None
    steps: list[ImageTransform]
    packer: ImagePacker | None

    @classmethod
    def at_start_of(cls, transforms: Sequence[Callable], batch: Batch) -> Fused | None:
        """The longest run that starts the list, or None where fusing would gain nothing."""
        if len(transforms) < 2:
            return None
        first = transforms[0]
        load = first if isinstance(first, LoadImages) and first.fusable else None
        steps, packer = [], None
        for transform in transforms[load is not None :]:
            if isinstance(transform, ImageTransform) and transform.fusable:
                steps.append(transform)
                continue
            if isinstance(transform, ImagePacker) and transform.fusable:
                packer = transform
            break
        if not steps or (load is None and 'img' not in batch):
            return None
        images = batch.get('img')
        if (
            isinstance(images, np.ndarray)
            and all(step.prefers_stacks for step in steps)
            and (packer is None or images[:1].nbytes < _WORTH_A_CALL_BYTES)
        ):
            return None
        return cls(load, steps, packer)

    @property
    def length(self) -> int:
        return (self.load is not None) + len(self.steps) + (self.packer is not None)

    def run(self, batch: Batch, keys: np.ndarray, position: int, private: bool) -> Batch:
        """``position`` is the run's place in the pipeline, from which each step has its keys."""
        start = position + (self.load is not None)
        folded = fold_each(keys, range(start, start + len(self.steps)))
        own_keys = [own if step.uses_keys else keys for own, step in zip(folded, self.steps)]
        read, rgb = None, is_rgb(batch)
        to_rgb = self.packer.wants_rgb if self.packer else None
        if self.load and 'img' not in batch:
            as_rgb = bool(to_rgb) and not any(rgb) and all(s.suits_either_order for s in self.steps)
            read = self.load.reader(batch, self.steps[0]._top_rows(own_keys[0]), as_rgb)
            rgb = [True] * len(rgb) if as_rgb else rgb
        batch = run_steps(batch, self.steps, own_keys, read, to_rgb, private, rgb)
        return self.packer.apply_to_ordered(batch) if self.packer else batch
