"""Signal-to-distortion ratio, from energies summed over chunks of each song."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ConfigError, DataError, check_choice, inform, warn
from ..registry import METRICS, register
from .base import SampleMetric

__all__ = ['SDRMetric']

_EPSILON = 1e-7
_SILENT = 1e-6  # of the loudest source's energy: an empty track's dither or coding noise


def _by_second(values: np.ndarray, rate: int) -> np.ndarray:
    """Sums of (channels, samples) over each second. The last may be a part of one."""
    return np.add.reduceat(values.sum(0), np.arange(0, values.shape[1], rate), dtype=np.float64)


@register(METRICS)
class SDRMetric(SampleMetric):
    """SDR in decibels, for the chunks of a ``StemDataset`` in ``test_mode``.

    ``sdr/<source>`` is the Music Demixing challenge's: over each whole song, then the mean over
    songs. ``sdr`` is its mean over sources. ``museval_sdr/<source>`` is museval's: the median over
    whole seconds in which no reference or estimate is silent, then the median over songs.
    A source that is silent throughout a song has no SDR there, and does not silence the others.

    A prediction holds its chunk's columns and ``estimates``, an array for each source.

    Attributes:
        per_song: On rank 0, ``{song: {'sdr/<source>': ..., 'museval_sdr/<source>': ...}}`` of the
            latest evaluation. What a song has no score for is missing.
    """

    TASK = 'separation'
    FINITE = ('energies',)

    def __init__(self, prefix: str | None = None) -> None:
        super().__init__(prefix)
        self.per_song: dict[str, dict[str, float]] = {}

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for chunk in data_samples:
            if 'core' not in chunk:
                raise ConfigError(
                    'SDRMetric scores whole songs. Set test_mode=True on the dataset.'
                )
            rate, context, core = (int(chunk[key]) for key in ('sample_rate', 'context', 'core'))
            whole = np.arange(0, core, rate) + rate <= core
            energies, scored = {}, {}
            for name, estimate in chunk['estimates'].items():
                check_choice('A source of the model', name, chunk)
                truth, estimate = (
                    np.asarray(audio)[:, context : context + core]
                    for audio in (chunk[name], estimate)
                )
                energies[name] = np.stack(
                    [_by_second(np.square(audio), rate) for audio in (truth, truth - estimate)]
                )
                scored[name] = whole.copy()
                for audio in (truth, estimate):
                    scored[name] &= _by_second(audio.sum(0, keepdims=True) != 0, rate) > 0
            place = {key: chunk[key] for key in ('sample_idx', 'song', 'start')}
            self.results.append({**place, 'energies': energies, 'scored': scored})

    def compute_metrics(self, results: list[dict[str, Any]]) -> dict[str, float]:
        songs = collections.defaultdict(list)
        seen: collections.Counter[tuple[str, int]] = collections.Counter()
        for chunk in results:
            # Concatenated datasets may each have a song of one name.
            name, place = str(chunk['song']), (str(chunk['song']), int(chunk['start']))
            seen[place] += 1
            songs[name if seen[place] == 1 else f'{name} ({seen[place]})'].append(chunk)
        self.per_song = {name: _score_song(chunks) for name, chunks in songs.items()}
        sources, scores = list(results[0]['energies']), self.per_song.values()
        keys = [f'sdr/{source}' for source in sources]
        values = {key: [song[key] for song in scores if key in song] for key in keys}
        whole = {key: np.mean(own) for key, own in values.items() if own}
        if not whole:
            raise DataError('Every source of every song is silent. Check the evaluation dataset.')
        if silent := {key[4:]: n for key in keys if (n := len(scores) - len(values[key]))}:
            counts = ', '.join(f'{source} in {count}' for source, count in silent.items())
            inform(f'Silent, and so left out of the SDR: {counts} of {len(scores)} songs.')
        metrics = {'sdr': np.mean(list(whole.values())), **whole}
        for key in (f'museval_{key}' for key in whole):
            if medians := [song[key] for song in scores if key in song]:
                metrics[key] = np.median(medians)
            else:
                warn(f'There is no {key}: no song has a whole second in which all sources sound.')
        return {name: float(value) for name, value in metrics.items()}


def _score_song(chunks: list[dict[str, Any]]) -> dict[str, float]:
    energies = {
        name: np.concatenate([chunk['energies'][name] for chunk in chunks], axis=1)
        for name in chunks[0]['energies']
    }
    loudest = max(signal.sum() for signal, _ in energies.values())
    heard = [name for name, (signal, _) in energies.items() if signal.sum() > _SILENT * loudest]
    scored = np.all([np.concatenate([c['scored'][name] for c in chunks]) for name in heard], 0)
    scores = {}
    for name in heard:
        signal, error = energies[name]
        ratio = (signal.sum() + _EPSILON) / (error.sum() + _EPSILON)
        scores[f'sdr/{name}'] = float(10 * np.log10(ratio))
        if scored.any():
            # museval gives infinity for an exact estimate, which JSON cannot hold.
            ratios = signal[scored] / np.maximum(error[scored], 1e-30 * signal[scored])
            scores[f'museval_sdr/{name}'] = float(np.median(10 * np.log10(ratios)))
    return scores
