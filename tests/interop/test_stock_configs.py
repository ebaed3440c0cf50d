"""mmpretrain's and mmdet's own configs, on our datasets, under their runner and ours."""

import importlib.util
import json
import math
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, run, write_identities

HEADER = """
_base_ = {base!r}
custom_imports = dict(imports=['mmdata_ext'])
randomness = dict(seed=0)
"""
OUR_RUNNER = "runner_type = 'mmdata_ext.StreamRunner'\n"

LENET = """
ours = dict(type='mmdata_ext.MNIST', data_prefix={folder!r}{more})
train_dataloader = dict(dataset=ours)
val_dataloader = test_dataloader = dict(dataset=ours)
train_cfg = dict(max_epochs=1)
"""
SHORT = """
train_dataloader = dict(batch_size=16, num_workers=0, dataset=dict(ours, indices=5000))
val_dataloader = dict(num_workers=0, dataset=dict(ours, indices=500))
"""
BATCH_LENET = """, pipeline=[
    dict(type='mmdata_ext.ResizeImages', height=32, width=32),
    dict(type='mmdata_ext.PackDataSamples'),
]"""

REID = """
ours = dict(type='mmdata_ext.ReIDDataset', data_root={folder!r}{more})
train_dataloader = dict(dataset=ours)
val_dataloader = test_dataloader = dict(dataset=ours)
model = dict(init_cfg=None)  # it would download weights
train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=2, val_interval=2)
"""
BATCH_REID = """, pipeline=[
    dict(type='mmdata_ext.LoadImages'),
    dict(type='mmdata_ext.ResizeImages', height=64, width=32),
    dict(type='mmdata_ext.PackDataSamples', library='mmdet', label='class_index'),
]"""
SMALL_GROUPS = """
train_dataloader = dict(dataset=dict(ours, triplet_sampler=dict(num_ids=3, ins_per_id=2)))
"""
SMALL_INPUT = 'model.update(neck=dict(kernel_size=(2, 1)))\n'
SAME = {
    'mmpretrain': (
        'resnet/resnet18_8xb32_in1k.py',
        """
data = dict(type='CustomDataset', data_root={folder!r} + '/reid/imgs')
for loader in (_base_.train_dataloader, _base_.val_dataloader, _base_.test_dataloader):
    loader.dataset.pop('split', None)
    loader.update(batch_size=4, num_workers=0, persistent_workers=False)
    loader.dataset.update(data)
del loader
model = dict(head=dict(num_classes=5))
train_cfg = dict(max_epochs=2)
param_scheduler = dict(milestones=[1])
auto_scale_lr = dict(enable=True)
""",
    ),
    'mmdet': (
        'reid/reid_r50_8xb32-6e_mot17train80_test-mot17val20.py',
        """
ours = dict(type='mmdata_ext.ReIDDataset', data_root={folder!r})
idle = dict(num_workers=0, persistent_workers=False)
train_dataloader = dict(idle, dataset=dict(ours, triplet_sampler=dict(num_ids=2, ins_per_id=2)))
val_dataloader = test_dataloader = dict(idle, dataset=dict(data_root={folder!r}))
test_evaluator = dict(metric_options=dict(rank_list=[1, 5], max_rank=5))
model = dict(init_cfg=None, backbone=dict(depth=18), head=dict(in_channels=512))
train_cfg = dict(max_epochs=2)
""",
    ),
}


def stock(package, name):
    return str(Path(importlib.util.find_spec(package).origin).parent / '.mim/configs' / name)


def train(folder, base, variants):
    paths = [folder / f'{name}.py' for name in variants]
    for path, text in zip(paths, variants.values()):
        path.write_text(HEADER.format(base=base) + text)
    run(ROOT / 'tests/interop/run_configs.py', *paths)
    return {path.stem: json.loads(path.with_suffix('.json').read_text()) for path in paths}


