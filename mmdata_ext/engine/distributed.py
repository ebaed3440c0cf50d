"""Start and end the process group."""

from __future__ import annotations

import datetime
import gc
import os
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from mmengine.dist import init_dist
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner

from ..errors import ConfigError

_MPI_NAMES = {
    'RANK': 'RANK',
    'WORLD_SIZE': 'SIZE',
    'LOCAL_RANK': 'LOCAL_RANK',
    'LOCAL_WORLD_SIZE': 'LOCAL_SIZE',
}


def detect_launcher() -> str:
    return 'pytorch' if {'RANK', 'WORLD_SIZE', 'MASTER_ADDR'} <= os.environ.keys() else 'none'


def _adopt_mpi_variables() -> None:
    """Give Open MPI's numbers the names that torchrun gives them, which everything else reads."""
    if 'OMPI_COMM_WORLD_RANK' not in os.environ:
        raise ConfigError('--launcher mpi needs Open MPI: mpirun -np 2 python tools/train.py ...')
    for name, theirs in _MPI_NAMES.items():
        os.environ[name] = os.environ.get(f'OMPI_COMM_WORLD_{theirs}', '1')
    if os.environ['LOCAL_WORLD_SIZE'] == os.environ['WORLD_SIZE']:
        os.environ.setdefault('MASTER_ADDR', '127.0.0.1')
    if 'MASTER_ADDR' not in os.environ:
        raise ConfigError("On several machines, set MASTER_ADDR to the first one's address.")
    os.environ.setdefault('MASTER_PORT', '29500')


def start_process_group(launcher: str, dist_cfg: Mapping[str, Any]) -> None:
    """MMEngine's own start-up selects a CUDA device, so the CPU gets a gloo group here."""
    if dist.is_initialized():
        return
    if launcher == 'mpi':
        _adopt_mpi_variables()
    if launcher == 'pytorch' and detect_launcher() == 'none':
        raise ConfigError(
            '--launcher pytorch needs torchrun: torchrun --nproc_per_node=2 tools/train.py ...'
        )
    if torch.cuda.is_available():
        init_dist(launcher, **dist_cfg)
    elif launcher in ('pytorch', 'mpi'):
        dist.init_process_group(
            'gloo', timeout=datetime.timedelta(seconds=dist_cfg.get('timeout', 1800))
        )
    else:
        raise ConfigError(
            f'--launcher {launcher} needs CUDA. On the CPU, start the job with torchrun.'
        )


def end_process_group(runner: Runner) -> None:
    """Let go of the model's wrapper first, as it would keep gloo's threads alive. On a busy machine
    one of them can be late in freeing a tensor, which aborts or hangs a process that is exiting.
    """
    dist.barrier()  # rank 0 may host the store, and the others may still be using it
    if is_model_wrapper(runner.model):
        runner.model = runner.model.module
    gc.collect()
    dist.destroy_process_group()
