"""A model's calibration for "someone new", kept in its weights."""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

from ...errors import DataError
from ...matching.strangers import SHAPES, StrangerTable


class StrangerScores(nn.Module):
    """Holds a ``StrangerTable`` as buffers."""

    sizes: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, shape in zip(StrangerTable._fields, SHAPES):
            self.register_buffer(name, torch.zeros(shape))

    @property
    def fitted(self) -> bool:
        """Whether :meth:`threshold` can answer."""
        return bool(self.sizes.any())

    @property
    def table(self) -> StrangerTable:
        if not self.fitted:
            raise DataError('The model has no threshold for strangers: it was not calibrated.')
        return StrangerTable(*(buffer.cpu().numpy() for buffer in self.buffers()))

    def forget(self) -> None:
        """For when the embeddings have changed."""
        self.sizes.zero_()

    def fit(self, similarities: np.ndarray, identities: np.ndarray) -> None:
        for buffer, values in zip(self.buffers(), StrangerTable.fit(similarities, identities)):
            buffer.copy_(torch.from_numpy(values))

    def threshold(self, false_accept_rate: float, identities: int, photos: int) -> float:
        """The similarity that this share of strangers reaches, in a gallery of this size."""
        return self.table.threshold(false_accept_rate, identities, photos)
