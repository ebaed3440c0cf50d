"""Where our time goes on photographs: microseconds a sample for each stage, under cProfile."""

from __future__ import annotations

import cProfile
import pstats
import tempfile
import time
from pathlib import Path

import cv2
from mmengine.logging import MMLogger

from . import workloads
from .loaders import ours
from .measure import Job

# Each with the names of the functions that it counts, with all that they call.
STAGES = {
    'Reading': ('read_encoded',),
    'Decoding': ('decode', 'decode_top'),
    'Resizing': ('<resize>',),
    'Into the batch': ('add',),
}
_TURNS, _TURN_SECONDS = 10, 0.4


def _turn(job: Job) -> list[float]:
    """Microseconds a sample: the total, then each stage."""
    samples, start = 0, time.perf_counter()
    with cProfile.Profile() as profile:
        while time.perf_counter() - start < _TURN_SECONDS:
            samples += len(job())
    stats = pstats.Stats(profile)
    seconds = [
        sum(timing[3] for (*_, name), timing in stats.stats.items() if name in names)
        for names in STAGES.values()
    ]
    return [1e6 * value / samples for value in (stats.total_tt, *seconds)]


def main() -> None:
    MMLogger.get_instance('benchmarks', log_level='ERROR')
    cv2.setNumThreads(0)
    print(f'| Stages of | µs a sample | {" | ".join(STAGES)} | The rest |')
    print('|---' * (len(STAGES) + 3) + '|')
    with tempfile.TemporaryDirectory(prefix='mmdata-bench-') as scratch:
        for label, make, shrink in (
            ('`crops`', workloads.small_crops, 'area'),
            ('`web`', workloads.web_photos, 'area'),
            ('`camera`', workloads.camera_photos, 'area'),
            ('`camera`, supersampled', workloads.camera_photos, 'supersample'),
        ):
            work = make(Path(scratch))
            job = ours(
                work.batch_size, lambda batch: batch['inputs'], **work.dataset(False, shrink)
            )
            total, *stages = min(_turn(job) for _ in range(_TURNS))
            shares = (f'{part / total:.0%}' for part in (*stages, total - sum(stages)))
            print(f'| {label} | {total:,.0f} | {" | ".join(shares)} |')


if __name__ == '__main__':
    main()
