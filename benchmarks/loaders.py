"""Samples a second, from the files to the float32 batch that the model receives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from mmdata_ext.io import read_idx
from mmdata_ext.models import ImagePreprocessor
from mmdata_ext.stream import Stream, StreamLoader

from . import data, peers
from .measure import Job, Row, rates, reading
from .peers import MEAN, STD

RATE = 'samples/CPU-s'
PACK = dict(type='PackBatch')
FLIP = dict(type='RandomFlipImages')
TRIPLETS = dict(num_ids=8, ins_per_id=4)
REID = [dict(type='LoadImages'), dict(type='ResizeImages', height=256, width=128), FLIP, PACK]

_rng = np.random.default_rng(0)


def ours(
    batch_size: int, finish: Callable = lambda batch: batch, workers: int = 0, **dataset: Any
) -> Job:
    stream = Stream({**dataset, 'type': f'mmdata_ext.{dataset["type"]}'}, batch_size)
    return reading(StreamLoader(stream, workers).batches(), finish)


def _gather(pixels: np.ndarray, count: int) -> np.ndarray:
    return pixels.take(_rng.integers(len(pixels), size=count), axis=0)


def _normalise(pixels: np.ndarray) -> torch.Tensor:
    """One conversion and one multiply-add, with the same numbers for every channel."""
    values = torch.from_numpy(pixels).float()
    return torch.add(torch.tensor(-2.0), values, alpha=0.017, out=values)


def _read_fashion(root: str) -> list[np.ndarray]:
    return [read_idx(Path(root, f'train-{kind}-ubyte')) for kind in ('images-idx3', 'labels-idx1')]


def fashion(scratch: Path) -> Iterator[Row]:
    from mmpretrain.structures import DataSample

    files = data.idx(scratch, 'fashion-mnist')
    root, dataset = files['data_root'], dict(type='FashionMNIST', **files)
    images, labels = _read_fashion(root)
    stock = peers.mmpretrain_preprocessor()
    jobs = {
        'ours': ours(128, ImagePreprocessor(73, 90), **dataset, pipeline=[PACK]),
        'ours, uint8': ours(128, **dataset, pipeline=[PACK]),
        'mmpretrain': peers.mmpretrain_fashion(root),
        'Grain': peers.grain_fashion(images, labels),
        'torchvision': peers.torchvision_fashion(root),
        'limit': lambda: _normalise(_gather(images, 128)),
    }
    yield Row('Fashion-MNIST', RATE, rates(jobs, 128), 'mmpretrain')
    jobs = {
        'ours': ours(128, stock, **dataset, pipeline=[dict(type='PackDataSamples')]),
        'mmpretrain': jobs['mmpretrain'],
        'limit': lambda: [DataSample().set_gt_label(label) for label in labels[:128].tolist()],
    }
    yield Row('Fashion-MNIST, stock mmpretrain model', RATE, rates(jobs, 128), 'mmpretrain')


def pcam(scratch: Path) -> Iterator[Row]:
    pixels = data.mapped(data.pcam(scratch), 'x')
    pipeline = [FLIP, dict(FLIP, direction='vertical'), PACK]
    dataset = dict(type='PCAM', data_root=scratch, skip_integrity_check=True, download=False)
    jobs = {
        'ours': ours(128, ImagePreprocessor(MEAN, STD), **dataset, pipeline=pipeline),
        'torchvision': peers.torchvision_pcam(scratch, to_float=True),
        'limit': lambda: _normalise(_gather(pixels, 128)),
    }
    yield Row('PCam', RATE, rates(jobs, 128), 'torchvision')
    jobs = {
        'ours': ours(128, **dataset, pipeline=pipeline),
        'torchvision': peers.torchvision_pcam(scratch, to_float=False),
        'limit': lambda: _gather(pixels, 128),
    }
    yield Row('PCam, uint8', RATE, rates(jobs, 128), 'torchvision')


def reid(scratch: Path) -> Iterator[Row]:
    files = dict(data.crops(scratch), triplet_sampler=TRIPLETS)
    paths = sorted(Path(files['data_root']).glob('*.jpg'))
    mmdet = peers.mmdet_reid(**files)

    def decode(rows: Any) -> np.ndarray:
        pixels = np.empty((len(rows), 256, 128, 3), np.uint8)
        for row, out in zip(rows, pixels):
            encoded = np.frombuffer(paths[row].read_bytes(), np.uint8)
            cv2.resize(cv2.imdecode(encoded, cv2.IMREAD_COLOR), (128, 256), dst=out)
        return pixels

    decoded = decode(range(len(paths)))
    for label, cache, read in (
        ('ReID', False, lambda: decode(_rng.integers(len(paths), size=32))),
        ('ReID, cached', True, lambda: _gather(decoded, 32)),
    ):
        dataset = dict(type='ReIDDataset', **files, pipeline=REID, cache=cache)
        jobs = {
            'ours': ours(32, ImagePreprocessor(MEAN, STD), **dataset),
            'ours, uint8': ours(32, **dataset),
            'mmdet': mmdet,
            'limit': lambda read=read: _normalise(read()),
        }
        yield Row(label, RATE, rates(jobs, 32), 'mmdet')


def workers(scratch: Path) -> Iterator[Row]:
    files = dict(data.crops(scratch), triplet_sampler=TRIPLETS)
    jobs = {
        'ours': ours(
            32, ImagePreprocessor(MEAN, STD), 2, type='ReIDDataset', **files, pipeline=REID
        ),
        'mmdet': peers.mmdet_reid(workers=2, **files),
    }
    yield Row('ReID, two workers', 'samples/s', rates(jobs, 32, wall=True), 'mmdet')


def audio(scratch: Path) -> Iterator[Row]:
    songs, samples = data.songs(scratch), 3 * data.SAMPLE_RATE
    stems = [[data.mapped(song, name) for song in songs] for name in data.SOURCES]

    def limit() -> np.ndarray:
        def segment(tracks: list[np.ndarray]) -> np.ndarray:
            start = _rng.integers(data.SONG_SAMPLES - samples)
            return tracks[_rng.integers(len(tracks))][:, start : start + samples]

        batch = np.empty((3, 16, 2, samples), np.float32)
        for first, second, mixture in batch.swapaxes(0, 1):
            for tracks, out in zip(stems, (first, second)):
                cv2.addWeighted(segment(tracks), 3e-5, segment(tracks), 3e-5, 0, out, cv2.CV_32F)
            np.add(first, second, out=mixture)
        return batch

    steps = ('RandomGain', 'RandomChannelSwap', 'RandomSignFlip', 'PackAudio')
    dataset = dict(data_root=songs[0].parent, sources=data.SOURCES, mix_audio=2)
    jobs = {
        'ours': ours(16, type='StemDataset', **dataset, pipeline=[dict(type=s) for s in steps]),
        'bytesep': peers.bytesep_audio(songs, samples, 16),
        'limit': limit,
    }
    yield Row('Audio', RATE, rates(jobs, 16), 'bytesep')
