"""Components that the tiny job's config imports."""

import os
import signal

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, MODELS


@MODELS.register_module()
class DropoutNet(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout(0.3))


@HOOKS.register_module()
class KillHook(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if str(runner.iter) == os.environ.get('KILL_AT_STEP'):
            os.kill(os.getpid(), signal.SIGKILL)
