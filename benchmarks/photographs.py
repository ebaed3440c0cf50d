"""Samples a CPU-second on real photographs, beside the fastest loaders."""

from __future__ import annotations

import functools
import importlib.util
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg

from mmdata_ext.codecs.images import read_image
from mmdata_ext.registry import DATASETS

from . import fast_peers, workloads
from .loaders import RATE, ours
from .measure import Job, Row, cost
from .races import race
from .workloads import Workload

# Each with the module that it needs.
PEERS = {
    'albumentations': (fast_peers.albumentations, 'albumentations'),
    'torchvision': (fast_peers.torchvision, 'torchvision'),
    'tf.data': (fast_peers.tf_data, 'tensorflow'),
    'DALI': (fast_peers.dali, 'nvidia.dali'),
    'SPDL': (fast_peers.spdl, 'spdl'),
    'FFCV': (fast_peers.ffcv, 'ffcv'),
}
chosen_peers = list(PEERS)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _decoding_alone(work: Workload) -> Job:
    """Read, decode and resize the whole image, with no draws, labels or checks."""
    paths, random = work.paths, np.random.default_rng(0)
    least = work.size if work.sizing == 'shrink' else (0, 0)
    method = cv2.INTER_AREA if work.sizing == 'shrink' else cv2.INTER_LINEAR

    def job() -> np.ndarray:
        batch = np.empty((work.batch_size, *work.size, 3), np.uint8)
        for row, out in zip(random.permutation(len(paths)).tolist(), batch):
            with open(paths[row], 'rb', buffering=0) as file:
                image = simplejpeg.decode_jpeg(file.read(), 'RGB', False, False, *least)
            cv2.resize(image, work.size[::-1], out, interpolation=method)
        return batch

    return job


def _checked(make: Callable[[], Job], work: Workload) -> Job:
    job = make()
    batch = np.asarray(job())
    expected = sorted((work.batch_size, *work.size, 3))
    assert (batch.dtype, sorted(batch.shape)) == (np.uint8, expected), (batch.dtype, batch.shape)
    assert batch.std() > 10, 'the batch is blank'
    return job


def _rows(work: Workload, label: str, variant: str = '', **options: Any) -> Iterator[Row]:
    """One row, and a second for the ``variant`` of our dataset that has these ``options``."""

    def own(**options: Any) -> Job:
        return ours(work.batch_size, lambda batch: batch['inputs'], **work.dataset(**options))

    makers = {'ours': own, 'limit': functools.partial(_decoding_alone, work)}
    if variant:
        makers['variant'] = functools.partial(own, **options)
    for name in chosen_peers:
        peer, module = PEERS[name]
        if not _is_installed(module):
            print(f'{label}: skipped {name}, which is not installed', file=sys.stderr)
        elif name != 'FFCV' or 'cache' in options:  # it reads only its own format
            makers[name] = functools.partial(peer, work)
    times = race({name: functools.partial(_checked, make, work) for name, make in makers.items()})
    rates = {name: work.batch_size / time for name, time in times.items()}
    yield _row(label, {name: rates[name] for name in rates if name not in ('variant', 'FFCV')})
    if variant:
        peers = {name: rate for name, rate in rates.items() if name in PEERS}
        yield _row(f'{label}, {variant}', {'ours': rates['variant'], **peers})


def _row(label: str, rates: dict[str, float]) -> Row:
    fastest = max((name for name in rates if name in PEERS), key=rates.__getitem__, default=None)
    return Row(label, RATE, rates, fastest, table='photographs')


def crops(scratch: Path) -> Iterator[Row]:
    yield from _rows(workloads.small_crops(scratch), 'Small crops', 'cached', cache=True)


def jitter(scratch: Path) -> Iterator[Row]:
    yield from _rows(workloads.jittered_crops(scratch), 'Small crops with colour jitter')


def web(scratch: Path) -> Iterator[Row]:
    yield from _rows(workloads.web_photos(scratch), 'Web photographs', 'cached', cache=True)


def camera(scratch: Path) -> Iterator[Row]:
    work = workloads.camera_photos(scratch)
    yield from _rows(work, 'Camera photographs', 'by area', shrink='area')


def reduced(scratch: Path) -> Iterator[Row]:
    work = workloads.camera_photos(scratch)
    dataset = DATASETS.build(work.dataset())
    rows = np.arange(64) % len(dataset)
    memory = cost(lambda: dataset.read_batch(rows, rows.astype(np.uint64)))[1]
    yield Row('A batch of 64 camera photographs, memory', 'MB', {'ours': memory})
    worst = math.inf
    for path in map(str, workloads.real_photos('large-photos')):
        both = (read_image(path, at_least=size) for size in (None, work.size))
        small = (cv2.resize(image, work.size, interpolation=cv2.INTER_AREA) for image in both)
        worst = min(worst, cv2.PSNR(*small))
    yield Row('Reduced against full decoding, lowest PSNR', 'dB', {'ours': worst})
