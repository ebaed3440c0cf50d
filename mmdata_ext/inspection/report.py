"""Describe a finished evaluation in one HTML page."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.config import leaf_datasets
from ..evaluation import ClassificationMetric, ReIDMetric, SDRMetric
from ..io.files import StrPath
from ..stream.source import Source
from ..visualization import Page, Row, Tile, bar_chart, confusion_table, line_chart
from ..visualization.sheets import thumbnail
from .samples import describe, label_name, picture

QUERIES, MATCHES, CMC_RANKS, MISTAKES, CLASSES = 8, 10, 20, 32, 30


def write_report(runner: Any, metrics: Mapping[str, Any], path: StrPath) -> None:
    """Call this on rank 0, with what ``runner.test()`` returned."""
    page = Page(f'Test report: {Path(runner.cfg.filename or "model").stem}')
    dataset = runner.test_dataloader.dataset
    leaves = leaf_datasets((runner.cfg.get('test_dataloader') or {}).get('dataset'))
    places = (leaf.get('ann_file') or leaf.get('data_root') or leaf['type'] for leaf in leaves)
    page.text(f'Data: {", ".join(dict.fromkeys(map(str, places))) or type(dataset).__name__}')
    page.text(f'Weights: {runner.cfg.get("load_from") or runner.work_dir}')
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    page.figures({name: f'{value:.4f}' for name, value in numbers.items()})
    for metric in runner.test_evaluator.metrics:
        if isinstance(metric, ReIDMetric):
            _add_retrieval(page, metric, _Samples(dataset, metric.last_results))
        elif isinstance(metric, ClassificationMetric):
            _add_classification(page, metric.last_results, _Samples(dataset, metric.last_results))
        elif isinstance(metric, SDRMetric):
            _add_separation(page, metric.per_song)
    page.save(path)


class _Samples:
    """Finds the sample behind each result."""

    def __init__(self, dataset: Any, results: list[dict]) -> None:
        self.dataset, self.results = dataset, results
        # A dataset with a loader of its own may have no random access.
        self.source = None if hasattr(dataset, 'make_loader') else Source(dataset)
        self.has_pictures = self.source is not None and 'sample_idx' in results[0]
        self.has_pictures &= all(hasattr(leaf, 'get_data_info') for leaf in self.leaves)

    @property
    def leaves(self) -> list[Any]:
        return self.source.leaves if self.source else [self.dataset]

    def _locate(self, row: int) -> tuple[Any, int]:
        assert self.source is not None
        return self.source.locate(int(self.results[row]['sample_idx']))

    def describe(self, row: int) -> dict[str, Any]:
        return describe(*self._locate(row))

    def tile(self, row: int, lead: str, right: bool | None = None, kind: str = '') -> Tile:
        facts = self.describe(row)
        camera = f'\ncamera {facts["camera"]}' if facts['camera'] >= 0 else ''
        kind = kind or ('ID ' if facts['label'].isdigit() else '')
        image = thumbnail(picture(*self._locate(row)))
        return Tile(image, f'{lead}\n{kind}{facts["label"]}{camera}', right, facts['path'])


def _add_retrieval(page: Page, metric: ReIDMetric, samples: _Samples) -> None:
    results = metric.last_results
    features = np.array([row['embedding'] for row in results], np.float32)
    scores, ids, cameras, queries, gallery = metric.rank(results)
    valid = np.flatnonzero(scores.valid)
    text = (
        f'The share of the {len(valid):,} queries that have a right match by each rank, '
        f'in a gallery of {len(gallery):,}.'
    )
    if len(valid) < len(queries):
        text += f' Queries with no match to find are left out: {len(queries) - len(valid):,}.'
    page.section('CMC curve', text)
    ranks = range(1, min(CMC_RANKS, len(gallery)) + 1)
    page.add(
        line_chart(
            [float(np.mean(scores.first_match[valid] <= k)) for k in ranks],
            'Rank',
            'Queries matched',
        )
    )
    if not samples.has_pictures:
        return
    if metric.distance == 'cosine':
        features /= np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-30)

    def draw(number: int) -> Row:
        query = queries[number]
        right = ids[gallery] == ids[query]
        left_out = right & (cameras[gallery] == cameras[query]) & (cameras[query] >= 0)
        distances = np.linalg.norm(features[gallery] - features[query], axis=1)
        order = np.lexsort((right, distances))  # as in the metric, a tie goes to the wrong item
        top = order[~(left_out | (gallery == query))[order]][:MATCHES]
        tiles = [samples.tile(query, 'Query')]
        tiles += [
            samples.tile(gallery[at], f'Rank {k}', bool(right[at])) for k, at in enumerate(top, 1)
        ]
        heading = (
            f'{samples.describe(query)["name"]}: '
            f'average precision {scores.average_precision[number]:.2f}, '
            f'first right match at rank {scores.first_match[number]}'
        )
        return Row(heading, tiles)

    rising = valid[np.argsort(scores.average_precision[valid], kind='stable')]
    worst = min(QUERIES, (len(rising) + 1) // 2)
    rule = " Images of the query's identity from its own camera are left out." * bool(
        cameras.max() >= 0
    )
    for name, chosen in (('Worst', rising[:worst]), ('Best', rising[worst:][::-1][:QUERIES])):
        if len(chosen):
            page.section(
                f'{name} queries', f'By average precision, each with its top matches.{rule}'
            )
            page.rows([draw(number) for number in chosen])


def _add_classification(page: Page, results: list[dict], samples: _Samples) -> None:
    labels = np.array([row['gt_label'] for row in results])
    scores = np.stack([row['pred_score'] for row in results])
    predicted, size = scores.argmax(1), scores.shape[1]
    wrong = np.flatnonzero(predicted != labels)
    names = [label_name(samples.leaves[0], label) for label in range(size)]
    involved = np.bincount(np.concatenate([labels[wrong], predicted[wrong]]), minlength=size)
    shown = np.sort(np.argsort(-involved, kind='stable')[:CLASSES])
    counts = np.array([np.bincount(predicted[labels == c], minlength=size)[shown] for c in shown])
    text = f'{len(wrong):,} of {len(labels):,} samples are wrong.'
    if size > CLASSES:
        text += f' These are the {CLASSES} of {size:,} classes with the most mistakes.'
    page.section('Confusion matrix', text)
    page.add(confusion_table(counts, [names[label] for label in shown]))
    if len(wrong) and samples.has_pictures:
        page.section(
            'Most confident mistakes', 'With the probability that the model gave its answer.'
        )
        worst = wrong[np.argsort(-scores[wrong].max(1), kind='stable')[:MISTAKES]]
        page.grid(
            [
                samples.tile(
                    row, f'{scores[row].max():.1%}: {names[predicted[row]]}', kind='True: '
                )
                for row in worst
            ]
        )


def _add_separation(page: Page, per_song: Mapping[str, Mapping[str, float]]) -> None:
    sources = [key[4:] for key in next(iter(per_song.values())) if key.startswith('sdr/')]
    songs = sorted(per_song, key=lambda song: sum(per_song[song][f'sdr/{s}'] for s in sources))
    for key, heading, text in (
        ('sdr', 'SDR for each song', 'In decibels, over the whole song. The worst song is first.'),
        (
            'museval_sdr',
            'museval SDR for each song',
            'The median over seconds in which every source sounds.',
        ),
    ):
        values = [[per_song[song].get(f'{key}/{s}', np.nan) for s in sources] for song in songs]
        page.section(heading, text)
        page.add(bar_chart(['Song', *sources], songs, np.array(values)))
