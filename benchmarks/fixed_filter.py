"""Score the baselines of separation: the mixture itself, and the best fixed filter.

The filter has one gain for each frequency and source, fitted by least squares on the training
songs. Usage: python benchmarks/fixed_filter.py STEMS_FOLDER
"""

from __future__ import annotations

import argparse
import json

import torch

from mmdata_ext.datasets import StemDataset
from mmdata_ext.evaluation import SDRMetric

N_FFT = 2048
STFT = dict(n_fft=N_FFT, hop_length=N_FFT // 4, window=torch.hann_window(N_FFT))


def spectrum(audio) -> torch.Tensor:
    return torch.stft(torch.from_numpy(audio), return_complex=True, **STFT)


def fit_gains(songs: StemDataset) -> dict[str, torch.Tensor]:
    sums = dict.fromkeys(['mixture', *songs.sources], 0)
    for index in range(len(songs)):
        chunk = songs[index]
        spectra = {name: spectrum(chunk[name]) for name in sums}
        for name in sums:
            sums[name] += (spectra[name] * spectra['mixture'].conj()).real.sum((0, 2))
    return {name: (sums[name] / (sums['mixture'] + 1e-12))[:, None] for name in songs.sources}


def score(data_root: str) -> dict[str, dict[str, float]]:
    settings = dict(test_mode=True, segment_seconds=10)
    gains = fit_gains(StemDataset(data_root, 'train', context_seconds=0, **settings))
    songs = StemDataset(data_root, 'test', **settings)
    plain, filtered = SDRMetric(), SDRMetric()
    for index in range(len(songs)):
        chunk = songs[index]
        mixture, samples = spectrum(chunk['mixture']), chunk['mixture'].shape[1]
        estimates = {
            name: torch.istft(mixture * gain, length=samples, **STFT).numpy()
            for name, gain in gains.items()
        }
        filtered.process(None, [{**chunk, 'estimates': estimates}])
        plain.process(None, [{**chunk, 'estimates': dict.fromkeys(gains, chunk['mixture'])}])
    return {'mixture': plain.evaluate(len(songs)), 'fixed filter': filtered.evaluate(len(songs))}


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data_root', help='a folder of stems, with train/ and test/')
    print(json.dumps(score(parser.parse_args().data_root), indent=2))
