"""Draw audio as a spectrogram."""

from __future__ import annotations

import numpy as np

FLOOR_DB = -90


def spectrogram(audio: np.ndarray, width: int = 256, height: int = 128) -> np.ndarray:
    """An RGB picture of (channels, samples).

    Frequency rises linearly to half the sample rate. The colours span ``FLOOR_DB`` to full scale
    in every picture, so that loudness can be compared between them.
    """
    import matplotlib

    window = np.hanning(8 * height)
    padded = np.pad(audio, ((0, 0), (len(window) // 2,) * 2))
    starts = np.linspace(0, audio.shape[1], width).astype(int)
    frames = padded[:, starts[:, None] + np.arange(len(window))] * window
    # Channels are averaged as magnitudes, because a sign flip of one would cancel their sum.
    levels = np.abs(np.fft.rfft(frames)[..., 1:]).mean(0) * 2 / window.sum()
    decibels = 20 * np.log10(levels.reshape(width, height, -1).max(2) + 1e-12)
    shades = np.clip(1 - decibels.T[::-1] / FLOOR_DB, 0, 1)
    return np.ascontiguousarray(matplotlib.colormaps['magma'](shades, bytes=True)[..., :3])
