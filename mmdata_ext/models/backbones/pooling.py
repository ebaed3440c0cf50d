"""From a backbone's maps or tokens to N×D features."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ...errors import ConfigError, check_number
from ...registry import MODELS, register
from ..global_batch import at_least_float32

Pooling = Callable[[torch.Tensor], torch.Tensor]


@register(MODELS)
class GeM(nn.Module):
    """Generalised-mean pooling (Radenović et al. 2018), from N×C×H×W to N×C.

    Args:
        p: The power. 1 gives the average, and a large one nearly the maximum.
        learn: Whether the power is trained.
    """

    def __init__(self, p: float = 3.0, learn: bool = True) -> None:
        super().__init__()
        if not check_number("GeM's p", p):
            raise ConfigError("GeM's p must be above 0.")
        self.p = nn.Parameter(torch.tensor([float(p)]), requires_grad=learn)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        maps = at_least_float32(maps).clamp(min=1e-6)
        # Dividing by the peak changes nothing, but keeps a high power within range.
        peak = maps.detach().amax((2, 3))
        return (maps / peak[..., None, None]).pow(self.p).mean((2, 3)).pow(1 / self.p) * peak


def pool_features(output: Any, pooling: Pooling | None = None) -> torch.Tensor:
    """N×D features from a backbone's output: its last stage, pooled or averaged over positions."""
    while isinstance(output, tuple | list):
        output = output[-1]
    if pooling is not None:
        if output.ndim != 4:
            raise ConfigError(
                f'pooling takes N×C×H×W maps, but the backbone gives {tuple(output.shape)}. '
                'Leave model.pooling out.'
            )
        return pooling(output)
    if output.ndim == 3:  # a transformer's N×tokens×D
        return output.mean(1)
    return output.mean((2, 3)) if output.ndim == 4 else output


def average_to_grid(maps: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """What adaptive average pooling gives. That has no deterministic backward pass on CUDA."""
    height, width = maps.shape[2:]
    if (height, width) == (rows, columns):
        return maps
    if rows == columns == 1:
        return maps.mean((2, 3), keepdim=True)
    if height % rows == width % columns == 0:
        return nn.functional.avg_pool2d(maps, (height // rows, width // columns))
    for axis, size, cells in ((2, height, rows), (3, width, columns)):
        spans = _spans(size, cells)
        maps = torch.stack([maps.narrow(axis, a, b - a).mean(axis) for a, b in spans], axis)
    return maps


def pool_to_grid(maps: torch.Tensor, rows: int, columns: int, pooling: Pooling) -> torch.Tensor:
    """:func:`average_to_grid` with another pooling, as N×C×cells."""
    cells = itertools.product(_spans(maps.shape[2], rows), _spans(maps.shape[3], columns))
    return torch.stack([pooling(maps[:, :, a:b, c:d]) for (a, b), (c, d) in cells], 2)


def _spans(size: int, cells: int) -> list[tuple[int, int]]:
    return [(cell * size // cells, -(-(cell + 1) * size // cells)) for cell in range(cells)]
