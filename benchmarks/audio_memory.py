"""Peak memory of ``mmdata separate`` and ``mmdata pack`` on a short and a long generated song.

Usage: python -m benchmarks.audio_memory [--minutes 60]. An hour needs 5 GB of temporary disk.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

RATE = 44100
LIMIT_MB = 700


def write_song(folder: Path, seconds: int) -> None:
    """Two stems of 16-bit stereo noise."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    for stem in ('a', 'b'):
        with soundfile.SoundFile(folder / f'{stem}.wav', 'w', RATE, 2, 'PCM_16') as file:
            for _ in range(seconds):
                file.write(random.integers(-9000, 9000, (RATE, 2), np.int16))


def measure(root: Path, *args: object) -> tuple[float, float]:
    """The peak resident megabytes and the CPU seconds of one whole command, imports included."""
    command = [sys.executable, '-m', 'mmdata_ext', *map(str, args)]
    environment = {**os.environ, 'MMDATA_CACHE': str(root / 'cache'), 'CUDA_VISIBLE_DEVICES': ''}
    with (root / 'log').open('w') as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((root / 'log').read_text())
    return usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--minutes', type=int, default=60, help='the length of the long song')
    lengths, peaks = (1, parser.parse_args().minutes), []
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for split in ('train', 'test'):
            write_song(root / 'stems' / split / 'song', 3)
        job = ['--data-root', root / 'stems', '--work-dir', root / 'run']
        measure(root, 'train', 'separation_stems', *job, '--cfg-options', 'train_cfg.max_iters=2')
        for minutes in lengths:
            song, out = root / 'songs/song', root / 'out'
            write_song(song, 60 * minutes)
            for command in (
                ['separate', 'separation_stems', root / 'run', song / 'a.wav'],
                ['pack', song.parent],
            ):
                peak, seconds = measure(root, *command, '--out', out)
                print(f'{command[0]}, {minutes} min: {peak:.0f} MB, {seconds:.0f} CPU-s')
                peaks.append(peak)
                shutil.rmtree(out)
            shutil.rmtree(song)
    print(f'Limit of {LIMIT_MB} MB: {"met" if max(peaks) < LIMIT_MB else "missed"}')
    return int(max(peaks) >= LIMIT_MB)


if __name__ == '__main__':
    sys.exit(main())
