"""An override gives the rows and groups that it gives on mmdet's ``ReIDDataset``."""

import importlib

import numpy as np
import pytest

from mmdata_ext.datasets import ReIDDataset
from tests.datasets import test_contract as contract
from tests.datasets.test_contract import root  # noqa: F401
from tests.interop import mmcv_ops

TRIPLETS = dict(num_ids=4, ins_per_id=2)


@pytest.fixture(scope='module')
def theirs():
    mmcv_ops.install()
    return importlib.import_module('mmdet.datasets').ReIDDataset


def pairs(columns):
    return list(zip(columns['img_path'], map(int, columns['gt_label'])))


# The overrides that mmdet's class honours: it never calls parse_data_info.
@pytest.mark.parametrize(
    'override', [contract.EditsRows, contract.ChangesTheList, contract.ChangesPaths]
)
def test_items_are_those_of_mmdet(override, theirs, root):  # noqa: F811
    peer, ours = (contract.build(root, override, kind) for kind in (theirs, ReIDDataset))
    assert len(ours) == len(peer)
    for index in range(len(peer)):
        for name in ('img_path', 'gt_label', 'img_prefix'):
            assert ours[index][name] == peer[index][name]


@pytest.mark.parametrize('bases', [(), (contract.ChangesPaths,), (contract.TakesNeighbours,)])
def test_groups_have_the_form_of_mmdets(bases, theirs, root):  # noqa: F811
    groups = [
        contract.build(root, *bases, kind, triplet_sampler=TRIPLETS).prepare_data(9)
        for kind in (theirs, ReIDDataset)
    ]
    plain = contract.build(root, *bases, theirs)
    rows = {(row['img_path'], int(row['gt_label'])) for row in map(plain.get_data_info, range(24))}
    for group in groups:
        labels = np.reshape(group['gt_label'], (4, 2))
        assert labels[0, 0] == 2 and (labels[:, 0] == labels[:, 1]).all()
        assert len(set(labels[:, 0])) == 4 and set(pairs(group)) <= rows
    assert groups[0].keys() <= groups[1].keys()
