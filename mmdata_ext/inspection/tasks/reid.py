"""Checking, browsing and reporting re-identification."""

from __future__ import annotations

import collections
import itertools
import os
from typing import Any

import numpy as np

from ...core.contexts import contexts_of, share_context
from ...core.triplets import TripletShape
from ...datasets.source import Source
from ...engine.config import leaf_datasets
from ...evaluation import ReIDMetric
from ...evaluation.open_set import NamingTrade, naming_trade
from ...evaluation.reid import pool_tracklets
from ...matching.scores import best_of
from ...registry import TASKS, register
from ...stream.config import global_batch_size
from ...visualization import Page, Row
from ...visualization.charts import line_chart
from ..checks.images import ImageSurvey, image_source
from ..findings import recording
from ..samples import ResultSamples
from ..task import Evaluation, SplitToCheck
from .classification import ClassificationTask

QUERIES, MATCHES, CMC_RANKS = 8, 10, 20
FALSE_ACCEPTS = (0.001, 0.01, 0.05, 0.1, 0.25)
_CAMERA_RULE = " Images of the query's identity from its own camera or encounter are left out."


@register(TASKS, 'reid')
class ReIDTask(ClassificationTask):
    """Images labelled by identity, with queries and a gallery."""

    def check(self, split: SplitToCheck) -> IdentitySurvey | None:
        # Too few identities for the sampler must not hide the other faults.
        dataset = split.loader.get('dataset')
        configs = [dataset, *leaf_datasets(dataset)] if isinstance(dataset, dict) else []
        samplers = list(filter(None, [config.pop('triplet_sampler', None) for config in configs]))
        if not (source := image_source(split)):
            return None
        survey = IdentitySurvey(split, source)
        split.count(**survey.counts())
        survey.check_overlap()
        if split.name != 'train':
            survey.check_queries()
        if samplers or (global_batch_size(split.loader, 1) or 1) > 1:
            survey.try_mixed_sizes()
        if samplers:
            shape = TripletShape.parse(samplers[0])
            survey.check_identity_sizes(shape.ins_per_id)
            with recording(split.report, split.name):
                shape.check(len(np.unique(survey.ids)))
        return survey

    def report(self, page: Page, evaluation: Evaluation) -> None:
        for metric in evaluation.metrics_of(ReIDMetric):
            results = pool_tracklets(metric.last_results)
            _add_retrieval(page, metric, ResultSamples(evaluation.dataset, results))


class IdentitySurvey(ImageSurvey):
    def __init__(self, split: SplitToCheck, source: Source) -> None:
        super().__init__(split, source)
        self.use_cameras = all(metric.get('use_cameras', True) for metric in split.metrics)
        self.cameras = self.column('camera', -1)
        self.is_query = self.column('is_query', True)
        self.is_gallery = self.column('is_gallery', True)
        self._searches_train = self._has_train_as_gallery()
        if self._searches_train:
            self.is_own = self.is_query

    def _has_train_as_gallery(self) -> bool:
        """As a val split does that has only one image of each identity."""
        train = self.split.earlier.get('train')
        if self.split.name != 'val' or not isinstance(train, ImageSurvey) or self.is_query.all():
            return False
        gallery = itertools.compress(self.images, ~self.is_query)
        return {image.name for image in gallery} <= {image.name for image in train.images}

    def counts(self) -> dict[str, Any]:
        balance = self.balance()
        cameras = collections.Counter(map(str, np.sort(self.cameras[self.cameras >= 0])))
        facts: dict[str, Any] = {'images': len(self.ids), 'identities': len(balance)}
        if self.split.name != 'train':
            facts |= {'queries': int(self.is_query.sum()), 'gallery': int(self.is_gallery.sum())}
        return facts | {
            'cameras': len(cameras),
            'images_by_identity': balance,
            'images_by_camera': dict(cameras),
        }

    def _is_ignored_copy(self, rows: list[int]) -> bool:
        """VeRi-776 keeps each query in its gallery too, where the camera rule leaves it out."""
        cameras = self.cameras[rows]
        is_pair = self.use_cameras and sorted(self.is_gallery[rows]) == [False, True]
        return is_pair and cameras[0] == cameras[1] >= 0

    def check_identity_sizes(self, wanted: int) -> None:
        _, first, group = np.unique(self.ids, return_index=True, return_inverse=True)
        sizes = list(zip(np.array(self.labels)[first], np.bincount(group, self.readable)))
        small = (f'{name}: {size:.0f} of K={wanted}' for name, size in sizes if size < wanted)
        self.split.add('warning', 'small_identity', small)
        # Skipping replaces a broken image with another of its identity.
        empty = (f'No image of the identity {name} can be read.' for name, n in sizes if not n)
        self.split.add('error', 'unusable', empty)

    def check_queries(self) -> None:
        ids, cameras = self.ids.tolist(), np.where(self.use_cameras, self.cameras, -1)
        contexts = contexts_of(cameras, self.column('encounter', ''))
        gallery = collections.defaultdict(list)
        for row in np.flatnonzero(self.is_gallery & self.readable).tolist():
            gallery[ids[row]].append(row)
        known = {identity: np.unique(contexts[rows], axis=0) for identity, rows in gallery.items()}
        queries = np.flatnonzero(self.is_query & self.readable).tolist()
        items = []
        for row in queries:
            image = self.images[row]
            if len(gallery[ids[row]]) == int(self.is_gallery[row]):
                items.append(f'{image.name}: the gallery has no other image of {image.label}')
            elif share_context(contexts[row], known[ids[row]]).all():
                same = 'camera' + ' or encounter' * bool(contexts[row, 1] >= 0)
                items.append(f'{image.name}: it finds {image.label} only from the same {same}')
        severity = 'error' if len(items) == len(queries) else 'warning'
        self.split.add(severity, 'unmatched_query', items)
        if not queries:
            self.split.add('error', 'unusable', ["There are no queries. Use split='test'."])

    def compare_with(self, train: IdentitySurvey) -> None:
        if self._searches_train:
            return
        if self._numbers_from_zero() and train._numbers_from_zero():
            note = 'Both this and train number their identities from 0, so they are not compared.'
            self.split.add('note', 'message', [note])
        else:
            self.split.add('warning', 'shared_identity', sorted({*self.labels} & {*train.labels}))

    def _numbers_from_zero(self) -> bool:
        """A folder named after the number says that it is a name; MSMT17 pads its own to four."""
        labels = set(self.labels)
        folders = {os.path.basename(os.path.dirname(image.name)) for image in self.images}
        return labels == set(map(str, range(len(labels)))) and not labels <= folders


