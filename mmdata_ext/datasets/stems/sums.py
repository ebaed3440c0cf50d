"""Tell the stems that are sums of other stems from the sources, by listening to a few seconds."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import fft, optimize

from ...codecs.audio_songs import ACCOMPANIMENT, Song, StoredSong, full_scale, names_the_mixture

EXCERPTS, EXCERPT_SECONDS = 8, 0.3
SONGS_FOR_EACH_STEM, SETS_OF_STEMS = 3, 20

# Shares of a file's energy that the other stems account for. Lossy coding costs a few hundredths.
_OVERLAPPING, _SUM, _COPY = 0.25, 0.9, 0.999
_SILENT = 1e-4


def _excerpts(stored: StoredSong) -> dict[str, np.ndarray]:
    """For each stem that sounds in them, the same few short parts of the song, in mono."""
    arrays = {key: array for key, array in stored.arrays.items() if key not in stored.sums}
    length = max((array.shape[1] for array in arrays.values()), default=0)
    size = min(round(EXCERPT_SECONDS * (stored.sample_rate or 44100)), length)
    starts = np.linspace(0, length - size, EXCERPTS + 2).astype(int)[1:-1]
    sounds = {}
    for key, array in arrays.items():
        parts = np.zeros((EXCERPTS, size))
        for part, start in zip(parts, starts):
            samples = array[:, start : start + size].mean(0) * full_scale(array)
            part[: len(samples)] = np.nan_to_num(samples, posinf=0, neginf=0)
        if np.abs(parts).max(initial=0) > _SILENT:
            sounds[key] = parts
    return sounds


def _fit(whole: np.ndarray, parts: Sequence[np.ndarray]) -> tuple[float, int]:
    """The share of the energy that a weighted sum of the parts accounts for, and how many it has.

    An encoder or a mastering chain delays a file by some milliseconds, which is allowed for.
    """
    size, fits = whole.shape[1], [(0.0, 0)]
    spectrum = fft.rfft(whole, 2 * size) * fft.rfft(sum(parts, 0 * whole), 2 * size).conj()
    lags = np.arange(-(size // 3), size // 3 + 1)
    for lag in {0, lags[fft.irfft(spectrum.sum(0))[lags].argmax()]} if parts else ():
        target = whole[:, max(lag, 0) :][:, : size - abs(lag)].ravel()
        columns = np.stack([p[:, max(-lag, 0) :][:, : size - abs(lag)].ravel() for p in parts], 1)
        weights, error = optimize.nnls(columns, target, maxiter=100 * len(parts))
        if energy := target @ target:
            heard = weights**2 * np.sum(columns**2, 0) > 1e-3 * energy
            fits.append((1 - error**2 / energy, int(heard.sum())))
    return max(fits)


def find_sums(
    stems: Mapping[Song, Sequence[str]], open_songs: Callable[[Sequence[Song]], list[StoredSong]]
) -> tuple[set[str], set[str]]:
    """The stems that are sums of others, and those that may be, with their names case-folded.

    A stem is in doubt if it holds much of the others, or is their sum only in some songs.
    """
    sums = {name.casefold() for own in stems.values() for name in own if names_the_mixture(name)}
    votes = collections.defaultdict(list)
    for stored in open_songs(_songs_to_hear(stems, sums)):
        sounds = {key.casefold(): sound for key, sound in _excerpts(stored).items()}
        sounds = {key: sound for key, sound in sounds.items() if key not in sums}
        has_parts = {key.casefold() for key in stored.arrays} >= {*ACCOMPANIMENT}
        is_pair = len(sounds) == 2
        # The loudest first, so that a sum is set aside before its parts are judged.
        for key in sorted(sounds, key=lambda key: -np.sum(sounds[key] ** 2)):
            share, count = _fit(sounds[key], [sounds[other] for other in sounds if other != key])
            is_sum = (share >= _SUM and count > 1) or (key == 'accompaniment' and has_parts)
            overlaps = share > _OVERLAPPING and not (share > _COPY and is_pair)
            votes[key].append('sum' if is_sum else 'overlap' if overlaps else 'source')
            if is_sum or overlaps:
                del sounds[key]
    sums |= {key for key, own in votes.items() if 'sum' in own and 'source' not in own}
    doubts = {
        key for key, own in votes.items() if 'sum' in own or 2 * own.count('source') < len(own)
    }
    return sums, doubts - sums


def _songs_to_hear(stems: Mapping[Song, Sequence[str]], sums: set[str]) -> list[Song]:
    """A few songs for each stem, and one for each of the first sets of stems."""
    heard: collections.Counter[str] = collections.Counter()
    sets: set[frozenset[str]] = set()
    songs = []
    for song, own in stems.items():
        names = frozenset(name.casefold() for name in own) - sums
        is_new = names not in sets and len(sets) < SETS_OF_STEMS
        if len(names) > 1 and (is_new or any(heard[n] < SONGS_FOR_EACH_STEM for n in names)):
            heard.update(names)
            sets.add(names)
            songs.append(song)
    return songs


def mixture_differs(stored: StoredSong) -> bool:
    """Whether a stored mixture holds something that none of the stems does."""
    sounds = _excerpts(stored)
    parts = [sound for key, sound in sounds.items() if not names_the_mixture(key)]
    return any(_fit(sounds[key], parts)[0] < _SUM for key in filter(names_the_mixture, sounds))
