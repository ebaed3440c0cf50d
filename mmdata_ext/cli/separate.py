"""Split a song into stems with a trained model."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ..engine import load_model
from ..errors import ConfigError
from ..io.audio import fit_length, match_channels, read_audio, resample, write_wav
from .options import add_config_arguments, config_from

_CORE_SECONDS = 10
_OVERLAP_SECONDS = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument('checkpoint', help='a checkpoint file, or a work dir')
    parser.add_argument('song', type=Path, help='WAV, FLAC, OGG, MP3, M4A or .stem.mp4')
    parser.add_argument(
        '--out', type=Path, required=True, metavar='DIR', help='gets one <source>.wav a source'
    )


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


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    song, rate = read_audio(args.song)
    model: Any = load_model(cfg, args.checkpoint)
    if not all(hasattr(model, name) for name in ('sources', 'sample_rate', 'channels')):
        raise ConfigError(
            f'{type(model).__name__} is not a separation model: it needs sources, sample_rate and '
            'channels. Use a config such as separation_stems.'
        )
    paths = [args.out / f'{source.replace(os.sep, "_")}.wav' for source in model.sources]
    if any(path.exists() and path.samefile(args.song) for path in paths):
        raise ConfigError(f'A stem would overwrite {args.song}. Choose another --out.')
    audio = resample(song, rate, model.sample_rate)
    audio = fit_length(audio, max(audio.shape[1], 1))
    if model.channels == 1:
        stems = separate_song(model, audio[:, None])[:, :, 0].swapaxes(0, 1)
    else:
        stems = separate_song(model, match_channels(audio, model.channels, args.song)[None])[0]
    for path, stem in zip(paths, stems):
        stem = resample(match_channels(stem, len(song), args.song), model.sample_rate, rate)
        write_wav(path, fit_length(stem, song.shape[1]), rate)
        print(path)
