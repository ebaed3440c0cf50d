"""Samples a second on the clock, for each number of workers. Run it on idle cores.

python -m benchmarks.workers
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import torch
from mmengine.logging import MMLogger

from mmdata_ext.core.threads import usable_cores
from mmdata_ext.stream import Stream, StreamLoader

from . import workloads

WAYS = {
    '0': dict(num_workers=0),
    '1': dict(num_workers=1),
    '2': dict(num_workers=2),
    '2 processes': dict(num_workers=2, worker_type='processes'),
    'auto': dict(num_workers='auto'),
}
PER_SAMPLE = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(128, 256)),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackBatch'),
]


def streams(scratch: Path) -> Iterator[tuple[str, Stream]]:
    crops, jittered = workloads.small_crops(scratch), workloads.jittered_crops(scratch)
    for label, work, cache in (
        ('Small crops', crops, False),
        ('Small crops, cached', crops, True),
        ('Small crops with colour jitter', jittered, False),
        ('Small crops with colour jitter, cached', jittered, True),
        ('Web photographs', workloads.web_photos(scratch), False),
        ('Camera photographs', workloads.camera_photos(scratch), False),
    ):
        yield label, Stream(work.dataset(cache), work.batch_size, last_batch='drop')
    per_sample = {**crops.dataset(), 'pipeline': PER_SAMPLE}
    yield "Small crops, mmcv's transforms", Stream(per_sample, 64, last_batch='drop')


def rate(stream: Stream, options: dict, seconds: float) -> float:
    """Of a new loader, after a warm-up as long as the turn, in which its workers start."""
    with contextlib.closing(StreamLoader(stream, **options).batches()) as batches:
        for _ in ('warm-up', 'turn'):
            count, start = 0, time.perf_counter()
            while count % 2 or time.perf_counter() - start < seconds:  # they come in pairs
                next(batches)
                count += 1
        return count * stream.batch_size / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser('python -m benchmarks.workers', description=__doc__)
    parser.add_argument('--turn', type=float, default=1.2, help='seconds for each timed turn')
    parser.add_argument('--repeats', type=int, default=3, help='turns for each way, in rotation')
    args = parser.parse_args()
    MMLogger.get_instance('benchmarks', log_level='ERROR')
    cv2.setNumThreads(0)  # as the runner has it
    torch.set_num_threads(1)
    print(f'Samples a second on {usable_cores()} cores, with a load of {os.getloadavg()[0]:.1f}.\n')
    print(f'| Workload | {" | ".join(WAYS)} | 2 ÷ 1 | auto ÷ 0 |\n{"|---" * (len(WAYS) + 3)}|')
    with tempfile.TemporaryDirectory(prefix='mmdata-bench-') as scratch:
        os.environ['MMDATA_CACHE'] = os.path.join(scratch, 'cache')
        for label, stream in streams(Path(scratch)):
            turns = [
                [rate(stream, options, args.turn) for options in WAYS.values()]
                for _ in range(args.repeats)
            ]
            rates = dict(zip(WAYS, map(statistics.median, zip(*turns))))
            cells = [f'{float(f"{value:.3g}"):,.0f}' for value in rates.values()]
            cells += [f'{rates["2"] / rates["1"]:.2f}', f'{rates["auto"] / rates["0"]:.2f}']
            print(f'| {label} | {" | ".join(cells)} |', flush=True)


if __name__ == '__main__':
    main()
