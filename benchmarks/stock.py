"""Unchanged stock pipelines under our runner's loader, beside MMEngine's own loader."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from mmdata_ext.engine.loaders import build_loader

from . import data, peers, workloads
from .loaders import RATE, TRIPLETS
from .measure import Row, rates, reading

LOAD, PACK = dict(type='LoadImageFromFile'), dict(type='PackInputs')
FLIP = dict(type='RandomFlip', prob=0.5, direction='horizontal')


def _row(label: str, scope: str, finish: Callable, size: int, theirs: dict, **ours: Any) -> Row:
    """``ours`` changes the dataset on our side. A step reads ``size`` images."""
    training, groups = 'test' not in label, theirs.get('triplet_sampler')
    config = dict(
        batch_size=1 if groups else size, sampler=dict(type='DefaultSampler', shuffle=training)
    )
    if scope == 'mmpretrain':  # as its tools set
        config['collate_fn'] = dict(type='default_collate')
    with DefaultScope.overwrite_default_scope(scope):
        loaders = {
            'ours': build_loader(dict(config, dataset=theirs | ours), 0, training),
            'mmengine': Runner.build_dataloader(dict(config, dataset=theirs), seed=0),
        }
    jobs = {name: reading(loader) for name, loader in loaders.items()}
    jobs |= {f'{name}, preprocessed': reading(loader, finish) for name, loader in loaders.items()}
    return Row(label, RATE, rates(jobs, size, repeats=25), 'mmengine', table='stock')


def stock_reid(scratch: Path) -> Iterator[Row]:
    """On Market-1501 if ``$MMDATA_MARKET`` names it, and else on generated crops."""
    from mmdet.models import ReIDDataPreprocessor

    place = data.crops(scratch)
    if market := os.environ.get('MMDATA_MARKET'):
        files = sorted(Path(market, 'bounding_box_train').glob('*.jpg'))
        labels = np.unique([file.name[:4] for file in files], return_inverse=True)[1]
        (scratch / 'market.txt').write_text(''.join(map('{} {}\n'.format, files, labels)))
        place = dict(place, ann_file=str(scratch / 'market.txt'))
    steps = [dict(LOAD, to_float32=True), dict(type='Resize', scale=(128, 256), keep_ratio=False)]
    train = [
        dict(type='TransformBroadcaster', transforms=[*steps, FLIP]),
        dict(type='PackReIDInputs', meta_keys=('flip', 'flip_direction')),
    ]
    finish = ReIDDataPreprocessor(mean=peers.MEAN, std=peers.STD, to_rgb=True)
    for label, size, settings in (
        ('training', 32, dict(pipeline=train, triplet_sampler=TRIPLETS)),
        ('test', 1, dict(pipeline=[*steps, dict(type='PackReIDInputs')])),
        ('test, in batches of 32', 32, dict(pipeline=[*steps, dict(type='PackReIDInputs')])),
    ):
        theirs = dict(type='ReIDDataset', **place, **settings)
        yield _row(
            f'mmdet ReID, {label}', 'mmdet', finish, size, theirs, type='mmdata_ext.ReIDDataset'
        )


def stock_imagenet(scratch: Path) -> Iterator[Row]:
    from mmpretrain.models import ClsDataPreprocessor

    finish = ClsDataPreprocessor(mean=peers.MEAN, std=peers.STD, to_rgb=True)
    place = dict(data_root=str(workloads.web_photos(scratch).folder), ann_file='list.txt')
    train = [LOAD, dict(type='RandomResizedCrop', scale=224), FLIP]
    test = [LOAD, dict(type='ResizeEdge', scale=256), dict(type='CenterCrop', crop_size=224)]
    augment = dict(
        type='RandAugment', policies='timm_increasing', num_policies=2, magnitude_level=9
    )
    for label, steps, ours in (
        ('training', train, {}),
        ('test', test, {}),
        ('training, cached', train, dict(type='mmdata_ext.ClassificationDataset', cache=True)),
        ('RandAugment', [*train, augment], {}),
    ):
        theirs = dict(type='CustomDataset', **place, pipeline=[*steps, PACK])
        yield _row(f'ImageNet, {label}', 'mmpretrain', finish, 32, theirs, **ours)


def stock_small(scratch: Path) -> Iterator[Row]:
    from mmpretrain.models import ClsDataPreprocessor

    root = data.idx(scratch, 'mnist')['data_root']
    digits = dict(
        type='MNIST', data_root=root, split='train', pipeline=[dict(type='Resize', scale=32), PACK]
    )
    yield _row("LeNet's MNIST", 'mmpretrain', peers.mmpretrain_preprocessor(), 128, digits)
    images = np.random.default_rng(0).integers(0, 256, (10_000, 32, 32, 3), np.uint8)
    rows = [dict(img=image, gt_label=row % 10) for row, image in enumerate(images)]
    steps = [dict(type='RandomCrop', crop_size=32, padding=4), FLIP, PACK]
    finish = ClsDataPreprocessor(mean=peers.MEAN, std=peers.STD)
    yield _row(
        'CIFAR style',
        'mmpretrain',
        finish,
        128,
        dict(type=peers.ListDataset, rows=rows, pipeline=steps),
    )
