"""Mixed precision on the CPU, which MMEngine's ``AmpOptimWrapper`` refuses."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch
from mmengine.config import Config
from mmengine.optim import AmpOptimWrapper, OptimWrapper

from ..errors import ConfigError
from ..registry import OPTIM_WRAPPERS, register, type_of
from .config import give_optimizer


@register(OPTIM_WRAPPERS)
class CPUAmpOptimWrapper(OptimWrapper):
    """Runs the forward pass in bfloat16, whose range needs no loss scaling."""

    @contextlib.contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast('cpu', torch.bfloat16):
            yield


def enable_amp(cfg: Config) -> None:
    give_optimizer(cfg)
    if type_of(OPTIM_WRAPPERS, cfg.optim_wrapper, OptimWrapper) not in (
        OptimWrapper,
        AmpOptimWrapper,
    ):
        kind = cfg.optim_wrapper.type
        raise ConfigError(f'--amp cannot change optim_wrapper.type={kind}. Leave the flag out.')
    if torch.cuda.is_available():
        cfg.optim_wrapper.type = 'AmpOptimWrapper'
    else:
        cfg.optim_wrapper.type = 'mmdata_ext.CPUAmpOptimWrapper'
        for key in ('loss_scale', 'dtype'):
            cfg.optim_wrapper.pop(key, None)