@pytest.fixture(scope='module')
def lenet(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp('lenet')
    data = str(shutil.copytree(real_data / 'mnist', folder / 'mnist'))
    plain, batched = (LENET.format(folder=data, more=more) for more in ('', BATCH_LENET))
    variants = {
        'whole': plain,
        'theirs': plain.replace('mmdata_ext.MNIST', 'MNIST') + SHORT,
        'stock_runner': plain + SHORT,
        'our_runner': plain + SHORT + OUR_RUNNER,
        'stock_runner_packed': batched + SHORT,
        'our_runner_packed': batched + SHORT + OUR_RUNNER,
    }
    return train(folder, stock('mmpretrain', 'lenet/lenet5_mnist.py'), variants)


@pytest.fixture(scope='module')
def reid(tmp_path_factory):
    folder = tmp_path_factory.mktemp('reid')
    images = write_identities(folder / 'data/reid/imgs', identities=15, images=4)
    names = sorted(path.relative_to(images).as_posix() for path in images.rglob('*.png'))
    lines = [f'{name} {at // 4}\n' for at, name in enumerate(names)]
    (images.parent / 'meta').mkdir()
    (images.parent / 'meta/train_80.txt').write_text(''.join(lines[:36]))
    (images.parent / 'meta/val_20.txt').write_text(''.join(lines[36:]))
    plain, batched = (REID.format(folder=str(folder / 'data'), more=m) for m in ('', BATCH_REID))
    small_groups = plain + SMALL_GROUPS
    variants = {
        'stock_runner': plain,
        'our_runner': small_groups + OUR_RUNNER,
        'our_runner_packed': batched + SMALL_INPUT + OUR_RUNNER,
    }
    base = stock('mmdet', 'reid/reid_r50_8xb32-6e_mot17train80_test-mot17val20.py')
    return train(folder, base, variants)


def owners(variant, library):
    return ['mmdata_ext' if variant.startswith('our') else 'mmengine', 'mmdata_ext', library]


@pytest.mark.parametrize(
    'variant', ['stock_runner', 'our_runner', 'stock_runner_packed', 'our_runner_packed']
)
def test_lenet_learns_from_a_part(lenet, variant):
    assert lenet[variant]['classes'] == owners(variant, 'mmpretrain')
    assert lenet[variant]['val/accuracy/top1'] > 75


def test_lenet_learns_real_mnist_in_one_epoch(lenet):
    assert lenet['whole']['val/accuracy/top1'] > 90


def test_lenet_trains_exactly_as_on_their_dataset(lenet):
    assert lenet['theirs']['classes'][1] == 'mmpretrain'
    for name in ('train/loss', 'val/accuracy/top1'):
        assert lenet['stock_runner'][name] == lenet['theirs'][name]


@pytest.mark.parametrize('variant', ['stock_runner', 'our_runner', 'our_runner_packed'])
def test_reid_steps_and_evaluates(reid, variant):
    values = reid[variant]
    assert values['classes'] == owners(variant, 'mmdet')
    assert math.isfinite(values['train/triplet_loss'] + values['train/ce_loss'])
    assert values['val/reid-metric/mAP'] > 0.5, 'colour tells them apart; chance is about 0.25'


@pytest.mark.parametrize('library', ['mmpretrain', 'mmdet'])
def test_both_runners_take_the_same_steps_and_give_a_checkpoint_the_same_score(tmp_path, library):
    images = write_identities(tmp_path / 'reid/imgs', identities=5, images=3)
    names = sorted(path.relative_to(images).as_posix() for path in images.rglob('*.png'))
    (tmp_path / 'reid/meta').mkdir()
    for stem in ('train_80', 'val_20'):
        lines = (f'{name} {at // 3}\n' for at, name in enumerate(names))
        (tmp_path / f'reid/meta/{stem}.txt').write_text(''.join(lines))
    base, text = SAME[library]
    config = tmp_path / 'job.py'
    config.write_text(HEADER.format(base=stock(library, base)) + text.format(folder=str(tmp_path)))
    done = run(ROOT / 'tests/interop/compare_runners.py', config)
    found = json.loads((tmp_path / 'found.json').read_text())
    assert len(set(found['ours']['rates'])) > 1 and len(found['ours']['rates']) in (8, 30)
    assert found['ours'] == found['stock'] and 'on batches' in done.stdout
