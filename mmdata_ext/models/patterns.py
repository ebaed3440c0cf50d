"""Re-identification by stripes, spots and scars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ..core.contexts import share_context
from ..errors import ConfigError, DataError, check_choice, inform
from ..matching.keypoints import (
    CHANNELS,
    KeypointSettings,
    find_keypoints,
    to_pattern,
    usual_cosines,
)
from ..matching.patterns import POINTS, WIDTH
from ..matching.strangers import LEAST_IDENTITIES, places_in_runs
from ..registry import MODELS, register
from .backbones.hub import HubBackbone
from .base import labels_of
from .heads.identity_head import usable_contexts
from .heads.pattern_head import OTHER_PHOTOS, SAMPLE_PHOTOS, Sample, fit_patterns, fit_probe
from .photos import candidates
from .reid import PhotoReID, contexts_in

_MOST_OF_ONE = 12  # photographs of an identity in the sample


@register(MODELS)
class PatternReID(PhotoReID):
    """A ``PhotoReID`` that also matches local features inside a mask of the animal.

    It takes square pictures that are larger than the backbone's, with their ``ori_shape``. From
    each list, cross-validation on the training identities chooses.

    Args:
        backbone: A ``HubBackbone``. Its last layer gives the mask.
        channel: What shows the pattern: ``'gray'``, ``'red'``, ``'green'`` or ``'blue'``.
        cell: A descriptor is four cells wide, in pixels, where the animal's area is 200².
        upright: False turns each descriptor along the gradient, for animals seen from above.
        weight: The patterns' share of the similarity, from 0 to 1. The rest is the cosine's.
        kwargs: ``PhotoReID``'s.
    """

    backbone: HubBackbone
    probe: torch.Tensor
    sift_centre: torch.Tensor
    sift_axes: torch.Tensor
    others: torch.Tensor
    chosen: torch.Tensor

    def __init__(
        self,
        backbone: Mapping[str, Any] | nn.Module,
        channel: str | Sequence[str] = ('gray', 'blue', 'red'),
        cell: float | Sequence[float] = (5, 3.5, 7),
        upright: bool | Sequence[bool] = (True, False),
        weight: float | Sequence[float] = (0, 0.25, 0.5, 0.7, 0.85, 0.95),
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **kwargs)
        if not isinstance(self.backbone, HubBackbone) or len(set(self.backbone.input_size)) > 1:
            raise ConfigError('PatternReID needs a HubBackbone with a square input_size.')
        channels = [channel] if isinstance(channel, str) else list(channel)
        for name in channels or ['']:
            check_choice('channel', name, CHANNELS)
        self.weights = candidates('weight', weight, 0, 1)
        self.candidates: dict[str, list[Any]] = {
            'upright': list(map(bool, candidates('upright', upright, 0, 1))),
            'channel': channels,
            'cell': candidates('cell', cell, 1, 20),
        }
        self.backbone_settings += type(self).__name__  # it shrinks the pictures first
        self.register_buffer('probe', torch.zeros(self.block_widths[-1] + 1))
        self.register_buffer('sift_centre', torch.zeros(128))
        self.register_buffer('sift_axes', torch.zeros(128, WIDTH))
        self.register_buffer('others', torch.zeros(OTHER_PHOTOS, POINTS, WIDTH, dtype=torch.int8))
        self.register_buffer('chosen', torch.zeros(4))  # weight, channel, cell and upright

    @property
    def pattern_weight(self) -> float:
        return float(self.chosen[0])

    def _look(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The backbone's features, and its map at unit length."""
        size = self.backbone.input_size
        small = nn.functional.interpolate(inputs, size, mode='bilinear', antialias=True)
        pooled, grid = self.backbone.features_and_map(small)
        grid = grid.float() - grid.float().mean(3, keepdim=True)
        return self.balanced(pooled), nn.functional.normalize(grid, dim=3)

    def backbone_features(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._look(inputs)[0]

    def _pictures(self, inputs: torch.Tensor, columns: Any) -> list[tuple[np.ndarray, Any]]:
        if 'ori_shape' not in (columns or {}):
            raise ConfigError("PatternReID needs dict(type='PackBatch', keep=['ori_shape']).")
        used: Any = self.data_preprocessor
        pixels = inputs.movedim(1, -1) * inputs.new_tensor(used.std) + inputs.new_tensor(used.mean)
        images = pixels.round_().to('cpu', torch.uint8).contiguous().numpy()
        return list(zip(images, columns['ori_shape'].tolist()))

    def _likeness(self, grid: torch.Tensor) -> np.ndarray:
        return (grid @ self.probe[:-1] + self.probe[-1]).float().cpu().numpy()

    def forward(self, inputs: torch.Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        if mode == 'loss':
            raise ConfigError("PatternReID is fitted: use train_cfg=dict(type='FitHeadLoop').")
        if mode != 'predict' or not self.pattern_weight:
            return super().forward(inputs, data_samples, mode)
        with torch.no_grad():
            features, grid = self._look(inputs)
        rows = self.as_predictions(((features - self.centre) @ self.matrix).float(), data_samples)
        weight, channel, cell, upright = self.chosen.tolist()
        settings = KeypointSettings([*CHANNELS][int(channel)], cell, bool(upright))
        fitted = self.sift_centre, self.sift_axes, self.others
        centre, axes, others = (own.cpu().numpy() for own in fitted)
        pictures = self._pictures(inputs, data_samples)
        for row, picture, likeness in zip(rows, pictures, self._likeness(grid)):
            pattern = to_pattern(find_keypoints(*picture, likeness, settings), centre, axes)
            pattern['usual'] = usual_cosines(pattern, others)
            row.update(pattern=pattern, pattern_weight=weight)
        return rows

    def fit(self, features: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        if (count := len(labels_of(columns).unique())) < LEAST_IDENTITIES:
            raise DataError(
                f'Matching patterns needs {LEAST_IDENTITIES} training identities, to learn what is '
                f'usual among them, and there are {count}. Add more, or use reid_photos.'
            )
        self.chosen.zero_()
        super().fit(features, columns)

    @torch.no_grad()
    def calibrate(self, cosines: np.ndarray, rows: np.ndarray, columns: Mapping) -> None:
        super().calibrate(cosines, rows, columns)
        sample = self._sample(cosines, rows, columns)
        inform(f'Trying ways to match patterns on {len(sample.labels)} training pictures.')
        fit = fit_patterns(sample, self.candidates, self.weights)
        if not fit.weight:
            return inform(
                'Patterns do not help on held-out identities, so the cosine alone counts.'
            )
        channel, cell, upright = fit.settings
        inform(
            f'Chose channel={channel!r}, cell={cell:g}, upright={upright} and '
            f'weight={fit.weight:g}. Among held-out training identities, rank-1 is {fit.rank1:.3f}.'
        )
        chosen = [fit.weight, [*CHANNELS].index(channel), cell, upright]
        buffers = self.sift_centre, self.sift_axes, self.others, self.chosen
        for buffer, values in zip(buffers, (fit.centre, fit.axes, fit.others, chosen)):
            buffer.copy_(torch.as_tensor(values))
        self.strangers.fit(fit.similarities, sample.labels)

    def _sample(self, cosines: np.ndarray, rows: np.ndarray, columns: Mapping) -> Sample:
        """Some of the ``rows`` with their pictures. The mask's probe is fitted on them."""
        if self.read_rows is None:
            raise ConfigError("PatternReID reads pictures again: use dict(type='FitHeadLoop').")
        every = labels_of(columns).numpy()
        kept = np.flatnonzero(places_in_runs(every[rows]) < _MOST_OF_ONE)[:SAMPLE_PHOTOS]
        rows, labels = rows[kept], every[rows[kept]]
        contexts = usable_contexts(every, contexts_in(columns))[rows]
        same, ignored = labels[:, None] == labels, np.eye(len(rows), dtype=bool)
        ignored |= same & share_context(contexts[:, None], contexts)
        if not (same & ~ignored).any():
            raise DataError('Matching patterns needs identities with two or more pictures each.')
        pictures, grids = [], []
        for batch in self.read_rows(rows):
            pictures += self._pictures(batch['inputs'], batch['data_samples'])
            grids.append(self._look(batch['inputs'])[1])
        grid = torch.cat(grids)
        self.probe.copy_(torch.from_numpy(fit_probe(grid.cpu().numpy())))
        masked = [(*own, likeness) for own, likeness in zip(pictures, self._likeness(grid))]
        return Sample(masked, labels, cosines[np.ix_(kept, kept)], ignored)
