"""Notice numbers that are not finite, and say where to look."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.optim import OptimWrapperDict

from ..errors import TrainingError

# A gradient scaler skips the update of a step that overflowed float16, and halves its scale.
SKIPPED_STEPS = 32


def has_finite_losses(outputs: Any) -> bool:
    logged = outputs.items() if isinstance(outputs, Mapping) else ()
    return all(torch.as_tensor(value).isfinite().all() for name, value in logged if 'loss' in name)


def bad_steps_allowed(optim_wrapper: Any) -> int:
    """How many steps in a row may have a loss that is not finite."""
    several = isinstance(optim_wrapper, OptimWrapperDict)
    wrappers = optim_wrapper.values() if several else [optim_wrapper]
    scalers = [getattr(wrapper, 'loss_scaler', None) for wrapper in wrappers]  # any library's
    return SKIPPED_STEPS if any(scaler and scaler.is_enabled() for scaler in scalers) else 0


def weights_not_finite(model: torch.nn.Module) -> set[str]:
    tensors = (*model.named_parameters(), *model.named_buffers())
    return {name for name, t in tensors if t.is_floating_point() and not t.isfinite().all()}


def diverged(runner: Any, what: str, step: int) -> TrainingError:
    """The error for a value that stopped being finite at ``step``, which counts from 0."""
    config = Path(runner.work_dir, config_name(runner))
    browse = ['mmdata', 'browse', str(config), '--step', str(step), '--seed', str(runner.seed)]
    if runner.world_size > 1 and (each := runner.cfg.get('train_dataloader', {}).get('batch_size')):
        browse += ['--cfg-options', f'train_dataloader.batch_size={each * runner.world_size}']
    last = runner.message_hub.get_info('last_ckpt')
    return TrainingError(
        f'{what} is not finite at step {step} (counted from 0), so training has stopped. '
        f'{f"The last good checkpoint is {last}" if last else "No checkpoint had been saved"}. '
        f'Lower the learning rate, or look for a fault in that batch:\n  {shlex.join(browse)}'
    )


def config_name(runner: Any) -> str:
    """The name of the config's copy in the work folder, as MMEngine chooses it."""
    return Path(runner.cfg.filename).name if runner.cfg.filename else f'{runner.timestamp}.py'
