"""From a backbone's maps or tokens to N×D features."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn


def pool_features(output: Any) -> torch.Tensor:
    """N×D features from a backbone's output: its last stage, averaged over positions."""
    while isinstance(output, tuple | list):
        output = output[-1]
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
        spans = [(cell * size // cells, -(-(cell + 1) * size // cells)) for cell in range(cells)]
        maps = torch.stack([maps.narrow(axis, a, b - a).mean(axis) for a, b in spans], axis)
    return maps
