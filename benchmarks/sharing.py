"""A training step's time on an idle machine and beside busy processes, and the time to --help.

Run it on idle cores: python -m benchmarks.sharing
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, '-m', 'mmdata_ext']
# Importing torch first leaves its threads as they are without our commands.
UNTUNED = [sys.executable, '-c', 'import torch, mmdata_ext.cli as c; c.main()']
STEPS, WARM_UP = 200, 50


def step_milliseconds(command: list[str], busy: int) -> float:
    env = {k: v for k, v in os.environ.items() if not k.endswith('_NUM_THREADS')}
    spinners = [subprocess.Popen([sys.executable, '-c', 'while True: pass']) for _ in range(busy)]
    options = [f'train_cfg.max_iters={STEPS}', 'val_cfg=None', 'val_dataloader=None']
    options += ['val_evaluator=None']
    try:
        with tempfile.TemporaryDirectory() as folder:
            job = ['train', 'reid_triplet', '--work-dir', folder, '--cfg-options', *options]
            subprocess.run([*command, *job], env=env, check=True, capture_output=True)
            lines = next(Path(folder).glob('*/vis_data/scalars.json')).read_text().splitlines()
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    logged = map(json.loads, lines)
    return 1000 * statistics.mean(row['time'] for row in logged if row['step'] > WARM_UP)


def help_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([*COMMAND, '--help'], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--repeats', type=int, default=3)
    repeats = range(parser.parse_args().repeats)
    print(f'mmdata --help: {statistics.median(help_seconds() for _ in range(9)):.2f} s\n')
    print('| A step of `reid_triplet` | Idle | Beside one busy process |\n|---|---|---|')
    runs = [
        [step_milliseconds(command, busy) for command in (UNTUNED, COMMAND) for busy in (0, 1)]
        for _ in repeats
    ]
    times = list(map(statistics.median, zip(*runs)))
    for name, (idle, busy) in (("torch's defaults", times[:2]), ('Our commands', times[2:])):
        print(f'| {name} | {idle:.1f} ms | {busy:.1f} ms ({busy / idle:.1f}×) |')


if __name__ == '__main__':
    main()
