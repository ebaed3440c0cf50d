"""Checking, browsing and reporting labelled images."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ...core.batch import Batch
from ...datasets.source import Source
from ...evaluation import ClassificationMetric
from ...evaluation.classification import ClassCounts
from ...registry import TASKS, register
from ...stream.config import global_batch_size
from ...visualization import Page
from ...visualization.charts import bar_chart, confusion_table
from ..checks.images import ImageSurvey, image_source
from ..samples import ResultSamples, draw_batch
from ..task import Evaluation, SplitToCheck

MISTAKES, CLASSES, LISTED_CLASSES = 32, 30, 200


@register(TASKS, 'classification')
class ClassificationTask:
    """Labelled images. It is the task of any dataset that names no other."""

    def check(self, split: SplitToCheck) -> ImageSurvey | None:
        if not (source := image_source(split)):
            return None
        survey = ImageSurvey(split, source)
        balance = survey.balance()
        split.count(images=len(survey.ids), classes=len(balance), images_by_class=balance)
        survey.check_overlap()
        if (global_batch_size(split.loader, 1) or 1) > 1:
            survey.try_mixed_sizes()
        return survey

    def browse(self, batch: Batch, source: Source | None, title: str, path: Path) -> list[Path]:
        draw_batch(batch, source, title, path)
        return [path]

    def report(self, page: Page, evaluation: Evaluation) -> None:
        for metric in evaluation.metrics_of(ClassificationMetric):
            _add_classification(page, ResultSamples(evaluation.dataset, metric.last_results))


def _add_classification(page: Page, samples: ResultSamples) -> None:
    results = samples.results
    labels = np.array([row['gt_label'] for row in results])
    scores = np.stack([row['pred_score'] for row in results])
    predicted, size = scores.argmax(1), scores.shape[1]
    wrong = np.flatnonzero(predicted != labels)
    names = samples.class_names(size)
    involved = np.bincount(np.concatenate([labels[wrong], predicted[wrong]]), minlength=size)
    shown = np.sort(np.argsort(-involved, kind='stable')[:CLASSES])
    counts = np.array([np.bincount(predicted[labels == c], minlength=size)[shown] for c in shown])
    text = f'{len(wrong):,} of {len(labels):,} samples are wrong.'
    if size > CLASSES:
        text += f' These are the {CLASSES} of {size:,} classes with the most mistakes.'
    page.section('Confusion matrix', text)
    page.add(confusion_table(counts, [names[label] for label in shown]))
    if len(wrong) and samples.has_pictures:
        page.section('Most confident mistakes', 'With the probability of the answer.')
        worst = wrong[np.argsort(-scores[wrong].max(1), kind='stable')[:MISTAKES]]
        answers = {row: f'{scores[row].max():.1%}: {names[predicted[row]]}' for row in worst}
        page.grid([samples.tile(row, answers[row], kind='True: ') for row in worst])
    _add_classes(page, ClassCounts.of(labels, predicted, size), names)


def _add_classes(page: Page, counts: ClassCounts, names: list[str]) -> None:
    shown = np.argsort(counts.f1, kind='stable')[: np.isfinite(counts.f1).sum()]
    text = (
        "Precision is the share of a class's answers that are right, and recall the share of its "
        'samples that are found. The lowest F1 is first.'
    )
    if len(shown) > LISTED_CLASSES:
        text += f' These are {LISTED_CLASSES:,} of {len(shown):,}; metrics.json has them all.'
    page.section('Each class', text)
    shown = shown[:LISTED_CLASSES]
    values = np.column_stack([counts.precision, counts.recall, counts.f1])[shown]
    named = [f'{names[label]} ({int(counts.true[label]):,})' for label in shown]
    page.add(bar_chart(['Class (samples)', 'Precision', 'Recall', 'F1'], named, values, longest=1))
