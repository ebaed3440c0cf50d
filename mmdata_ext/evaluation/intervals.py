"""95% intervals, from how much a figure moves when identities or groups are drawn again.

The percentiles of a bootstrap are too narrow for a share near 1, and have no width at 1 itself.
So the bootstrap gives only the variance, and Wilson's interval gives the shape.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..errors import warn

RESAMPLES = 400

Figures = Callable[[np.ndarray], dict[str, float]]
"""The figures of the samples, if each counts as many times as its weight says."""


def means_of(values: Mapping[str, np.ndarray]) -> Figures:
    """Figures that are plain means of a value for each sample."""
    table = np.array(list(values.values()), float)
    return lambda weights: dict(zip(values, table @ weights / weights.sum()))


def bootstrap_intervals(
    figures: Figures,
    groups: Any,
    unbounded: Collection[str] = (),
    trials: Mapping[str, float] | None = None,
) -> dict[str, float]:
    """``<name>_low`` and ``<name>_high`` for each figure, by resampling whole groups.

    The same samples give the same bounds, and no global generator is touched.

    Args:
        figures: Takes a weight for each sample, and returns the figures by name.
        groups: For each sample, its identity or group. Those of one group are drawn together.
        unbounded: The figures that are any positive number. The others are shares, from 0 to 1.
        trials: For a share that no resample moves, the independent trials that it rests on, where
            they are fewer than the groups.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    count = len(names)
    if count < 2:
        warn('There are no intervals: they need samples of two or more identities or groups.')
        return {}
    values = figures(np.ones(len(group_of)))
    random = np.random.default_rng(0)
    draws = (np.bincount(random.integers(count, size=count), None, count) for _ in range(RESAMPLES))
    resampled = np.array([list(figures(d.astype(float)[group_of]).values()) for d in draws])
    errors = resampled.std(0, ddof=1) * np.sqrt(count / (count - 1))
    t = stdtrit(count - 1, 0.975)
    bounds = {}
    for (name, value), error in zip(values.items(), errors):
        if name in unbounded:
            factor = np.exp(t * error / value) if value > 0 else 1
            low, high = value / factor, value * factor
        else:
            moves = error > 1e-12 and 0 < value < 1
            fallback = min(count, (trials or {}).get(name, count))
            low, high = _wilson(value, value * (1 - value) / error**2 if moves else fallback, t)
        bounds[f'{name}_low'], bounds[f'{name}_high'] = float(low), float(high)
    return bounds


def _wilson(share: float, trials: float, t: float) -> tuple[float, float]:
    pull = t * t / trials
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull * pull / 4) / (1 + pull)
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)


def with_bounds(metrics: Mapping[str, Any]) -> dict[str, tuple[Any, tuple[Any, Any] | None]]:
    """Each figure and its interval, if it has one. The bounds are not listed as figures."""
    ends = {name: (f'{name}_low', f'{name}_high') for name in metrics}
    ends = {name: (a, b) for name, (a, b) in ends.items() if a in metrics and b in metrics}
    bounds = {name: (metrics[low], metrics[high]) for name, (low, high) in ends.items()}
    taken = {end for pair in ends.values() for end in pair}
    return {name: (v, bounds.get(name)) for name, v in metrics.items() if name not in taken}
