import pickle
import random

import numpy as np
import pytest
import torch
from mmengine.dataset import Compose

from mmdata_ext.core.batch import RowsDropped, take_rows
from mmdata_ext.keys import seed_globals, spread
from mmdata_ext.transforms import Pipeline

KEYS = spread(0, np.arange(16))
IMAGE = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
FLIP = dict(type='RandomFlip', prob=0.5)


def make_batch():
    return {'img': np.stack([IMAGE] * 16), 'gt_label': np.arange(16)}


def draw(row):
    return {**row, 'draws': np.array([np.random.rand(), random.random(), torch.rand(1).item()])}


def test_anybodys_transforms_depend_on_the_key_alone():
    resize = dict(type='RandomResize', scale=(12, 12), ratio_range=(0.5, 2))
    pipeline = Pipeline([FLIP, resize, dict(type='RandomPadCrop', padding=2), draw])
    seed_globals(1)
    whole, after = pipeline.run(make_batch(), KEYS), draw({})['draws']
    seed_globals(1)
    assert np.array_equal(draw({})['draws'], after)
    assert len(np.unique(whole['draws'])) == 48 and len({i.shape for i in whole['img']}) > 4
    rows = np.array([9, 3])
    part = pipeline.run(take_rows(make_batch(), rows), KEYS[rows])
    assert np.array_equal(part['draws'], whole['draws'][rows])
    assert all(np.array_equal(i, whole['img'][row]) for i, row in zip(part['img'], rows))


def test_the_same_transform_twice_draws_twice():
    flipped = Pipeline([dict(type='RandomFlipImages')] * 2).run(make_batch(), KEYS)['img']
    assert 0 < (flipped == IMAGE).all(axis=(1, 2, 3)).sum() < 16


@pytest.mark.parametrize('compose', [Compose, Pipeline])
def test_one_sample_through_both_kinds_of_transform(compose):
    steps = [dict(FLIP, prob=1.0), dict(type='RandomFlipImages', prob=1, direction='vertical')]
    item = compose([*steps, dict(type='PackBatch')])({'img': IMAGE, 'gt_label': 3})
    assert np.array_equal(item['inputs'], IMAGE[::-1, ::-1, ::-1].transpose(2, 0, 1))
    assert item['gt_label'] == 3


def test_dropped_rows_are_reported():
    pipeline = Pipeline([lambda row: row if row['gt_label'] % 8 else None, dict(type='PackBatch')])
    with pytest.raises(RowsDropped) as caught:
        pipeline.run(make_batch(), KEYS)
    assert pickle.loads(pickle.dumps(caught.value)).slots.tolist() == [0, 8]
    assert pipeline({'img': IMAGE, 'gt_label': 0}) is None


@pytest.mark.parametrize('share', [False, True])
def test_a_broadcaster_takes_a_triplet_group(share):
    broadcast = dict(type='TransformBroadcaster', share_random_params=share, transforms=[FLIP])
    pipeline = Pipeline([broadcast, lambda group: group['img']], grouped=True)
    images = pipeline.pack_group(pipeline.run(make_batch(), KEYS), KEYS)
    assert len(images) == 16 and len({image.tobytes() for image in images}) == (1 if share else 2)
