"""Move a packed batch to the model's device, and normalise it there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.model import BaseDataPreprocessor
from torch import nn

from ..core.batch import to_tensor
from ..errors import ConfigError
from ..registry import MODELS, register
from .backbones.base import Backbone

FROM_WEIGHTS = {'mean': 'pretrained', 'std': 'pretrained'}


@register(MODELS)
class ImagePreprocessor(BaseDataPreprocessor):
    """Turn ``PackBatch``'s columns into float ``inputs`` and a dict of ``data_samples``.

    Pixels cross to the device as uint8, without blocking. Items that a stock ``DataLoader`` has
    collated work too, and so do its triplet groups.

    Args:
        mean: On the scale of 0 to 255: one number, or one for each channel in RGB order. In a
            model's config, ``'pretrained'`` takes it from the backbone's weights.
        std: Likewise.
        repeat_gray: Make a grey image's one channel three, for a backbone made for colour. It is
            on by default where the mean is ``'pretrained'``.
    """

    def __init__(
        self,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 255.0,
        repeat_gray: bool = False,
    ) -> None:
        super().__init__(non_blocking=True)
        try:
            means, stds = np.broadcast_arrays(*(np.array(x, float).ravel() for x in (mean, std)))
            usable = stds.size and (stds > 0).all() and np.isfinite(means + stds).all()
        except (TypeError, ValueError):
            usable = False
        if not usable:
            raise ConfigError(
                'mean and std must each be a number or one for each channel, with std above 0, '
                f'not mean={mean!r} and std={std!r}.'
            )
        self.repeat_gray = repeat_gray
        self.mean, self.std = tuple(means.tolist()), tuple(stds.tolist())
        self._scale, self._bias = 1 / stds, -means / stds
        self._tiles: dict[tuple, tuple[torch.Tensor, torch.Tensor]] = {}

    def forward(self, data: Any, training: bool = False) -> dict[str, Any]:
        if not isinstance(data, Mapping) or 'inputs' not in data or 'data_samples' in data:
            found = sorted(data) if isinstance(data, Mapping) else type(data).__name__
            raise ConfigError(
                f'This model takes "inputs" and plain columns, but the batch is {found}. '
                "End the pipeline with dict(type='PackBatch')."
            )
        device = self.device
        columns = {name: _stack(column) for name, column in data.items()}
        if not isinstance(columns['inputs'], torch.Tensor) or columns['inputs'].ndim not in (4, 5):
            raise ConfigError(
                '"inputs" must be N×C×H×W images of one size. End the pipeline with ResizeImages '
                'and PackBatch.'
            )
        if columns['inputs'].ndim == 5:
            size = columns['inputs'].shape[1]
            columns = {name: _ungroup(column, size) for name, column in columns.items()}
        if device.type != 'cpu':
            for name, column in columns.items():
                if isinstance(column, torch.Tensor):
                    columns[name] = column.to(device, non_blocking=True)
        inputs = self.normalize(columns.pop('inputs')).to(torch.get_default_dtype())
        return {'inputs': inputs, 'data_samples': columns}

    def normalize(self, images: torch.Tensor) -> torch.Tensor:
        """``(images - mean) / std`` as float32, for N×C×H×W images, in their memory layout."""
        if self.repeat_gray and images.shape[1] == 1:
            images = images.repeat(1, 3, 1, 1)
        channels, width = images.shape[1], images.shape[3]
        if len(self.mean) > 1 and len(self.mean) != channels:
            raise ConfigError(
                f'The images have {channels} channel(s), but data_preprocessor has '
                f'{len(self.mean)} values of mean and std. Give one for each channel.'
            )
        if torch.compiler.is_compiling() or torch.jit.is_tracing():  # these need plain torch
            images = images.float()
            mean, std = (images.new_tensor(x).view(-1, 1, 1) for x in (self.mean, self.std))
            return (images - mean) / std
        if channels == 1 and images.is_cpu and images.dtype == torch.uint8 and images.numel():
            # OpenCV converts, scales and shifts in one pass, where torch takes two.
            flat, factor, shift = images.numpy().reshape(1, -1), self._scale[0], self._bias[0]
            scaled = cv2.addWeighted(flat, factor, flat, 0, shift, dtype=cv2.CV_32F)
            return torch.from_numpy(scaled.reshape(images.shape))
        result = images.to(torch.float32, copy=True)
        if len(self._scale) == 1:
            bias = self._tiled(0, result.device)[1]
            torch.add(bias, result, alpha=self._scale.item(), out=result)
        elif result.is_contiguous(memory_format=torch.channels_last):
            # Broadcasting over a last axis of three is not vectorised; over a whole row it is.
            rows = result.permute(0, 2, 3, 1).view(-1, width * channels)
            scale, bias = self._tiled(width, result.device)
            torch.addcmul(bias, rows, scale, out=rows)
        else:
            scale, bias = self._tiled(0, result.device)
            torch.addcmul(bias, result, scale, out=result)
        return result

    def _tiled(self, width: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        """Scale and bias for a row of ``width`` pixels, or shaped C×1×1 if it is 0."""
        if (width, device) not in self._tiles:
            scale, bias = (
                torch.tensor(np.tile(x, width) if width else x[:, None, None]).float().to(device)
                for x in (self._scale, self._bias)
            )
            self._tiles[width, device] = scale, bias
        return self._tiles[width, device]


def build_preprocessor(
    config: Mapping[str, Any] | nn.Module | None, backbone: nn.Module | None = None
) -> nn.Module:
    """A model's ``data_preprocessor``. Without a ``type``, it is an ``ImagePreprocessor``."""
    if isinstance(config, nn.Module):
        return config
    declared = backbone if isinstance(backbone, Backbone) else Backbone()
    defaults = FROM_WEIGHTS if declared.brings_normalisation else {}
    settings = {'type': 'mmdata_ext.ImagePreprocessor', **defaults, **(config or {})}
    for key, asking in FROM_WEIGHTS.items():
        if isinstance(settings.get(key), str) and settings[key] == asking:
            if declared.expected_input is None:
                raise ConfigError(
                    f'This {type(backbone).__name__} does not say what {key} its weights need. '
                    'Give numbers from 0 to 255 in model.data_preprocessor.mean and .std.'
                )
            settings[key] = declared.expected_input._asdict()[key]
            settings.setdefault('repeat_gray', len(settings[key]) == 3)
    return MODELS.build(settings)


def _stack(column: Any) -> Any:
    """As ``to_tensor``, through the nested lists that a stock loader makes of triplet groups."""
    if not isinstance(column, list | tuple):
        return to_tensor(column)
    stacked = to_tensor(
        [_stack(value) if isinstance(value, list | tuple) else value for value in column]
    )
    return stacked if torch.is_tensor(stacked) else column


def _ungroup(column: Any, size: int) -> Any:
    """One entry an image, from one entry for each group of ``size`` images."""
    if not isinstance(column, torch.Tensor):
        return column
    return column.flatten(0, 1) if column.ndim > 1 else column.repeat_interleave(size)
