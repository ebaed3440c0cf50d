import pickle
from pathlib import Path

import numpy as np
import pytest
from mmengine.dataset import ConcatDataset, RepeatDataset
from torch import nn

from mmdata_ext.datasets import ClassificationDataset, MixedDataset, ReIDDataset
from mmdata_ext.engine.recipe import record_recipe
from mmdata_ext.models import Classifier, LeNet5
from tests.support import write_identities


def recorded(dataset, model=None):
    return record_recipe({'model': model or dict(type='Classifier')}, nn.Identity(), {}, dataset)


@pytest.fixture(scope='module')
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp('sets')
    write_identities(root / 'a/train', 2, 2)
    write_identities(root / 'b/train', 3, 2)
    for name in 'ab':
        write_identities(root / name / 'val', 2, 2)
    (root / 'b/train/person00').rename(root / 'b/train/other')
    (root / 'b/val/person00').rename(root / 'b/val/other')
    return root / 'a', root / 'b'


def test_each_label_of_a_mix_has_the_name_that_it_is_trained_with(folders):
    sets = [ClassificationDataset(folder, 'train') for folder in folders]
    mix = MixedDataset(sets, [1, 1])
    names = recorded(mix)['classes']
    assert len(names) == 4
    for item in map(mix.__getitem__, range(len(mix))):
        assert names[item['gt_label']] == Path(item['img_path']).parent.name
    assert recorded(RepeatDataset(sets[0], 2))['classes'] == ['person00', 'person01']


def test_identities_of_joined_sets_get_different_names(folders):
    sets = [ReIDDataset(data_root=folder, split='train') for folder in folders]
    assert recorded(sets[0])['classes'] == ['person00', 'person01']
    assert {'person01 (set 1)', 'person01 (set 2)'} < set(recorded(ConcatDataset(sets))['classes'])


def test_a_config_becomes_built_in_types_or_is_left_out(folders):
    dataset = ClassificationDataset(folders[0], 'train')
    model = dict(type=Classifier, backbone=dict(type=LeNet5, a=np.int64(1), b=Path('x'), c=(1, 2)))
    plain = recorded(dataset, model)['model']
    assert plain['type'] == 'mmdata_ext.Classifier' and b'numpy' not in pickle.dumps(plain)
    assert plain['backbone'] == dict(type='mmdata_ext.LeNet5', a=1, b='x', c=(1, 2))
    assert recorded(dataset, dict(type='Classifier', backbone=LeNet5())) is None
