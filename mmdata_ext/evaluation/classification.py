"""Accuracy, ROC AUC, log-likelihood, and the figures that weigh each class alike."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..core.batch import to_list
from ..errors import ConfigError, DataError, warn
from ..registry import METRICS, register
from .base import SampleMetric
from .intervals import bootstrap_intervals


def roc_auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative. A tie counts as half."""
    beaten = _twice_beaten(scores[positive], scores[~positive]).sum()
    return float(beaten / (2 * np.count_nonzero(~positive) * np.count_nonzero(positive)))


def _twice_beaten(scores: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    rivals = np.sort(rivals)
    return rivals.searchsorted(scores, 'left') + rivals.searchsorted(scores, 'right')


def _auc_shifts(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """How far the AUC moves if a sample counts once more (DeLong), so no resample is sorted."""
    shifts = np.empty(len(scores))
    for side, sign in ((positive, 1), (~positive, -1)):
        wins = _twice_beaten(scores[side], scores[~side]) / (2 * np.count_nonzero(~side))
        shifts[side] = sign * (wins - wins.mean()) / len(wins)
    return shifts


class ClassCounts(NamedTuple):
    """For each class: its samples, the answers that named it, and those of them that are right."""

    true: np.ndarray
    predicted: np.ndarray
    right: np.ndarray

    @classmethod
    def of(
        cls, labels: np.ndarray, answers: np.ndarray, size: int, weights: Any = None
    ) -> ClassCounts:
        hits = (labels == answers) * (1.0 if weights is None else weights)
        pairs = ((labels, weights), (answers, weights), (labels, hits))
        return cls(*(np.bincount(classes, each, size) for classes, each in pairs))

    @property
    def precision(self) -> np.ndarray:
        """NaN for a class that was never the answer."""
        return _ratio(self.right, self.predicted)

    @property
    def recall(self) -> np.ndarray:
        """NaN for a class with no sample."""
        return _ratio(self.right, self.true)

    @property
    def f1(self) -> np.ndarray:
        return _ratio(2 * self.right, self.true + self.predicted)

    def averages(self) -> dict[str, float]:
        recall, f1 = self.recall[self.true > 0], self.f1[self.true + self.predicted > 0]
        return {'balanced_accuracy': float(recall.mean()), 'macro_f1': float(f1.mean())}


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)


def is_of_one_class(figure: str) -> bool:
    return bool(re.search('(^|/)(precision|recall)/', figure))


@register(METRICS)
class ClassificationMetric(SampleMetric):
    """Reports ``accuracy``, ``auc``, ``nll``, ``balanced_accuracy`` and ``macro_f1``.

    Each prediction has ``gt_label`` and ``pred_score``, the class probabilities. With more than two
    classes, ``auc`` is the mean of one-against-the-rest AUCs over the classes that occur. ``nll``
    is a mean, in nats.

    Args:
        prefix: As in ``BaseMetric``.
        intervals: Add ``<name>_low`` and ``<name>_high``, a 95% interval. Where the batch has the
            column ``group``, whole groups are resampled.
        per_class: Add ``precision/<class>`` and ``recall/<class>``.
    """

    TASK = 'classification'
    FINITE = ('pred_score',)

    def __init__(
        self, prefix: str | None = None, *, intervals: bool = True, per_class: bool = True
    ) -> None:
        super().__init__(prefix)
        self.intervals, self.per_class = intervals, per_class

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        groups = data_batch.get('group') if isinstance(data_batch, Mapping) else None
        groups = [None] * len(data_samples) if groups is None else to_list(_as_array(groups))
        for sample, group in zip(data_samples, groups, strict=True):
            if 'gt_label' not in sample or 'pred_score' not in sample:
                raise ConfigError(
                    'ClassificationMetric needs "gt_label" and "pred_score" for each sample, but '
                    f'got {sorted(sample)}. Use it with a Classifier on labelled data.'
                )
            result = {
                'gt_label': int(sample['gt_label']),
                'pred_score': np.asarray(_as_array(sample['pred_score']), float),
                'group': sample.get('group', group),
            }
            if 'sample_idx' in sample:
                result['sample_idx'] = int(sample['sample_idx'])
            self.results.append(result)

    def compute_metrics(self, results: list[dict[str, Any]]) -> dict[str, float]:
        labels = np.array([result['gt_label'] for result in results])
        scores = np.stack([result['pred_score'] for result in results])
        answers, size = scores.argmax(1), scores.shape[1]
        if labels.min() < 0 or labels.max() >= size:
            raise DataError(
                f'The labels run from {labels.min()} to {labels.max()}, but the model scores '
                f'{size} classes. Evaluate it on the classes that it was trained on.'
            )
        counts = ClassCounts.of(labels, answers, size)
        metrics = {'accuracy': float(np.mean(answers == labels))}
        if ranked := _ranked_classes(counts):
            metrics['auc'] = float(np.mean([roc_auc(scores[:, c], labels == c) for c in ranked]))
        else:
            warn(f'auc is left out: every sample has the label {labels[0]}.')
        metrics |= {'nll': float(_surprises(labels, scores).mean()), **counts.averages()}
        if self.intervals:
            metrics |= _intervals(labels, scores, _groups_of(results), metrics.get('auc'))
        if self.per_class:
            for kind, values in (('precision', counts.precision), ('recall', counts.recall)):
                named = zip(self._class_names(size), values.tolist())
                metrics |= {f'{kind}/{name}': v for name, v in named if not np.isnan(v)}
        return metrics

    def _class_names(self, size: int) -> list[str]:
        classes = list((self.dataset_meta or {}).get('classes') or ())[:size]
        names = [*map(str, classes), *map(str, range(len(classes), size))]
        uses = collections.Counter(names)
        return [name if uses[name] == 1 else f'{name} (#{at})' for at, name in enumerate(names)]


def _as_array(values: Any) -> np.ndarray:
    return np.asarray(values.cpu() if torch.is_tensor(values) else values)


def _ranked_classes(counts: ClassCounts) -> list[int]:
    present = np.flatnonzero(counts.true).tolist()
    return [] if len(present) < 2 else [1] if len(counts.true) == 2 else present


def _surprises(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return -np.log(scores[np.arange(len(labels)), labels].clip(min=np.finfo(float).tiny))


def _groups_of(results: list[dict[str, Any]]) -> list[int]:
    """A number for each sample's group. A sample with none is a group of its own."""
    numbers: dict[Any, int] = {}
    groups = (result.get('group') for result in results)
    return [
        row if group in (None, '') else numbers.setdefault(str(group), row)
        for row, group in enumerate(groups)
    ]


def _intervals(
    labels: np.ndarray, scores: np.ndarray, groups: list[int], auc: float | None
) -> dict[str, float]:
    answers, size, surprises = scores.argmax(1), scores.shape[1], _surprises(labels, scores)
    whole = ClassCounts.of(labels, answers, size)
    ranked = _ranked_classes(whole)
    shifts = sum(_auc_shifts(scores[:, c], labels == c) / len(ranked) for c in ranked)

    def figures(weights: np.ndarray) -> dict[str, float]:
        counts, total = ClassCounts.of(labels, answers, size, weights), weights.sum()
        found = {'accuracy': counts.right.sum() / total}
        if auc is not None:
            found['auc'] = auc + (weights - 1) @ shifts
        return found | {'nll': weights @ surprises / total, **counts.averages()}

    # A mean over classes is only as sure as its rarest classes allow.
    sizes = whole.true[whole.true > 0]
    trials = dict.fromkeys(('auc', *whole.averages()), len(sizes) ** 2 / (1 / sizes).sum())
    return bootstrap_intervals(figures, groups, ['nll'], trials)
