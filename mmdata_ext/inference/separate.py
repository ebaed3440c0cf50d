"""Split a song into stems."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from tqdm import tqdm

from ..errors import ConfigError
from ..io.audio import fit_length, match_channels, read_audio, resample, write_wav
from ..io.files import StrPath

_CORE_SECONDS = 10
_OVERLAP_SECONDS = 1


@runtime_checkable
class Separator(Protocol):
    """What a model declares, beside giving (N, sources, channels, samples) in mode ``'tensor'``."""

    sources: Sequence[str]
    sample_rate: int
    channels: int


@torch.no_grad()
def separate_song(model: Any, mixtures: np.ndarray) -> np.ndarray:
    """(N, channels, samples) to (N, sources, channels, samples), in cross-faded chunks."""
    core, overlap = _CORE_SECONDS * model.sample_rate, _OVERLAP_SECONDS * model.sample_rate
    stems = np.zeros((len(mixtures), len(model.sources), *mixtures.shape[1:]), np.float32)
    fade = np.linspace(0, 1, overlap, dtype=np.float32)
    starts = range(0, max(mixtures.shape[2] - overlap, 1), core)
    for start in tqdm(starts, 'Separating', unit='chunk', disable=None):
        span = slice(start, start + core + overlap)
        data = model.data_preprocessor({'mixture': torch.tensor(mixtures[..., span])})
        chunk = model(**data, mode='tensor').cpu().numpy()
        if start:
            chunk[..., :overlap] *= fade
            stems[..., start : start + overlap] *= 1 - fade
        stems[..., span] += chunk
    return stems


def separate_file(model: Any, path: StrPath, folder: StrPath) -> list[Path]:
    """Write one ``<source>.wav`` a source into ``folder``, and return their paths."""
    if not isinstance(model, Separator):
        raise ConfigError(
            f'{type(model).__name__} is not a separation model: it needs sources, sample_rate and '
            'channels. Use a config such as separation_stems.'
        )
    paths = [Path(folder) / f'{source.replace(os.sep, "_")}.wav' for source in model.sources]
    if any(out.exists() and out.samefile(path) for out in paths):
        raise ConfigError(f'A stem would overwrite {path}. Choose another --out.')
    song, rate = read_audio(path)
    audio = resample(song, rate, model.sample_rate)
    audio = fit_length(audio, max(audio.shape[1], 1))
    if model.channels == 1:
        stems = separate_song(model, audio[:, None])[:, :, 0].swapaxes(0, 1)
    else:
        stems = separate_song(model, match_channels(audio, model.channels, path)[None])[0]
    for out, stem in zip(paths, stems):
        stem = resample(match_channels(stem, len(song), path), model.sample_rate, rate)
        write_wav(out, fit_length(stem, song.shape[1]), rate)
    return paths
