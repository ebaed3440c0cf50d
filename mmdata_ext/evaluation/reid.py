"""Rank-k, mAP and mINP for re-identification."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..core.batch import SCORED_COLUMNS
from ..core.contexts import contexts_of
from ..errors import ConfigError, DataError, check_choice, check_count, warn
from ..matching.reranking import Neighbourhoods, Reranking
from ..matching.scores import Described, distance_lines, score_lines
from ..registry import METRICS, register
from .base import SampleMetric
from .encounters import encounter_ranks
from .intervals import bootstrap_intervals, means_of
from .ranking import Lines, QueryScores, rank_lines, rank_queries


class Ranking(NamedTuple):
    scores: QueryScores
    ids: np.ndarray
    contexts: np.ndarray
    queries: np.ndarray
    gallery: np.ndarray
    lines: Lines


@register(METRICS)
class ReIDMetric(SampleMetric):
    """The Market-1501 protocol: ``rank1``, ``rank5``, ``rank10``, ``mAP`` and ``mINP``, in 0..1.

    Each prediction has an ``embedding`` and an identity (``class_index``, or else ``gt_label``).
    Without ``is_query`` and ``is_gallery`` it is both, and is ranked against all the others.
    A query never matches its own ``encounter``. The images of a ``tracklet`` count as one, with
    their mean embedding. Where encounters have several queries, ``rank1_encounter`` and the like
    take each as one query, and rank identities. A ``pattern`` counts by its ``pattern_weight``.

    Args:
        ranks: The k of each rank-k.
        use_cameras: Leave out matches that have the query's ``camera``.
        distance: ``'cosine'``, or ``'euclidean'`` between the embeddings at their own length,
            which our models give as ``embedding_norm``.
        prefix: As in ``BaseMetric``.
        rerank: Add ``rank1_reranked`` and ``mAP_reranked``, after k-reciprocal re-ranking. True, or
            a dict of the arguments of ``Reranking``.
        intervals: Add ``<name>_low`` and ``<name>_high``, a 95% interval from resampling the
            queries' identities.
    """

    TASK = 'reid'
    FINITE = ('embedding',)
    _matched: tuple[Any, Any] = None, None

    def __init__(
        self,
        ranks: Sequence[int] = (1, 5, 10),
        use_cameras: bool = True,
        distance: str = 'cosine',
        prefix: str | None = None,
        *,
        rerank: bool | Mapping[str, Any] = False,
        intervals: bool = True,
    ) -> None:
        super().__init__(prefix)
        check_choice('distance', distance, ('cosine', 'euclidean'))
        ranks = ranks if isinstance(ranks, Sequence) else [ranks]
        self.ranks = [check_count('A rank', rank) for rank in ranks]
        self.use_cameras, self.distance = use_cameras, distance
        self.reranking, self.intervals = _reranking(rerank), intervals

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            if 'pred_feature' in sample:  # from mmdet
                own = {name: sample[name] for name in SCORED_COLUMNS if name in sample}
                label = int(sample['gt_label']['label'])
                sample = {**own, 'embedding': sample['pred_feature'], 'gt_label': label}
            if 'embedding' not in sample or not sample.keys() & {'class_index', 'gt_label'}:
                raise ConfigError(
                    'ReIDMetric needs "embedding" and "class_index" in each prediction, but got '
                    f'{sorted(sample)}. Use ReIDModel, and end the pipeline with PackBatch.'
                )
            if isinstance(sample['embedding'], torch.Tensor):
                sample = {**sample, 'embedding': sample['embedding'].detach().float().cpu().numpy()}
            if self.distance == 'euclidean' and 'embedding_norm' in sample:
                sample = {**sample, 'embedding': sample['embedding'] * sample['embedding_norm']}
            self.results.append(sample)

    def rank(self, results: list[dict[str, Any]]) -> Ranking:
        """Each query's scores, with the labels that they were computed from."""
        indices = [int(row['sample_idx']) for row in results if 'sample_idx' in row]
        if len(set(indices)) < len(indices):
            raise ConfigError(
                'ReIDMetric got one sample_idx twice. Under a stock DataLoader, concatenated sets '
                'each number their own samples and identities. Evaluate them with "mmdata test", '
                "or use one set with split='test'."
            )
        ids = np.array([int(row.get('class_index', row.get('gt_label', 0))) for row in results])
        cameras = np.array(
            [int(row.get('camera', -1)) if self.use_cameras else -1 for row in results]
        )
        contexts = contexts_of(cameras, (row.get('encounter') for row in results))
        in_gallery = np.array([bool(row.get('is_gallery', True)) for row in results])
        queries = np.flatnonzero([bool(row.get('is_query', True)) for row in results])
        gallery = np.flatnonzero(in_gallery)
        if not len(queries) or not len(gallery):
            raise DataError(
                f'The evaluation set has {len(queries)} queries and {len(gallery)} gallery images. '
                "Use split='test', which holds both."
            )
        asking, enrolled = _described(results, queries), _described(results, gallery)
        if asking.patterns is not None:
            matrix = self._match_patterns(results, asking, enrolled)
            scores = rank_lines(matrix.__getitem__, ids, contexts, queries, gallery)
            return Ranking(scores, ids, contexts, queries, gallery, matrix.__getitem__)

        def lines(places: np.ndarray) -> Iterable[np.ndarray]:
            return distance_lines(asking.features[places], enrolled.features, self.distance)

        scores = rank_queries(
            asking.features,
            enrolled.features,
            ids[queries],
            ids[gallery],
            contexts[queries],
            contexts[gallery],
            own_rows=np.where(in_gallery, np.cumsum(in_gallery) - 1, -1)[queries],
            distance=self.distance,
        )
        return Ranking(scores, ids, contexts, queries, gallery, lines)

    def _match_patterns(self, results: list, asking: Described, enrolled: Described) -> np.ndarray:
        """Q×G scores. They are kept, since the report asks again."""
        if self.reranking or self.distance != 'cosine':
            raise ConfigError("Patterns are scored with rerank=False and distance='cosine'.")
        if self._matched[0] is not results:
            self._matched = results, np.array(list(score_lines(asking, enrolled)), np.float32)
        return self._matched[1]

    def compute_metrics(self, results: list[dict[str, Any]]) -> dict[str, float]:
        results = pool_tracklets(results)
        scores, ids, contexts, queries, gallery, lines = self.rank(results)
        valid = scores.valid
        if not valid.any():
            reason = _why_no_match(ids[queries], ids[gallery], np.isin(queries, gallery))
            raise DataError(f'None of the {len(queries)} queries has a match to find: {reason}')
        if not valid.all():
            warn(f'Skipped {(~valid).sum()} of {len(valid)} queries that have no match to find.')
        values = {
            **{f'rank{k}': scores.first_match[valid] <= k for k in self.ranks},
            'mAP': scores.average_precision[valid],
            'mINP': scores.inverse_negative_penalty[valid],
        }
        if self.reranking:
            embeddings = np.array([row['embedding'] for row in results], np.float32)
            near = Neighbourhoods(embeddings, self.reranking, self.distance)
            labels = ids, contexts, queries, gallery
            scores = rank_lines(lambda places: near.scores(queries[places], gallery), *labels)
            values['rank1_reranked'] = scores.first_match[valid] == 1
            values['mAP_reranked'] = scores.average_precision[valid]
        metrics = {name: float(each.mean()) for name, each in values.items()}
        if self.intervals:
            metrics |= bootstrap_intervals(means_of(values), ids[queries][valid])
        named = np.c_[ids, contexts[:, 1]][queries[contexts[queries, 1] >= 0]]
        if len(np.unique(named, axis=0)) < len(named):
            ranks, owners = encounter_ranks(lines, ids, contexts, queries, gallery)
            values = {f'rank{k}_encounter': ranks <= k for k in self.ranks if len(ranks)}
            metrics |= {name: float(each.mean()) for name, each in values.items()}
            if self.intervals and values:
                metrics |= bootstrap_intervals(means_of(values), owners)
        return metrics


