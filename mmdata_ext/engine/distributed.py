"""Start the process group, and keep ranks in step when one of them fails."""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from mmengine.dist import broadcast_object_list, init_dist, is_main_process

from ..errors import ConfigError
from ..io.ranks import describe_error, rebuild_error

_Result = TypeVar('_Result')


def detect_launcher() -> str:
    return 'pytorch' if {'RANK', 'WORLD_SIZE', 'MASTER_ADDR'} <= os.environ.keys() else 'none'


def start_process_group(launcher: str, dist_cfg: Mapping[str, Any]) -> None:
    """MMEngine's own start-up selects a CUDA device, so the CPU gets a gloo group here."""
    if dist.is_initialized():
        return
    if launcher == 'pytorch' and detect_launcher() == 'none':
        raise ConfigError(
            '--launcher pytorch needs torchrun: torchrun --nproc_per_node=2 tools/train.py ...'
        )
    if torch.cuda.is_available():
        init_dist(launcher, **dist_cfg)
    elif launcher == 'pytorch':
        dist.init_process_group(
            'gloo', timeout=datetime.timedelta(seconds=dist_cfg.get('timeout', 1800))
        )
    else:
        raise ConfigError(
            f'--launcher {launcher} needs CUDA. On the CPU, start the job with torchrun.'
        )


def from_rank_zero(compute: Callable[[], _Result]) -> _Result:
    """Run ``compute`` on rank 0. Every rank gets its result, or its error."""
    outcome: list[Any] = [None, None]
    if is_main_process():
        try:
            outcome[0] = compute()
        except Exception as error:
            broadcast_object_list([None, describe_error(error)])
            raise
    broadcast_object_list(outcome)
    if outcome[1]:
        raise rebuild_error(outcome[1])
    return outcome[0]
