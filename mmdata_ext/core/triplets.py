"""What P identities × K images means, for one group and for a whole stream."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ConfigError, check_choice, check_count
from .table import Groups


@dataclass(frozen=True)
class TripletShape:
    """P identities × K images. ``across_cameras`` spreads the K over an identity's cameras."""

    num_ids: int = 8
    ins_per_id: int = 4
    across_cameras: bool = False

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
        if not isinstance(shape.across_cameras, bool):
            raise ConfigError(
                'triplet_sampler.across_cameras must be True or False, '
                f'not {shape.across_cameras!r}.'
            )
        return shape

    @property
    def size(self) -> int:
        return self.num_ids * self.ins_per_id

    def check(self, identities: int, world_size: int = 1) -> None:
        """Refuse a shape that the data cannot fill or the processes cannot share."""
        if self.num_ids <= identities and self.num_ids % world_size == 0:
            return
        working = [p for p in range(world_size, identities + 1, world_size) if p >= 2]
        nearest = sorted(sorted(working, key=lambda p: abs(p - self.num_ids))[:3])
        problem = (
            f'the data has only {identities} identities'
            if self.num_ids > identities
            else f'{world_size} processes cannot share that many identities evenly'
        )
        fix = (
            f'num_ids={" or ".join(map(str, nearest))} would work'
            if nearest
            else f'At least {max(2, world_size)} identities are needed'
        )
        raise ConfigError(
            f'triplet_sampler has num_ids={self.num_ids}, but {problem}. {fix} '
            '(--cfg-options train_dataloader.dataset.triplet_sampler.num_ids=N).'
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
