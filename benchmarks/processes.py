"""How far ``reid_triplet``'s weights on 2 to 4 processes are from those on one, and a step's cost.

``python -m benchmarks.processes`` starts the jobs, and is their worker.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_reduce, is_main_process
from mmengine.hooks import Hook

from mmdata_ext.engine import StreamRunner, load_config

STEPS, TIMED_STEPS = 20, 50
RUNS = {
    'float64': (torch.float64, None, STEPS),
    'float32': (torch.float32, None, STEPS),
    'global': (torch.float32, None, TIMED_STEPS),
    'local': (torch.float32, False, TIMED_STEPS),
}


class Stopwatch(Hook):
    """The CPU time of all processes for a step, after the first ten."""

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        if runner.iter == 9:
            self.start = time.process_time()
        if runner.iter == runner.max_iters - 1:
            self.seconds = torch.tensor((time.process_time() - self.start) / (runner.iter - 9))
            all_reduce(self.seconds)


def work(folder: Path) -> None:
    job, results = f'{os.environ["WORLD_SIZE"]}x{torch.get_num_threads()}', {}
    for name, (dtype, sync_bn, steps) in RUNS.items():
        torch.set_default_dtype(dtype)
        options = {'train_cfg.max_iters': steps, 'train_dataloader.num_workers': 0}
        cfg = load_config('reid_triplet', options={**options, 'log_level': 'ERROR'})
        cfg.update(work_dir=str(folder / job / name), launcher='pytorch', sync_bn=sync_bn)
        cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
        runner, watch = StreamRunner.from_cfg(cfg), Stopwatch()
        runner.register_hook(watch)
        runner.train()
        results[name] = runner.bare_model.state_dict(), float(watch.seconds)
    if is_main_process():
        torch.save(results, folder / f'{job}.pth')
    torch.distributed.destroy_process_group()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # One process with two threads shows what rounding alone does.
        for ranks, threads in ((1, 1), (1, 2), (2, 1), (3, 1), (4, 1)):
            launch = ['-m', 'torch.distributed.run', '--standalone', '--local-addr=127.0.0.1']
            job = [f'--nproc_per_node={ranks}', '-m', 'benchmarks.processes', folder]
            environment = {
                **os.environ,
                'OMP_NUM_THREADS': str(threads),
                'PYTHONWARNINGS': 'ignore',
            }
            subprocess.run([sys.executable, *launch, *job], check=True, env=environment)
            one, own = (
                torch.load(f'{folder}/{size}.pth') for size in ('1x1', f'{ranks}x{threads}')
            )
            print(f'{ranks} process(es) of {threads} thread(s)')
            for name in ('float64', 'float32'):
                gaps = torch.cat(
                    [(v - own[name][0][k]).abs().ravel() for k, v in one[name][0].items()]
                )
                print(
                    f'  {name}: off by {gaps.median():.0e} at the median, {gaps.max():.0e} at most'
                )
            costs = (f'{own[name][1] * 1000:.0f} with {name}' for name in ('global', 'local'))
            print(f'  CPU-ms a step: {" and ".join(costs)} batch norm', flush=True)


if __name__ == '__main__':
    work(Path(sys.argv[1])) if sys.argv[1:] else main()
