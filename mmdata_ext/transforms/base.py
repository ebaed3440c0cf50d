"""The base class of batch transforms, and the checks of their arguments."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform

from ..core.batch import Batch, from_rows, to_rows
from ..errors import ConfigError
from ..keys import draw_keys

Images = np.ndarray | list[np.ndarray]


class BatchTransform(BaseTransform):
    """A transform of a whole batch.

    Output row *i* may depend only on input row *i* and key *i*. That keeps the data the same
    however a batch is split over ranks.
    """

    uses_keys = True
    """False spares the pipeline from deriving keys for a transform that draws nothing."""
    thread_safe = False
    """Promises to keep no state and to leave the global generators alone, so threads may run it."""
    fusable = False
    """Promises that ``apply`` does no more than its ``plan``, ``reader`` or ``pack``."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Not inherited: a subclass may keep state, or override ``apply``.
        for promise in ('thread_safe', 'fusable'):
            setattr(cls, promise, vars(cls).get(promise, False))

    @abstractmethod
    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        """Return the new batch. The dict may be changed; the arrays in it may not."""

    def _apply_in_place(self, batch: Batch, keys: np.ndarray) -> Batch:
        """Used for ``apply`` while nothing else holds ``img``, if the class is ``fusable``."""
        return self.apply(batch, keys)

    def transform(self, results: dict) -> dict:
        """Transform one sample as a batch of one, so that a stock ``Compose`` can call this."""
        return to_rows(self.apply(from_rows([results]), draw_keys(1)))[0]

    def __repr__(self) -> str:
        shown = (f'{name}={value!r}' for name, value in vars(self).items() if name[0] != '_')
        return f'{type(self).__name__}({", ".join(shown)})'


def images_of(batch: Batch, transform: BatchTransform) -> Images:
    if 'img' not in batch:
        raise ConfigError(
            f'{type(transform).__name__} needs "img", but the batch has only {sorted(batch)}. '
            'Put it after LoadImages and before the packing transform.'
        )
    return batch['img']


def is_rgb(batch: Batch) -> list[bool]:
    """For each row, whether ``img`` is RGB. Without a ``channel_order`` it is BGR, as in mmcv."""
    if 'channel_order' not in batch:
        return [False] * len(batch['img'] if 'img' in batch else batch['img_path'])
    return [order == 'rgb' for order in batch['channel_order']]


def require_uint8(image: np.ndarray, transform: BatchTransform) -> None:
    if image.dtype != np.uint8:
        raise ConfigError(
            f'{type(transform).__name__} needs uint8 images, not {image.dtype}. Put it before the '
            'transform that converts them.'
        )


def as_range(what: str, value: Any, centre: float = 0.0) -> tuple[float, float]:
    """A (low, high) pair, from a pair or from a distance either side of ``centre``."""
    pair = (centre - value, centre + value) if isinstance(value, int | float) else value
    numeric = isinstance(pair, tuple | list) and all(isinstance(x, int | float) for x in pair)
    if not numeric or len(pair) != 2 or not pair[0] <= pair[1]:
        raise ConfigError(f'{what} must be a positive number or (low, high), not {value!r}.')
    return float(pair[0]), float(pair[1])


def check_fill(value: Any, colour: bool = False) -> Any:
    values = value if colour and isinstance(value, tuple | list) and len(value) == 3 else [value]
    if not all(isinstance(x, int | float) for x in values):
        raise ConfigError(f'fill must be a number{" or (R, G, B)" * colour}, not {value!r}.')
    return value


def between(bounds: tuple[float, float], fractions: np.ndarray) -> np.ndarray:
    return bounds[0] + (bounds[1] - bounds[0]) * fractions
