"""Batch norm over the rows of all processes, on the CPU and on CUDA."""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.distributed
from torch import nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from .global_batch import at_least_float32, sharing_ranks


def synchronise_batch_norm(model: nn.Module) -> None:
    """Make every batch norm in ``model`` train on the global batch.

    The modules keep their class, so their keys stay, and so does what a subclass adds, such as the
    activation in timm's.
    """
    for module in model.modules() if sharing_ranks() > 1 else ():
        if isinstance(module, _BatchNorm) and not isinstance(module, nn.SyncBatchNorm):
            vars(module)['forward'] = functools.partial(_forward, module)


def _forward(module: nn.Module, *inputs: torch.Tensor) -> torch.Tensor:
    if not module.training or sharing_ranks() == 1:
        return type(module).forward(module, *inputs)
    with _GlobalStatistics():
        return type(module).forward(module, *inputs)


class _GlobalStatistics(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if func is F.batch_norm else func)(*args, **(kwargs or {}))


def _batch_norm(
    x: torch.Tensor,
    running_mean: torch.Tensor | None,
    running_var: torch.Tensor | None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> torch.Tensor:
    """``F.batch_norm`` with the statistics of all ranks' ``x``."""
    if not training:
        return F.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    with torch.no_grad():
        # Several times faster than var_mean on channels-last maps.
        own = torch.batch_norm_update_stats(at_least_float32(x), None, None, 0.0)
        mean, var = own[0].double(), own[1].double()
        sums = torch.stack([torch.ones_like(mean), mean, var + mean**2]) * (x.numel() / len(mean))
        torch.distributed.all_reduce(sums)
        count, mean = sums[0], sums[1] / sums[0]
        var = (sums[2] / count - mean**2).clamp(min=0)
        count, mean, var = torch.stack([count, mean, var]).to(own[0].dtype)
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(var * count / (count - 1).clamp(min=1), momentum)
    weight = torch.ones_like(mean) if weight is None else weight
    bias = torch.zeros_like(mean) if bias is None else bias
    x, weight, bias = _ThroughStatistics.apply(x, weight, bias, mean, var, count, eps)
    return F.batch_norm(x, mean, var, weight, bias, eps=eps)


class _ThroughStatistics(torch.autograd.Function):
    """Stands before a batch norm that takes its statistics as constants, and adds their gradient.

    That is an affine function of the normalised input, whose slope and offset are the gradients of
    the norm's weight and bias, summed over the ranks.
    """

    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, *statistics: Any) -> tuple[Any, ...]:
        ctx.save_for_backward(x, weight, *statistics[:3])
        ctx.eps = statistics[3]
        return x.view_as(x), weight.view_as(weight), bias.view_as(bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_x: Any, of_weight: Any, of_bias: Any) -> tuple[Any, ...]:
        if ctx.needs_input_grad[0]:
            x, weight, mean, var, count = ctx.saved_tensors
            sums = torch.stack([of_weight, of_bias])
            torch.distributed.all_reduce(sums)
            slope, offset = sums * (-weight * (var + ctx.eps).rsqrt() / count)
            of_x = F.batch_norm(x, mean, var, slope, offset, eps=ctx.eps).add_(of_x)
        return of_x, of_weight, of_bias, None, None, None, None
