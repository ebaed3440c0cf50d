"""A compact source separation model: a U-Net that masks the mixture's spectrogram."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseDataPreprocessor, BaseModel
from torch import Tensor, nn
from torch.nn import functional as F

from ..core.batch import to_tensor
from ..errors import ConfigError, check_choice, check_count
from ..registry import MODELS, register
from .global_batch import keyed_draws, whole_batch

__all__ = ['AudioDataPreprocessor', 'MaskSeparator']


@register(MODELS)
class AudioDataPreprocessor(BaseDataPreprocessor):
    """Gives ``mixture`` as ``inputs``, and the other columns as ``data_samples``."""

    def forward(self, data: dict, training: bool = False) -> dict:
        columns = {name: to_tensor(column) for name, column in data.items()}
        check_choice('The input of a separation model', 'mixture', columns)
        columns = self.cast_data(columns)
        return {'inputs': columns.pop('mixture'), 'data_samples': columns}


def _band_of_bins(bins: int, bands: int) -> Tensor:
    """Bands of one bin at the bottom, which widen steadily towards the top."""
    growth = np.expm1(7 * np.arange(bands + 1) / bands) / np.expm1(7)
    edges = np.arange(bands + 1) + np.floor(growth * (bins - bands)).astype(int)
    return torch.from_numpy(np.repeat(np.arange(bands), np.diff(edges)))


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


class _UNet(nn.Module):
    """Works on (N, C, time, bands). ``place`` tells the convolutions which band they are in."""

    def __init__(self, inputs: int, outputs: int, bands: int, widths: Sequence[int]) -> None:
        super().__init__()
        steps = list(itertools.pairwise(widths))
        self.stem = _block(inputs, widths[0])
        self.place = nn.Parameter(torch.zeros(widths[0], 1, bands))
        self.down = nn.ModuleList(nn.Sequential(_block(a, b, 2), _block(b, b)) for a, b in steps)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in steps)
        self.up = nn.ModuleList(_block(a, a) for a, _ in steps)
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x.contiguous(memory_format=torch.channels_last)) + self.place
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for skip, narrow, up in reversed(list(zip(skips, self.narrow, self.up))):
            x = up(skip + F.interpolate(narrow(x), size=skip.shape[2:]))
        return self.head(x)


@register(MODELS)
class MaskSeparator(BaseModel):
    """Shares each band of the mixture out among the sources, so the estimates sum to it.

    Stereo is masked as mid and side, since where a sound sits says much about its source. The
    loss is the squared error of the complex spectrograms, in decibels relative to the mixture.

    Args:
        sources: Their names.
        sample_rate: Of the training audio. ``mmdata separate`` resamples to it.
        channels: Of the training audio.
        n_fft: Samples in a window. The hop is half of it.
        bands: The frequency bins are pooled into this many.
        widths: Channels at each scale of the U-Net.
        centre: Subtract each band's mean level over time. This hides the tone colour, by which
            the model would recognise a few training songs instead of learning their sources.
        noise: Added to the normalised features in training, as a standard deviation.
    """

    band: Tensor
    pooling: Tensor
    window: Tensor

    def __init__(
        self,
        sources: Sequence[str],
        sample_rate: int = 44100,
        channels: int = 2,
        n_fft: int = 4096,
        bands: int = 128,
        widths: Sequence[int] = (8, 16, 32),
        centre: bool = False,
        noise: float = 0.0,
        data_preprocessor: dict | nn.Module | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(data_preprocessor or AudioDataPreprocessor(), init_cfg)
        if isinstance(sources, str) or len(sources) < 2:
            raise ConfigError(
                f'MaskSeparator needs a list of two or more sources, not {sources!r}.'
            )
        self.sources, self.centre, self.noise = list(sources), centre, noise
        self.sample_rate = check_count('sample_rate', sample_rate)
        self.channels = check_count('channels', channels)
        self.bands = check_count('bands', bands)
        self.n_fft = check_count('n_fft', n_fft, least=2 * bands)
        self.register_buffer('band', _band_of_bins(n_fft // 2 + 1, bands), persistent=False)
        self.register_buffer('pooling', F.one_hot(self.band).float(), persistent=False)
        # This window at half overlap keeps energy, so the loss tracks the waveform's error.
        self.register_buffer('window', torch.hann_window(n_fft).sqrt(), persistent=False)
        features = 5 if channels == 2 else channels
        self.norm = nn.BatchNorm1d(features * bands)
        self.net = _UNet(features, len(sources) * channels, bands, widths)

    def _rotate(self, audio: Tensor) -> Tensor:
        """Left and right to mid and side, or back."""
        if self.channels != 2:
            return audio
        left, right = audio.unbind(-2)
        return torch.stack([left + right, left - right], -2).mul_(0.5**0.5)

    def _spectrum(self, audio: Tensor) -> Tensor:
        """(N, channels, time, bins)."""
        hop = self.n_fft // 2
        padded = F.pad(self._rotate(audio), (hop, hop + -audio.shape[-1] % hop))
        return torch.fft.rfft(padded.unfold(-1, self.n_fft, hop) * self.window)

    def _pooled(self, a: Tensor, b: Tensor) -> Tensor:
        """The real inner product of two spectra within each band."""
        with torch.autocast(a.device.type, enabled=False):  # powers overflow half precision
            return (a.real * b.real).addcmul_(a.imag, b.imag) @ self.pooling

    def _masks(self, spectrum: Tensor, power: Tensor) -> Tensor:
        """(N, sources, channels, time, bands)."""
        floor = 1e-6 * power.mean((1, 2, 3), keepdim=True) + 1e-12
        levels = torch.log(power / floor + 1)
        features = levels - levels.mean(2, keepdim=True) if self.centre else levels
        if self.channels == 2:
            mid, side = spectrum[:, :1], spectrum[:, 1:]
            total = power.sum(1, keepdim=True) + floor
            pan = self._pooled(mid, side) / total
            extra = (levels[:, :1] - levels[:, 1:], pan, pan.abs())
            features = torch.cat([features, *extra], 1)
        by_band = features.transpose(2, 3)
        features = self.norm(by_band.flatten(1, 2)).view(by_band.shape).transpose(2, 3)
        if self.training and self.noise:
            features = features + self.noise * keyed_draws(torch.randn, features)
        logits = self.net(features).float().contiguous()
        return logits.unflatten(1, (len(self.sources), self.channels)).softmax(1)

    def separate(self, mixture: Tensor) -> Tensor:
        """(N, channels, samples) to (N, sources, channels, samples)."""
        spectrum = self._spectrum(mixture)
        masks = self._masks(spectrum, self._pooled(spectrum, spectrum))
        frames = torch.fft.irfft(masks[..., self.band] * spectrum[:, None]) * self.window
        hop = self.n_fft // 2
        audio = (frames[..., :-1, hop:] + frames[..., 1:, :hop]).flatten(-2)
        return self._rotate(audio[..., : mixture.shape[-1]])

    def loss(self, mixture: Tensor, targets: Sequence[Tensor]) -> Tensor:
        spectrum = self._spectrum(mixture)
        power = self._pooled(spectrum, spectrum)
        energy = power.sum((1, 2, 3))
        errors = []
        for mask, target in zip(self._masks(spectrum, power).unbind(1), targets):
            wanted = self._spectrum(target)
            # |mask X - S|^2, expanded so that no gradient flows at the size of the spectrum.
            error = (mask * (mask * power - 2 * self._pooled(spectrum, wanted))).sum((1, 2, 3))
            error = (
                error + torch.linalg.vector_norm(torch.view_as_real(wanted), dim=(1, 2, 3, 4)) ** 2
            )
            errors.append(error)
        with whole_batch(torch.stack(errors, 1), energy[:, None]) as (error, energy):
            # Quiet examples count for less, as they do in a song's SDR.
            scale = energy + 0.1 * energy.mean() + 1e-6
            return 10 * torch.log10((error / scale).mean(0) + 1e-4).mean()

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        """``predict`` gives each row's columns, and ``estimates``: an array for each source."""
        check_choice('mode', mode, ('tensor', 'loss', 'predict'))
        if inputs.shape[1] != self.channels:
            raise ConfigError(
                f'The model takes {self.channels} channels, but the audio has {inputs.shape[1]}. '
                f'Set channels={self.channels} on the dataset.'
            )
        for rate in map(int, (data_samples or {}).get('sample_rate', ())):
            if rate != self.sample_rate:
                raise ConfigError(
                    f'The model was trained at {self.sample_rate} Hz, but the audio is at {rate}. '
                    f'Set sample_rate={self.sample_rate} on the dataset.'
                )
        if mode == 'loss':
            for name in self.sources:
                check_choice('A source of the model', name, data_samples)
            return {'loss': self.loss(inputs, [data_samples[name] for name in self.sources])}
        estimates = self.separate(inputs)
        if mode == 'tensor':
            return estimates
        columns = {
            name: column.cpu().numpy() if isinstance(column, Tensor) else column
            for name, column in (data_samples or {}).items()
        }
        return [
            {name: column[row] for name, column in columns.items()}
            | {'estimates': dict(zip(self.sources, stems))}
            for row, stems in enumerate(estimates.detach().cpu().numpy())
        ]
