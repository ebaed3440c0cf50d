"""Costs that must not grow with the data or the step."""

from __future__ import annotations

import functools
import importlib.util
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmdata_ext.datasets import MNIST, ReIDDataset
from mmdata_ext.evaluation import ReIDMetric
from mmdata_ext.evaluation.ranking import rank_queries
from mmdata_ext.stream import Stream, StreamLoader
from mmdata_ext.transforms import BatchTransform

from . import data, peers
from .loaders import PACK, TRIPLETS
from .measure import Row, cost, megabytes, seconds

_PEER_QUERIES = 100


def metric(scratch: Path) -> Iterator[Row]:
    query, gallery, query_ids, gallery_ids, *cameras = arguments = data.embeddings(
        3368, 15_913, 750
    )
    rank = functools.partial(rank_queries, *arguments, device='cpu')
    yield Row('ReID metric, extra memory', 'MB', {'ours': cost(rank)[1]})
    out = np.empty((len(query), len(gallery)), np.float32)
    jobs = {'ours': rank, 'limit': lambda: np.matmul(query, gallery.T, out=out)}
    times = seconds(jobs, repeats=3)
    if importlib.util.find_spec('torchreid'):
        # It takes minutes, in a loop over the queries, so it is timed on a few of them.
        few = slice(_PEER_QUERIES)
        labels = query_ids[few], gallery_ids, cameras[0][few], cameras[1]
        peer = peers.torchreid_rank(query[few], gallery, *labels)
        times['torchreid, scaled'] = cost(peer)[0] * len(query) / _PEER_QUERIES
    yield Row('ReID metric', 'CPU-s', times, 'limit')


def msmt17(scratch: Path) -> Iterator[Row]:
    query, gallery, *labels = data.embeddings(11_659, 82_161, 3060)

    def evaluate() -> None:
        metric = ReIDMetric()
        for side, features in enumerate((query, gallery)):
            roles = dict(is_query=side == 0, is_gallery=side == 1)
            for embedding, identity, camera in zip(features, labels[side], labels[2 + side]):
                sample = dict(embedding=embedding.copy(), class_index=identity, camera=camera)
                metric.process(None, [sample | roles])
        metric.compute_metrics(metric.results)

    yield Row("Evaluation at MSMT17's size", 'MB', {'ours': cost(evaluate)[1]})


def identities(scratch: Path) -> Iterator[Row]:
    def epochs(stream: Stream) -> Any:
        """Each call is a whole epoch, so that planning it is counted."""
        steps = itertools.count()
        return lambda: all(stream[step] for step in itertools.islice(steps, len(stream)))

    lists = [dict(data.listing(scratch, n, 4), triplet_sampler=TRIPLETS) for n in (100_000, 751)]
    streams = dict(zip(('ours', 'at 751'), (Stream(ReIDDataset(**files)) for files in lists)))
    times = seconds({name: epochs(stream) for name, stream in streams.items()}, repeats=3)
    times = {name: times[name] / len(stream) for name, stream in streams.items()}
    for name, files in zip(('mmdet', 'mmdet at 751'), lists):
        dataset = peers.build_in('mmdet', type='ReIDDataset', lazy_init=True, **files)
        # mmdet builds this index in time quadratic in the identities; only its draws are timed.
        dataset._parse_ann_info = lambda rows: None
        dataset.full_init()
        dataset.index_dic = dict(enumerate(np.arange(len(dataset)).reshape(-1, 4)))
        dataset.pids = np.arange(len(dataset.index_dic))
        times |= seconds({name: functools.partial(dataset.__getitem__, 0)}, repeats=3)
    times = {name: 1000 * value for name, value in times.items()}
    yield Row('A triplet batch at 100,000 identities', 'CPU-ms', times, 'at 751')


def resume(scratch: Path) -> Iterator[Row]:
    dataset = MNIST(**data.idx(scratch, 'mnist'), pipeline=[PACK])

    def first_batch(step: int) -> Any:
        return next(StreamLoader(Stream(dataset, 128)).batches(step))

    times = seconds({'ours': lambda: first_batch(10**6), 'at step 10': lambda: first_batch(10)})
    times = {name: 1000 * value for name, value in times.items()}
    yield Row('First batch at step 1,000,000', 'CPU-ms', times, 'at step 10')


class _PrivateMemory(BatchTransform):
    calls = 0

    def apply(self, batch: dict, keys: np.ndarray) -> dict:
        self.calls += 1
        return {'mb': [] if self.calls % 50 else [megabytes('smaps_rollup', 'Private_Dirty')]}


def million(scratch: Path) -> Iterator[Row]:
    files = data.listing(scratch, 50_000, 20)
    time, memory = cost(lambda: ReIDDataset(**files))
    yield Row('Opening a list of 1,000,000', 'CPU-s', {'ours': time})
    yield Row('Opening a list of 1,000,000, memory', 'MB', {'ours': memory})
    loader = StreamLoader(Stream(ReIDDataset(**files, pipeline=[_PrivateMemory()]), 500), 1)
    sizes = [size for batch in loader for size in batch['mb']]
    values = {'ours': sizes[-1], 'at the start': sizes[0]}
    yield Row("A worker's private memory after that epoch", 'MB', values, 'at the start')


def mnist(scratch: Path) -> Iterator[Row]:
    files = data.idx(scratch, 'mnist')
    stock = dict(type='MNIST', data_root=files['data_root'], split='train')
    jobs = {
        'ours': lambda: MNIST(**files),
        'mmpretrain': lambda: peers.build_in('mmpretrain', **stock),
    }
    yield Row(
        'Opening MNIST',
        'opens/CPU-s',
        {name: 1 / time for name, time in seconds(jobs, repeats=3).items()},
        'mmpretrain',
    )
