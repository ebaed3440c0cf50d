"""Tell the files that are sums of other stems from the sources, by name and by ear."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy import fft, optimize

from ...catalog.song_names import may_name_a_sum, names_the_mixture
from ...codecs.audio_songs import CLIPS, Song, StoredSong, full_scale, separable

EXCERPTS, EXCERPT_SECONDS = 8, 0.3
SONGS_TO_HEAR = 3
MIXTURES_TO_HEAR = 200

# Shares of a file's energy that the other stems account for. Lossy coding costs a few hundredths.
_UNRELATED, _OVERLAPPING, _SUM, _EXACT_SUM = 0.1, 0.25, 0.9, 0.99
_SILENT = 1e-4

Opener = Callable[[Sequence[Song]], list[StoredSong]]
Sounds = dict[str, np.ndarray]


def _excerpts(stored: StoredSong) -> Sounds:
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


def _fit(whole: np.ndarray, parts: Sequence[np.ndarray], lag: int = 0) -> tuple[float, np.ndarray]:
    """The share of the energy that a sum of the parts accounts for, and its weights."""
    size = whole.shape[1] - abs(lag)
    target = whole[:, max(lag, 0) :][:, :size].ravel()
    if not parts or not target.any():
        return 0.0, np.zeros(len(parts))
    columns = np.stack([part[:, max(-lag, 0) :][:, :size].ravel() for part in parts], 1)
    weights, error = optimize.nnls(columns, target, maxiter=100 * len(parts))
    return 1 - error**2 / (target @ target), weights


def _fit_at_any_delay(whole: np.ndarray, parts: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
    """An encoder or a mastering chain delays a file by some milliseconds."""
    fit = _fit(whole, parts)
    if fit[0] >= _SUM or not parts:
        return fit
    size = whole.shape[1]
    spectrum = fft.rfft(whole, 2 * size) * fft.rfft(np.sum(parts, 0), 2 * size).conj()
    lags = np.arange(-(size // 3), size // 3 + 1)
    lag = lags[fft.irfft(spectrum.sum(0))[lags].argmax()]
    return max(fit, _fit(whole, parts, lag), key=lambda found: found[0])


def _loudest_first(sounds: Sounds) -> list[str]:
    """So a sum is judged, and set aside, before its parts."""
    return sorted(sounds, key=lambda key: (not names_the_mixture(key), -np.sum(sounds[key] ** 2)))


def _is_plain_sum(whole: np.ndarray, parts: Sequence[np.ndarray]) -> bool:
    """Evidence that needs no name: it is two or more of the parts, each at its own level."""
    share, weights = _fit(whole, parts)
    heard = [
        w for w, part in zip(weights, parts) if np.sum((w * part) ** 2) > 1e-3 * np.sum(whole**2)
    ]
    return share >= _EXACT_SUM and len(heard) > 1 and all(0.9 < weight < 1.1 for weight in heard)


class SumFinder:
    """Songs with the same stem names share one verdict, from a few seconds of a few of them.

    Attributes:
        overlapping: Stems that stay sources, though they hold part of the others.
    """

    def __init__(self, open_songs: Opener) -> None:
        self._open = open_songs
        self._verdicts: dict[frozenset[str], set[str]] = {}
        self._unnamed: set[str] = set()
        self._sources: set[str] = set()
        self.overlapping: set[str] = set()

    def seek_unnamed(self, names: dict[Song, list[str]]) -> None:
        """Look for sums whose names do not give them away.

        The first songs are heard, and those with a stem that no other song has.
        """
        uses = collections.Counter(name for own in names.values() for name in own)
        songs = [song for song, own in names.items() if len(self._candidates(own)) > 2]
        for song in songs:
            title = song.name.rpartition('/')[2].casefold()
            self._unnamed |= {n for n in names[song] if uses[n] == 1 and n.casefold() == title}
        odd = [song for song in songs[SONGS_TO_HEAR:] if any(uses[n] == 1 for n in names[song])]
        for stored in self._open(songs[:SONGS_TO_HEAR] + odd):
            sounds = _excerpts(stored)
            sounds = {key: sounds[key] for key in self._candidates(sounds)}
            for key in _loudest_first(sounds):
                if _is_plain_sum(sounds[key], [sounds[other] for other in sounds if other != key]):
                    self._unnamed.add(key)
                    del sounds[key]

    @staticmethod
    def _candidates(names: Iterable[str]) -> list[str]:
        """Without the stems that are sums by their name alone."""
        names = [name for name in names if name != CLIPS]
        kept = separable(name.casefold() for name in names)
        return [name for name in names if name.casefold() in kept]

    def _is_suspect(self, name: str) -> bool:
        return name in self._unnamed or may_name_a_sum(name)

    def sums_of(self, names: dict[Song, list[str]]) -> dict[Song, set[str]]:
        """For each song, those of its stems that are not sources."""
        self._sources |= {n for own in names.values() for n in own if not names_the_mixture(n)}
        samples: dict[frozenset[str], list[Song]] = collections.defaultdict(list)
        for song, own in names.items():
            in_doubt = not song.is_clip and any(map(self._is_suspect, self._candidates(own)))
            if in_doubt and frozenset(own) not in self._verdicts:
                alike = samples[frozenset(own)]
                alike += [song] * (len(alike) < SONGS_TO_HEAR)
        songs = [song for alike in samples.values() for song in alike]
        stored = dict(zip(songs, self._open(songs)))
        for stems, alike in samples.items():
            self._verdicts[stems] = self._judge(stems, [_excerpts(stored[s]) for s in alike])
        return {
            song: set(own) - set(self._candidates(own)) | self._verdicts.get(frozenset(own), set())
            for song, own in names.items()
        }

    def _judge(self, names: frozenset[str], songs: list[Sounds]) -> set[str]:
        candidates, shares = self._candidates(names), collections.defaultdict(list)
        for sounds in songs:
            sounds = {key: sounds[key] for key in candidates if key in sounds}
            for key in filter(self._is_suspect, _loudest_first(sounds)):
                others = [sounds[other] for other in sounds if other != key]
                share, weights = _fit_at_any_delay(sounds[key], others)
                # A louder or softer copy of one stem is no sum, nor is one of the only two.
                lone = np.count_nonzero(weights > 0.05) == 1 and not names_the_mixture(key)
                if lone and (len(self._sources) < 3 or not 0.5 < weights.max() < 1.5):
                    share = 0
                shares[key].append(share)
                if share >= _SUM:
                    del sounds[key]
        sums = set()
        for name in filter(self._is_suspect, candidates):
            if names_the_mixture(name):
                is_sum = not shares[name] or max(shares[name]) > _UNRELATED or len(candidates) < 2
            else:
                is_sum = 2 * sum(share >= _SUM for share in shares[name]) >= max(
                    len(shares[name]), 1
                )
            if is_sum:
                sums.add(name)
            elif shares[name] and np.median(shares[name]) > _OVERLAPPING:
                self.overlapping.add(name)
        return sums


def mixture_differs(stored: StoredSong, sums: set[str]) -> bool:
    """Whether a stored mixture is other than the sum of the sources, at any one level."""
    sounds = _excerpts(stored)
    parts = [sound for key, sound in sounds.items() if key not in sums]
    mixtures = [sound for key, sound in sounds.items() if key in sums and names_the_mixture(key)]
    total = [np.sum(parts, 0)] if parts else []
    return any(_fit_at_any_delay(mixture, total)[0] < _SUM for mixture in mixtures)
