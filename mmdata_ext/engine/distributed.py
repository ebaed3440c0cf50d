"""Start the process group."""

from __future__ import annotations

import datetime
import os
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from mmengine.dist import init_dist

from ..errors import ConfigError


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
