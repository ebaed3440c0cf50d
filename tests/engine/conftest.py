import pytest

from tests.engine.jobs import train
from tests.support import write_identities

CONFIG = """
def data(split, *steps, **more):
    return dict(type='ReIDDataset', data_root={root!r}, split=split, **more,
                pipeline=[dict(type='LoadImageFromFile'), *steps, dict(type='PackBatch')])

train_dataloader = dict(dataset=data(
    'train', dict(type='RandomFlip', prob=0.5), dict(type='RandomPadCrop', padding=2),
    triplet_sampler=dict(num_ids=4, ins_per_id=2)))
val_dataloader = test_dataloader = dict(batch_size=5, dataset=data(
    'val', val_share=0.25, test_share=0))
del data
val_evaluator = test_evaluator = dict(type='ReIDMetric')
custom_imports = dict(imports=['tests.engine.parts'])
model = dict(type='ReIDModel', backbone=dict(type='DropoutNet'), num_classes='auto')
optim_wrapper = dict(optimizer=dict(type='Adam', lr=0.01))
param_scheduler = [dict(type='CosineAnnealingLR', by_epoch=False),
                   dict(type='ExponentialLR', gamma=0.5)]
train_cfg = dict(by_epoch=True, max_epochs=3)
val_cfg = test_cfg = dict()
randomness = dict(seed=0)
default_hooks = dict(checkpoint=dict(
    type='CheckpointHook', by_epoch=False, interval=5, max_keep_ckpts=2, save_best='mAP'))
custom_hooks = [dict(type='KillHook')]
"""


@pytest.fixture(scope='session')
def config(tmp_path_factory):
    """A tiny job of 3 epochs with 7 steps each."""
    folder = tmp_path_factory.mktemp('job')
    path = folder / 'tiny.py'
    path.write_text(CONFIG.format(root=str(write_identities(folder / 'data'))))
    return path


@pytest.fixture(scope='session')
def whole(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp('whole')
    assert train(config, folder, '--cfg-options', 'default_hooks.checkpoint.max_keep_ckpts=-1') == 0
    return folder
