"""Components that the tiny job's config imports."""

import os
import signal

import torch
from mmengine.dist import get_rank, get_world_size
from mmengine.hooks import Hook
from mmengine.logging import MessageHub
from mmengine.model import BaseModel
from mmengine.optim import OptimWrapper
from mmengine.registry import HOOKS, MODELS, OPTIM_WRAPPERS


@MODELS.register_module()
class DropoutNet(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout(0.3))


@HOOKS.register_module()
class KillHook(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if str(runner.iter) == os.environ.get('KILL_AT_STEP'):
            os.kill(os.getpid(), signal.SIGKILL)
        is_last_rank = runner.rank == runner.world_size - 1
        if str(runner.iter) == os.environ.get('TERM_AT_STEP') and is_last_rank:
            os.kill(os.getpid(), signal.SIGTERM)


@MODELS.register_module()
class SpoiledNet(DropoutNet):
    """On the last rank, its output or its gradient is NaN in the given training steps."""

    def __init__(self, steps, gradient=False):
        super().__init__()
        self.steps, self.gradient = steps, gradient

    def forward(self, images):
        features = super().forward(images)
        step = MessageHub.get_current_instance().get_info('iter')
        if not self.training or step not in self.steps or get_rank() < get_world_size() - 1:
            return features
        if not self.gradient:
            return features * torch.nan
        features.register_hook(lambda gradient: gradient * torch.nan)
        return features


@OPTIM_WRAPPERS.register_module()
class ScalingWrapper(OptimWrapper):
    """What MMEngine's AmpOptimWrapper does on CUDA, with torch's gradient scaler for the CPU."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.loss_scaler = torch.amp.GradScaler('cpu')

    def backward(self, loss):
        super().backward(self.loss_scaler.scale(loss))

    def step(self):
        self.loss_scaler.step(self.optimizer)
        self.loss_scaler.update()


@MODELS.register_module()
class OverflowingModel(BaseModel):
    """It has no batch norm, whose statistics a NaN would spoil."""

    def __init__(self, steps):
        super().__init__()
        self.steps, self.scale = steps, torch.nn.Parameter(torch.ones(()))

    def forward(self, inputs, mode, **columns):
        step = MessageHub.get_current_instance().get_info('iter')
        return {'loss': self.scale**2 * (torch.inf if step in self.steps else 1)}
