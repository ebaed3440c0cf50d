"""Turn segment records into samples."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..codecs.audio import fit_length, resample
from ..codecs.hdf5 import HDF5Array
from ..core.batch import Batch
from ..core.buffers import reused_empty
from .audio import segment_columns
from .base import BatchTransform

__all__ = ['MixSegments', 'SumSources', 'Track']


@dataclass(frozen=True)
class Track:
    """One source of one song: the sum of ``arrays``, times ``scale``. None is silence."""

    arrays: tuple[HDF5Array, ...]
    scale: float


def _read(array: HDF5Array, clip: int, start: int, stop: int) -> np.ndarray:
    rows = slice(None) if clip < 0 else slice(clip, clip + 1)
    return array[rows, start:stop]


def _pieces(segment: np.void, channels: int) -> tuple[list[np.ndarray], int]:
    """What to add up for one segment, unscaled, and the output sample where it starts."""
    speed, samples = float(segment['speed']), int(segment['samples'])
    begin, end, needed = int(segment['begin']), int(segment['end']), math.ceil(samples * speed)
    start = begin + int(segment['position'] * (max(end - begin - needed, 0) + 1))
    stop, lead = max(min(start + needed, end), 0), round(max(-start, 0) / speed)
    pieces = [
        _read(array, int(segment['clip']), max(start, 0), stop) for array in segment['track'].arrays
    ]
    pieces = [p.mean(0, np.float32, keepdims=True) if len(p) > channels else p for p in pieces]
    if speed == 1 or not pieces:
        return pieces, lead
    total = np.zeros((max(map(len, pieces)), max(stop - max(start, 0), 1)), np.float32)
    for piece in pieces:
        total[:, : piece.shape[1]] += piece
    return [fit_length(resample(total, speed, 1), samples - lead)], lead


def _add_up(terms: list[tuple[np.ndarray, float, int]], out: np.ndarray) -> None:
    """Fill one channel from (samples, weight, start) terms."""
    whole = [len(samples) == len(out) for samples, _, _ in terms[:2]]
    if whole == [True, True] and terms[0][0].dtype == terms[1][0].dtype == np.int16:
        # OpenCV converts, scales and adds in one pass, where numpy needs three.
        (a, a_weight, _), (b, b_weight, _), *terms = terms
        cv2.addWeighted(a[None], a_weight, b[None], b_weight, 0, out[None], cv2.CV_32F)
    elif whole[:1] == [True]:
        (samples, weight, _), *terms = terms
        np.multiply(samples, weight, out=out, dtype=np.float32)
    else:
        out.fill(0)
    for samples, weight, start in terms:
        out[start : start + len(samples)] += np.multiply(samples, weight, dtype=np.float32)


def _render(segments: np.ndarray, out: np.ndarray) -> None:
    """Sum the segments into ``out``, a channel at a time so that the work stays in cache."""
    channels: list[list] = [[] for _ in out]
    for segment in segments:
        pieces, lead = _pieces(segment, len(out))
        gains = segment['gain'] * np.float32(segment['track'].scale)
        for piece in pieces:
            weights = gains if len(piece) > 1 else gains.sum(1, keepdims=True)
            for terms, row in zip(channels, weights.tolist()):
                terms += [(samples, weight, lead) for samples, weight in zip(piece, row) if weight]
    for terms, channel in zip(channels, out):
        _add_up(terms, channel)


class MixSegments(BatchTransform):
    """Replace each source's records by the sum of its segments, and add ``mixture``.

    ``StemDataset`` puts this into its pipeline, after the leading segment transforms.
    """

    thread_safe = True

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        sources = segment_columns(batch)
        first = next(iter(sources.values()))[0, 0]
        shape = (len(keys), len(first['gain']), int(first['samples']))
        audio = {name: reused_empty(shape, np.float32) for name in sources}
        mixture = reused_empty(shape, np.float32)
        for row, total in enumerate(mixture):
            for name, segments in sources.items():
                _render(segments[row], audio[name][row])
            head, *rest = (column[row] for column in audio.values())
            np.add(head, rest[0] if rest else 0, out=total)
            for source in rest[1:]:
                total += source
        return {**batch, **audio, 'mixture': mixture}


class SumSources(BatchTransform):
    """Make ``mixture`` again, after transforms that may have changed the sources."""

    thread_safe = True

    def __init__(self, sources: Sequence[str]) -> None:
        self.sources = sources

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        if all(name in batch for name in (*self.sources, 'mixture')):
            columns = [batch[name] for name in self.sources]
            add = functools.partial(functools.reduce, operator.add)
            ragged = any(isinstance(column, list) for column in columns)
            batch['mixture'] = list(map(add, zip(*columns))) if ragged else add(columns)
        return batch