def _add_naming(page: Page, trade: NamingTrade, rule: str) -> None:
    if not len(trade.strangers):
        return
    page.section(
        'Naming against false accepts',
        'A query gets the name of its nearest image if their score is above a threshold. Each is '
        'asked again with its identity taken out of the gallery: to name it then is a false '
        'accept. These thresholds are read off the test data, and a larger gallery needs higher '
        f'ones.{rule}',
    )
    named = {percent: trade.at(percent / 100)[1] for percent in range(51)}
    page.add(line_chart(named, 'Strangers accepted', 'Known queries named rightly', '%'))
    # A rate that allows not even one of the strangers cannot be measured on them.
    rates = [rate for rate in FALSE_ACCEPTS if rate * len(trade.strangers) >= 1]
    points = [(f'{100 * rate:g}%', *trade.at(rate)) for rate in rates]
    if rows := [(rate, f'{share:.1%}', f'{threshold:.3f}') for rate, threshold, share in points]:
        page.table(['Strangers accepted, at most', 'Named rightly', 'Threshold'], rows)


def _add_retrieval(page: Page, metric: ReIDMetric, samples: ResultSamples) -> None:
    scores, ids, contexts, queries, gallery, lines = metric.rank(samples.results)
    valid = np.flatnonzero(scores.valid)
    text = (
        f'The share of the {len(valid):,} queries that have a right match by each rank, '
        f'in a gallery of {len(gallery):,}.'
    )
    if len(valid) < len(queries):
        text += f' Queries with no match to find are left out: {len(queries) - len(valid):,}.'
    page.section('CMC curve', text)
    ranks = range(1, min(CMC_RANKS, len(gallery)) + 1)
    matched = {rank: float(np.mean(scores.first_match[valid] <= rank)) for rank in ranks}
    page.add(line_chart(matched, 'Rank', 'Queries matched'))
    rule = _CAMERA_RULE * bool(contexts.max() >= 0)
    trade = naming_trade(lines(np.arange(len(queries))), ids, contexts, queries, gallery)
    _add_naming(page, trade, rule)
    if not samples.has_pictures:
        return

    def draw(number: int) -> Row:
        query = queries[number]
        right = ids[gallery] == ids[query]
        left_out = right & share_context(contexts[query], contexts[gallery])
        # Wrong items come first, so that they win a tie, as in the metric.
        shown = np.flatnonzero(~left_out & (gallery != query))
        shown = shown[np.argsort(right[shown], kind='stable')]
        [line] = lines(np.array([number]))
        top = best_of(line[shown], MATCHES)
        tiles = [samples.tile(query, 'Query')]
        for rank, at in enumerate(shown[top], 1):
            tiles.append(samples.tile(gallery[at], f'Rank {rank}', bool(right[at])))
        precision, first = scores.average_precision[number], scores.first_match[number]
        found = f'average precision {precision:.2f}, first right match at rank {first}'
        return Row(f'{os.path.basename(tiles[0].tooltip)}: {found}', tiles)

    rising = valid[np.argsort(scores.average_precision[valid], kind='stable')]
    worst = min(QUERIES, (len(rising) + 1) // 2)
    rule += ' This is before re-ranking.' * bool(metric.reranking)
    for name, chosen in (('Worst', rising[:worst]), ('Best', rising[worst:][::-1][:QUERIES])):
        if len(chosen):
            page.section(f'{name} queries', f'By average precision, with their matches.{rule}')
            page.rows([draw(number) for number in chosen])