def _described(results: list[dict[str, Any]], rows: np.ndarray) -> Described:
    features = np.array([results[row]['embedding'] for row in rows], np.float32)
    if 'pattern' not in results[0]:
        return Described(features)
    patterns = np.stack([results[row]['pattern'] for row in rows])
    return Described(features, patterns, results[0]['pattern_weight'])


def pool_tracklets(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Replace the results of each tracklet by its first, with the mean of their embeddings."""
    if not any(row.get('tracklet') for row in results):
        return results
    pools: dict[Any, list[dict[str, Any]]] = {}
    for at, row in enumerate(results):
        key = tuple(str(row.get(name)) for name in ('tracklet', 'class_index', 'is_query'))
        pools.setdefault(key if row.get('tracklet') else at, []).append(row)
    means = (np.mean([row['embedding'] for row in own], 0) for own in pools.values())
    return [{**own[0], 'embedding': mean} for own, mean in zip(pools.values(), means)]


def _reranking(rerank: Any) -> Reranking | None:
    if rerank is None or isinstance(rerank, bool):
        return Reranking() if rerank else None
    if not isinstance(rerank, Mapping):
        raise ConfigError(f'rerank must be True, False or like dict(k1=20, k2=6), not {rerank!r}.')
    for name in rerank:
        check_choice('A setting of rerank', name, vars(Reranking()))
    return Reranking(**rerank)


def _why_no_match(query_ids: np.ndarray, gallery_ids: np.ndarray, in_gallery: np.ndarray) -> str:
    ordered = np.sort(gallery_ids)
    counts = ordered.searchsorted(query_ids, 'right') - ordered.searchsorted(query_ids)
    if (counts > in_gallery).any():
        return (
            "every match is from the query's own camera or encounter, and those are left out. "
            "To count a camera's, use dict(type='ReIDMetric', use_cameras=False) as the evaluator."
        )
    if in_gallery.all():
        return 'each identity has only one image. Evaluation needs two or more of an identity.'
    return 'their identities are not in the gallery. Check that both use the same labels.'
