"""Models whose head is fitted in closed form, on the features of a frozen, pretrained backbone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ..errors import (
    ConfigError,
    DataError,
)
from .backbones.base import Backbone, build_backbone, feature_width
from .backbones.pooling import pool_features
from .base import ImageModel
from .heads.scatter import Scatter
from .preprocessor import FROM_WEIGHTS, build_preprocessor

SHRINKAGES = (1e-3, 3e-3, 3e-4, 1e-2, 1e-4, 3e-2, 3e-5, 1e-5)


def candidates(what: str, value: Any, low: float, high: float) -> list[float]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values or not all(isinstance(x, int | float) and low <= x <= high for x in values):
        raise ConfigError(
            f'{what} must be a number from {low:g} to {high:g}, or a list of them to choose from, '
            f'not {value!r}.'
        )
    return [float(x) for x in values]


class PhotoModel(ImageModel):
    """A backbone, and a head that :meth:`fit` sets. ``FitHeadLoop`` trains such a model.

    Attributes:
        recall: If set, gives the backbone's features for a batch, perhaps from a cache.
        read_rows: While the head is fitted, gives some training rows as preprocessed batches.
        backbone_settings: Text that differs when the backbone's arguments do.
    """

    centre: torch.Tensor
    recall: Callable[[torch.Tensor], torch.Tensor] | None = None
    read_rows: Callable[[np.ndarray], Iterator[dict[str, Any]]] | None = None

    def __init__(
        self,
        backbone: Mapping[str, Any] | nn.Module,
        shrinkage: float | Sequence[float],
        data_preprocessor: dict | nn.Module | None,
        init_cfg: dict | None,
    ) -> None:
        super().__init__(None, init_cfg)
        self.shrinkages = candidates('shrinkage', shrinkage, 1e-8, 1e3)
        self.backbone = build_backbone(backbone)
        stated = sorted(backbone.items()) if isinstance(backbone, Mapping) else [('', backbone)]
        # A checkpoint adds the description, which the backbone has with or without it.
        self.backbone_settings = repr([item for item in stated if item[0] != 'description'])
        declared = self.backbone if isinstance(self.backbone, Backbone) else Backbone()
        if declared.expected_input and not isinstance(data_preprocessor, nn.Module):
            data_preprocessor = {**FROM_WEIGHTS, **(data_preprocessor or {})}
        self.data_preprocessor = build_preprocessor(data_preprocessor, self.backbone)
        self.block_widths = declared.block_widths or (feature_width(self.backbone),)
        self.register_buffer('centre', torch.zeros(sum(self.block_widths)))

    def backbone_features(self, inputs: torch.Tensor) -> torch.Tensor:
        """N×D float32, with the block of each layer at unit length."""
        return self.balanced(pool_features(self.backbone(inputs)))

    def balanced(self, pooled: torch.Tensor) -> torch.Tensor:
        blocks = pooled.float().split(list(self.block_widths), 1)
        return torch.cat([nn.functional.normalize(block) for block in blocks], 1)

    def extract_features(self, inputs: torch.Tensor) -> torch.Tensor:
        """What the head takes."""
        recalls = self.recall is not None and not self.training
        return (self.recall if recalls else self.backbone_features)(inputs) - self.centre  # type: ignore[misc]

    def fit(self, features: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        """Set the head from the :meth:`backbone_features` of the training set, and its columns."""
        raise NotImplementedError

    def _scatter(self, features: np.ndarray, labels: np.ndarray, count: int) -> Scatter:
        if not np.isfinite(features).all():
            raise DataError('The backbone gives features that are not finite. Check its weights.')
        if not np.ptp(features, axis=0).max() > 1e-6:
            raise DataError(
                f'All {len(features)} training pictures look the same to the backbone. Look at '
                'them with "mmdata browse".'
            )
        scatter = Scatter(features, labels, count)
        self.centre.copy_(torch.from_numpy(scatter.centre))
        return scatter
