"""Accuracy, ROC AUC and negative log-likelihood."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..errors import ConfigError, DataError, warn
from ..registry import METRICS, register
from .base import SampleMetric


def roc_auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative. A tie counts as half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    beaten = sum(np.searchsorted(negatives, positives, side).sum() for side in ('left', 'right'))
    return float(beaten / (2 * len(negatives) * len(positives)))


@register(METRICS)
class ClassificationMetric(SampleMetric):
    """Reports ``accuracy``, ``auc`` and ``nll`` from each sample's ``gt_label`` and ``pred_score``.

    ``pred_score`` holds class probabilities. With more than two classes, ``auc`` is the mean of
    one-against-the-rest AUCs over the classes that occur. ``nll`` is a mean, in nats.
    """

    TASK = 'classification'

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            if 'gt_label' not in sample or 'pred_score' not in sample:
                raise ConfigError(
                    'ClassificationMetric needs "gt_label" and "pred_score" for each sample, but '
                    f'got {sorted(sample)}. Use it with a Classifier on labelled data.'
                )
            scores = sample['pred_score']
            result = {
                'gt_label': int(sample['gt_label']),
                'pred_score': np.asarray(
                    scores.cpu() if torch.is_tensor(scores) else scores, float
                ),
            }
            if 'sample_idx' in sample:
                result['sample_idx'] = int(sample['sample_idx'])
            self.results.append(result)

    def compute_metrics(self, results: list[dict[str, Any]]) -> dict[str, float]:
        labels = np.array([result['gt_label'] for result in results])
        scores = np.stack([result['pred_score'] for result in results])
        if not np.isfinite(scores).all():
            raise DataError('The class scores are not finite: training diverged. Lower the rate.')
        if labels.min() < 0 or labels.max() >= scores.shape[1]:
            raise DataError(
                f'The labels run from {labels.min()} to {labels.max()}, but the model scores '
                f'{scores.shape[1]} classes. Evaluate it on the classes that it was trained on.'
            )
        metrics = {'accuracy': float(np.mean(scores.argmax(1) == labels))}
        present = np.unique(labels)
        if len(present) > 1:
            classes = [1] if scores.shape[1] == 2 else present
            metrics['auc'] = float(np.mean([roc_auc(scores[:, c], labels == c) for c in classes]))
        else:
            warn(f'auc is left out: every sample has the label {present[0]}.')
        likelihoods = scores[np.arange(len(labels)), labels].clip(min=np.finfo(float).tiny)
        return metrics | {'nll': float(-np.log(likelihoods).mean())}
