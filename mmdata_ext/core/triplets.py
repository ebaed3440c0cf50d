"""What P identities × K images means, for one group and for a whole stream."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ConfigError, check_choice, check_count
from .table import Groups

IS_A_WHOLE_BATCH = ContextVar('is_a_whole_batch', default=False)
"""Set while the group that a dataset is asked for will not be collated with others."""


@dataclass(frozen=True)
class TripletShape:
    """P identities × K images. ``across_cameras`` spreads the K over an identity's cameras.

    ``'auto'`` does so if the data has several, where True would refuse data that has not.
    """

    num_ids: int = 8
    ins_per_id: int = 4
    across_cameras: bool | str = False

    @classmethod
    def parse(cls, config: Any) -> TripletShape:
        if not isinstance(config, Mapping):
            raise ConfigError(
                'triplet_sampler must be like dict(num_ids=8, ins_per_id=4), or None.'
            )
        for name in config:
            check_choice('A key of triplet_sampler', name, vars(cls()))
        shape = cls(**config)
        check_count('triplet_sampler.num_ids', shape.num_ids, least=2)
        check_count('triplet_sampler.ins_per_id', shape.ins_per_id)
        if not isinstance(shape.across_cameras, bool) and shape.across_cameras != 'auto':
            raise ConfigError(
                "triplet_sampler.across_cameras must be True, False or 'auto', "
                f'not {shape.across_cameras!r}.'
            )
        return shape

    @property
    def size(self) -> int:
        return self.num_ids * self.ins_per_id

    def check(self, identities: int) -> None:
        """Refuse a shape that the data cannot fill."""
        if self.num_ids > identities:
            option = f'train_dataloader.dataset.triplet_sampler.num_ids={identities}'
            fix = f'Add --cfg-options {option}' if identities > 1 else 'At least 2 are needed.'
            raise ConfigError(
                f'triplet_sampler has num_ids={self.num_ids}, but the data has only {identities} '
                f'identities. {fix}'
            )

    def draw_group(
        self,
        groups: Groups,
        anchor: int,
        random: np.random.Generator,
        cameras: np.ndarray | None = None,
    ) -> np.ndarray:
        """Rows of one group, starting with ``anchor`` and the rest of its identity."""
        own = groups.of_row[anchor]
        others = random.choice(len(groups) - 1, self.num_ids - 1, replace=False)
        mates = random.permutation(groups.members(own))
        orders = [np.concatenate([[anchor], mates[mates != anchor]])]
        orders += [random.permutation(groups.members(other + (other >= own))) for other in others]
        if cameras is not None:
            orders = [_cameras_in_turn(order, Groups(cameras[order])) for order in orders]
        return np.concatenate([np.resize(order, self.ins_per_id) for order in orders])


def count_up(sizes: np.ndarray) -> np.ndarray:
    """``range(size)`` for each size, end to end."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def _cameras_in_turn(rows: np.ndarray, cameras: Groups) -> np.ndarray:
    """Each camera's first row, then each camera's second, and so on."""
    return rows[cameras.rows[np.lexsort((cameras.rows, count_up(cameras.sizes)))]]
