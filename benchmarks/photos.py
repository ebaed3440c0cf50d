"""Scores, time and memory of ``reid_photos`` and ``classify_photos``, from an empty feature cache.

Usage: python -m benchmarks.photos DIR [--only dogs]. DIR holds dogs, groceries and pcam-patches.
The backbone's weights should be in the hub's cache already, or their download is timed too.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = {
    'dogs': ('reid_photos', ('rank1', 'mAP', 'rank1_reranked', 'mAP_reranked')),
    'groceries': ('classify_photos', ('accuracy',)),
    'pcam-patches': ('classify_photos', ('auc', 'accuracy')),
}
OTHER_HEAD = ('--cfg-options', 'model.shrinkage=[0.002,0.005,0.02]')


def train(config: str, data: Path, scratch: Path, *options: str) -> tuple[str, dict[str, float]]:
    """What the whole command cost, and its metrics."""
    work, started = Path(tempfile.mkdtemp(dir=scratch)), time.perf_counter()
    command = [sys.executable, '-m', 'mmdata_ext', 'train', config, '--data-root', str(data)]
    with (work / 'output.txt').open('w') as output:
        process = subprocess.Popen(
            [*command, '--work-dir', str(work), *options],
            env={**os.environ, 'MMDATA_CACHE': str(scratch / 'cache')},
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((work / 'output.txt').read_text()[-3000:])
    cost = (
        f'{time.perf_counter() - started:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} '
        f'CPU-seconds, {usage.ru_maxrss / 1e3:.0f} MB in the largest process'
    )
    return cost, json.loads((work / 'metrics.json').read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path)
    parser.add_argument('--only', choices=RUNS)
    args = parser.parse_args()
    for name in [args.only] if args.only else RUNS:
        config, shown = RUNS[name]
        with tempfile.TemporaryDirectory() as scratch:
            cost, metrics = train(config, args.data / name, Path(scratch))
            print(f'{name}: {cost}')
            for key in shown:
                low, high = metrics[f'{key}_low'], metrics[f'{key}_high']
                print(f'  {key} {metrics[key]:.4f} ({low:.3f} to {high:.3f})')
            cost, _ = train(config, args.data / name, Path(scratch), *OTHER_HEAD)
            print(f'  again, with other head settings: {cost}', flush=True)


if __name__ == '__main__':
    main()
