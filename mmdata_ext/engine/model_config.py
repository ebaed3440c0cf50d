"""Make the config that tests a model file on some data, from the file's own description."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..codecs.checkpoints import load_checkpoint
from ..datasets import MNIST, PCAM, FashionMNIST
from ..errors import ConfigError
from ..storage.paths import is_url
from .checkpoints import find_checkpoint
from .config import shipped_configs
from .recipe import Recipe, loading_steps
from .several_sets import name_of_data

_CONFIG_SUFFIXES = ('.py', '.json', '.yaml', '.yml')


def names_a_model(name: str) -> bool:
    """Whether an argument that may be a config is a checkpoint or a work folder."""
    if name.endswith(_CONFIG_SUFFIXES) or (shipped_configs() / f'{name}.py').is_file():
        return False
    return os.path.exists(name) or is_url(name) or name.endswith(('.pth', '.pt'))


def config_of_model(model: str, data_root: str | None) -> Config:
    """Its test pipeline, and its task's dataset and metric, on the test split of ``data_root``."""
    if not data_root:
        raise ConfigError(f'Name the data to test on: mmdata test {model} --data-root DIR')
    path = find_checkpoint(model)
    recipe = Recipe.required_of(load_checkpoint(path), path)
    if recipe.pipeline is None:
        raise ConfigError(f'{path} has no test pipeline. Use: mmdata test CONFIG {model}')
    data_root = os.path.expanduser(data_root)
    dataset, evaluator, batch_size = _parts_for(recipe, data_root)
    dataset |= dict(data_root=data_root, split='test')
    loader = dict(batch_size=batch_size, num_workers='auto', dataset=dataset)
    return Config(
        dict(
            model=recipe.model,
            default_scope=recipe.scope or 'mmengine',
            load_from=str(path),
            test_dataloader=loader,
            test_evaluator=evaluator,
            work_dir=str(Path('work_dirs', f'{Path(model).stem}_on_{name_of_data(loader)}')),
            randomness=dict(seed=0),
            default_hooks=dict(
                logger=dict(type='LoggerHook', interval=100, log_metric_by_epoch=False)
            ),
            log_processor=dict(by_epoch=False),
        )
    )


def _parts_for(recipe: Recipe, data_root: str) -> tuple[dict[str, Any], dict[str, Any], int]:
    """The dataset, the metric and the batch size."""
    loading = loading_steps(recipe.image_shape) if recipe.image_shape else []
    steps = [*loading, *(recipe.pipeline or ())]
    if 'sources' in recipe.model:
        audio = {
            k: v for k, v in recipe.model.items() if k in ('sources', 'sample_rate', 'channels')
        }
        songs = dict(type='mmdata_ext.StemDataset', test_mode=True, segment_seconds=10, **audio)
        return {**songs, 'pipeline': steps}, dict(type='mmdata_ext.SDRMetric'), 2
    if recipe.classes:
        images: dict[str, Any] = dict(type='mmdata_ext.ClassificationDataset', pipeline=steps)
        images['classes'] = recipe.classes
        for kind in (MNIST, FashionMNIST, PCAM):  # which are files of arrays, with no layout
            stem = re.split(r'-idx|\.', kind.FILES['test'][0].name)[0]
            is_its_model = list(kind.METAINFO['classes']) == recipe.classes
            if is_its_model and any(Path(data_root).rglob(f'{stem}*')):
                name = f'mmdata_ext.{kind.__name__}'
                images = dict(type=name, download=False, pipeline=recipe.pipeline)
        return images, dict(type='mmdata_ext.ClassificationMetric'), 32
    people = dict(type='mmdata_ext.ReIDDataset', pipeline=steps)
    return people, dict(type='mmdata_ext.ReIDMetric'), 32
