"""Train on smaller images at first, as the starting recipe of ``osnet_settings`` does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.hooks import Hook

from mmdata_ext.errors import ConfigError
from mmdata_ext.registry import HOOKS, register


@register(HOOKS)
class ProgressiveResizeHook(Hook):
    """Shrinks the training images for part of a run, which makes those steps cheaper.

    Args:
        scales: A factor on height and width for each of so many equal parts of the run. The last is
            1, so that training ends at the size that the model is used at.
    """

    def __init__(self, scales: Sequence[float]) -> None:
        if not (
            isinstance(scales, list | tuple)
            and all(isinstance(scale, int | float) and 0 < scale <= 1 for scale in scales)
            and list(scales[-1:]) == [1]
        ):
            raise ConfigError(f'scales must rise to 1, as (0.5, 0.75, 1) does, not {scales!r}.')
        self.scales = scales

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        # Counted from the end, so that the last step is at full size however short the run is.
        left = runner.max_iters - 1 - runner.iter
        scale = self.scales[-1 - left * len(self.scales) // runner.max_iters]
        images = data_batch.get('inputs')
        if not torch.is_tensor(images) or images.ndim != 4:
            raise ConfigError('ProgressiveResizeHook needs a pipeline that ends with PackBatch.')
        if scale < 1:
            size = [max(round(side * scale), 1) for side in images.shape[2:]]
            data_batch['inputs'] = torch.nn.functional.interpolate(
                images, size, mode='bilinear', antialias=True
            )
