"""What MMEngine's features need in order to work, and to resume, under our runner."""

from __future__ import annotations

import contextlib
import copy
import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from mmengine.config import Config
from mmengine.hooks import EarlyStoppingHook

from ..core.protocols import TrainingLoader
from ..datasets.foreign import adapt
from ..errors import ConfigError
from ..transforms import PackDataSamples
from .config import leaf_datasets
from .history import datasets_in

_SHARDS = 'it keeps its state in its own way, which needs FlexibleRunner'
_REFUSED = {
    'DeepSpeedOptimWrapper': _SHARDS,
    'ColossalAIOptimWrapper': _SHARDS,
    'NaiveVisualizationHook': 'it expects batches in a form that MMEngine no longer has',
}
_NEEDS = {'ApexOptimWrapper': 'apex', 'NPUProfilerHook': 'torch_npu'}


def check_parts(cfg: Mapping[str, Any]) -> None:
    """Refuse a hook or an optimizer wrapper that cannot work here."""
    hooks = (*(cfg.get('default_hooks') or {}).values(), *(cfg.get('custom_hooks') or ()))
    for part in (cfg.get('optim_wrapper'), *hooks):
        kind = part.get('type') if isinstance(part, Mapping) else None
        name = getattr(kind, '__name__', str(kind)).removeprefix('mmengine.')
        reason = _REFUSED.get(name)
        if name in _NEEDS and not importlib.util.find_spec(_NEEDS[name]):
            reason = f'it needs the package {_NEEDS[name]}'
        elif name == 'AmpOptimWrapper' and not torch.cuda.is_available():
            reason = 'it needs a GPU, and --amp gives bfloat16 on the CPU'
        if reason:
            raise ConfigError(f'{name} cannot be used: {reason}. Remove it from the config.')


def keep_stock_colours(model: Any, dataset: Any) -> None:
    """``PackDataSamples`` undoes mmdet's usual ``to_rgb=True``. Tell it where that is off."""
    if not getattr(getattr(model, 'data_preprocessor', None), 'to_rgb', True):
        for part in datasets_in(dataset):
            for step in adapt(part).declared_traits().transforms:
                if isinstance(step, PackDataSamples) and step.undoes_to_rgb:
                    step.channel_order, step.wants_rgb = 'bgr', False


@contextlib.contextmanager
def stating_batch_size(runner: Any, auto_scale_lr: Mapping[str, Any] | None) -> Iterator[None]:
    """MMEngine scales the rate by the batch of a torch loader or of a config, so give it one."""
    if not (auto_scale_lr and auto_scale_lr.get('enable')):
        yield
        return
    if 'base_batch_size' not in auto_scale_lr:
        raise ConfigError('Scaling the rate needs auto_scale_lr=dict(base_batch_size=...).')
    if isinstance(loader := runner._train_dataloader, TrainingLoader):
        size = loader.signature()['global batch size'] / runner.world_size
        runner._train_dataloader = {'batch_size': size}
    try:
        yield
    finally:
        runner._train_dataloader = loader


def _stoppers(runner: Any) -> list[EarlyStoppingHook]:
    return [hook for hook in runner.hooks if isinstance(hook, EarlyStoppingHook)]


def early_stopping_state(runner: Any) -> list[list[Any]]:
    has_stopped = getattr(runner.train_loop, 'stop_training', False)
    return [[own.wait_count, float(own.best_score), has_stopped] for own in _stoppers(runner)]


def resume_early_stopping(runner: Any, state: list[list[Any]]) -> None:
    """A run that has stopped goes on only with more patience."""
    for hook, (waited, best, has_stopped) in zip(_stoppers(runner), state):
        hook.wait_count, hook.best_score = waited, best
        is_final = waited >= hook.patience or hook.stopping_threshold is not None
        runner.train_loop.stop_training |= has_stopped and is_final


def enable_tta(cfg: Config) -> None:
    """Test with ``tta_model`` and ``tta_pipeline``. mmpretrain's default adds a mirror image."""
    if 'tta_model' not in cfg and cfg.get('default_scope') != 'mmpretrain':
        raise ConfigError(
            f'--tta needs tta_model and tta_pipeline in {cfg.filename}, or a model of mmpretrain. '
            'For a ReIDModel, set model.flip=True.'
        )
    cfg.model = {**cfg.get('tta_model', {'type': 'AverageClsScoreTTA'}), 'module': cfg.model}
    for dataset in leaf_datasets(cfg.test_dataloader):
        *steps, packer = dataset['pipeline']
        flips = [dict(type='RandomFlip', prob=prob) for prob in (1.0, 0.0)]
        both = [*steps, dict(type='TestTimeAug', transforms=[flips, [packer]])]
        dataset['pipeline'] = copy.deepcopy(cfg.get('tta_pipeline', both))
