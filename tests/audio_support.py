"""Generated songs for the audio tests."""

from pathlib import Path

import h5py
import numpy as np
import soundfile

from mmdata_ext.codecs.audio_files import open_audio

RATE = 8000


def sine(hertz, seconds=2.0, rate=RATE, level=0.3, channels=2):
    wave = level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)
    return np.tile(wave, (channels, 1)).astype(np.float32)


def noise(seed, samples=2 * RATE, channels=2):
    return np.random.default_rng(seed).integers(-9000, 9000, (channels, samples), np.int16)


def loudest_hertz(audio, rate=RATE):
    return np.abs(np.fft.rfft(audio[0])).argmax() * rate / audio.shape[1]


def write_stem(path, audio, rate=RATE, subtype=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio.T, rate, subtype)


def write_h5(path, rate=RATE, compression=None, **arrays):
    """A file as bytesep writes it."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, 'w') as file:
        file.attrs.create('audio_name', data=Path(path).stem.encode(), dtype='S100')
        file.attrs.create('sample_rate', data=rate, dtype=np.int32)
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression=compression)
    return path


def write_tone_songs(root):
    """Three training songs and one test song, each a low and a high tone."""
    for index, split in enumerate(['train', 'train', 'train', 'test']):
        song = Path(root, split, f'song {index}')
        write_stem(song / 'low.wav', sine(100 + 20 * (index * 2 % 5), 3.5))
        write_stem(song / 'high.flac', sine(2000 + 100 * (index * 2 % 5), 3.5))
    return root


def read_audio(path):
    with open_audio(path) as sound:
        return np.concatenate(list(sound.blocks), axis=1), sound.rate
