"""Start and end the process group."""

from __future__ import annotations

import contextlib
import datetime
import gc
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from mmengine.dist import init_dist
from mmengine.model import is_model_wrapper, revert_sync_batchnorm
from mmengine.runner import Runner

from ..core.ranks import wait_for_all_ranks
from ..errors import ConfigError, check_choice
from ..models.batch_norm import synchronise_batch_norm
from ..stream.triplets import TripletSampler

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
        if (gpus := torch.cuda.device_count()) <= int(os.environ.get('LOCAL_RANK', 0)):
            raise ConfigError(
                f'Each process needs a GPU of its own, and this machine has {gpus}. Set '
                f'--nproc_per_node={gpus}, or use the CPU with CUDA_VISIBLE_DEVICES=-1.'
            )
        init_dist(launcher, **dist_cfg)
    elif launcher in ('pytorch', 'mpi'):
        dist.init_process_group(
            'gloo', timeout=datetime.timedelta(seconds=dist_cfg.get('timeout', 1800))
        )
    else:
        raise ConfigError(
            f'--launcher {launcher} needs CUDA. On the CPU, start the job with torchrun.'
        )


@contextlib.contextmanager
def applying_sync_bn(model: torch.nn.Module, cfg: Any) -> Iterator[torch.nn.Module]:
    """Apply a config's ``sync_bn``, and hide it meanwhile from MMEngine, which would apply its own.

    On the CPU, ours also takes the place of each ``SyncBatchNorm``.
    """
    sync_bn = cfg.get('sync_bn')
    if not isinstance(sync_bn, bool | None):
        check_choice('sync_bn, unless it is True or False,', sync_bn, ('torch', 'mmcv'))
    if not torch.cuda.is_available():
        names = [name for name, m in model.named_modules() if isinstance(m, torch.nn.SyncBatchNorm)]
        model = revert_sync_batchnorm(model)
        for name in names:
            synchronise_batch_norm(model.get_submodule(name))
    if sync_bn:
        synchronise_batch_norm(model)
    hidden = {} if sync_bn is None else {'sync_bn': cfg.pop('sync_bn')}
    yield model
    cfg.update(hidden)


def follow_global_batch(runner: Any, loader_cfg: Any, loader: Any) -> None:
    """Where the global batch is the same on any number of processes, batch norm uses all of it."""
    stream = getattr(loader, 'stream', None)
    has_triplets = stream is not None and isinstance(stream.sampler, TripletSampler)
    if isinstance(loader_cfg, Mapping):
        is_fixed = has_triplets or loader_cfg.get('global_batch_size') is not None
    else:
        is_fixed = stream is not None
    if is_fixed and runner.cfg.get('sync_bn') is None:
        synchronise_batch_norm(runner.bare_model)


def end_process_group(runner: Runner) -> None:
    """Let go of the model's wrapper first, as it would keep gloo's threads alive. On a busy machine
    one of them can be late in freeing a tensor, which aborts or hangs a process that is exiting.
    """
    wait_for_all_ranks()  # rank 0 may host the store, and the others may still be using it
    if is_model_wrapper(runner.model):
        runner.model = runner.model.module
    gc.collect()
    dist.destroy_process_group()
