"""An override of MMEngine's methods does what it does on a plain ``BaseDataset``."""

import copy
import os
import pickle

import numpy as np
import pytest
from mmengine.dataset import BaseDataset
from PIL import Image

from mmdata_ext import Stream
from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from tests.layout_support import write
from tests.support import assert_batches_equal

LOAD = [dict(type='LoadImages'), dict(type='ResizeImages', height=4, width=2)]
TRIPLETS = dict(num_ids=4, ins_per_id=2)


@pytest.fixture(scope='module')
def root(tmp_path_factory):
    """24 images of 6 identities. An image's pixels are its number; in other/, that plus 100."""
    root = tmp_path_factory.mktemp('contract')
    for folder, offset in (('images', 0), ('other', 100)):
        (root / folder).mkdir()
        for number in range(24):
            Image.new('RGB', (2, 4), (number + offset,) * 3).save(root / folder / f'{number}.png')
    write(root / 'list.txt', *(f'{number}.png {number // 4}' for number in range(24)))
    return root


class Plain(BaseDataset):
    """What a user would write without us."""

    def load_data_list(self):
        with open(self.ann_file) as file:
            raw = [dict(img_path=path, gt_label=int(label)) for path, label in map(str.split, file)]
        parsed = map(self.parse_data_info, raw)
        return [row for own in parsed for row in (own if isinstance(own, list) else [own])]


def elsewhere(row):
    return row['img_path'].replace('images', 'other')


class EditsRows:
    def load_data_list(self):
        rows = super().load_data_list()
        for row in rows:
            row['gt_label'] = min(row['gt_label'], 4)
        return rows


class ChangesTheList:
    def load_data_list(self):
        rows = super().load_data_list()
        assert type(rows) is list
        rows.append({**rows[0], 'img_path': elsewhere(rows[0])})
        rows.sort(key=lambda row: -row['gt_label'])
        return rows[2:] + rows[:1]


class ParsesIntoSeveral:
    def parse_data_info(self, raw):
        row = super().parse_data_info(raw)
        return [row, {**row, 'img_path': elsewhere(row)}] * (row['gt_label'] != 2)


class Filters:
    def filter_data(self):
        self.data_list[0]['gt_label'] = 5
        return [row for row in super().filter_data() if row['gt_label'] != 1]


class ChangesLabels:
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.largest = 3

    def get_data_info(self, idx):
        info = super().get_data_info(idx)
        return {**info, 'gt_label': self.largest - min(info['gt_label'], self.largest)}


class ChangesPaths:
    def get_data_info(self, idx):
        info = super().get_data_info(idx)
        return {**info, 'img_path': elsewhere(info)} if idx % 2 else info


class AssignsTheList:
    def __init__(self, **arguments):
        super().__init__(serialize_data=False, **arguments)
        extra = [{**self.data_list[5], 'gt_label': 0}]
        self.data_list = self.data_list[4:] + extra


class EditsTheListLater:
    def __init__(self, **arguments):
        super().__init__(serialize_data=False, **arguments)
        rows = self.data_list
        assert len(self) == len(rows) and self[0] is not None
        del rows[:4]
        rows[0]['img_path'] = elsewhere(rows[0])
        rows[1].update(gt_label=5)


OVERRIDES = [
    *(EditsRows, ChangesTheList, ParsesIntoSeveral, Filters),
    *(ChangesLabels, ChangesPaths, AssignsTheList, EditsTheListLater),
]


def build(root, *bases, **arguments):
    kind = type('Subclass', bases, {'__module__': __name__})
    prefix = dict(img_path='images')
    return kind(data_root=str(root), ann_file='list.txt', data_prefix=prefix, **arguments)


def expected(root, override):
    """Each row's pixel value and label."""
    plain = build(root, override, Plain)
    rows = [plain[index] for index in range(len(plain))]
    return [(Image.open(row['img_path']).getpixel((0, 0))[0], row['gt_label']) for row in rows]


def found(columns):
    pixels = [int(image[0, 0, 0]) for image in columns['img']]
    return list(zip(pixels, map(int, columns['gt_label'])))


@pytest.mark.parametrize('cache', [False, True])
@pytest.mark.parametrize('kind', [ReIDDataset, ClassificationDataset])
@pytest.mark.parametrize('override', OVERRIDES)
def test_items_and_batches_are_those_of_a_plain_dataset(override, kind, cache, root):
    rows, ours = expected(root, override), build(root, override, kind, pipeline=LOAD, cache=cache)
    items = [ours[index] for index in range(len(ours))]
    assert found({name: [item[name] for item in items] for name in items[0]}) == rows
    batch = Stream(ours, len(rows), shuffle=False)[0]
    assert found(batch) == rows
    assert [ours.get_cat_ids(index) for index in range(len(rows))] == [[row[1]] for row in rows]
    if kind is ReIDDataset:
        pids, places = np.unique([label for _, label in rows], return_inverse=True)
        assert ours.pids.tolist() == pids.tolist() and ours.facts()['num_classes'] == len(pids)
        assert [item['class_index'] for item in items] == places.tolist()
        assert batch['class_index'].tolist() == places.tolist()


@pytest.mark.parametrize('override', OVERRIDES)
def test_triplets_are_drawn_from_the_rows_of_a_plain_dataset(override, root):
    rows = expected(root, override)
    ours = build(root, override, ReIDDataset, pipeline=LOAD, cache=True, triplet_sampler=TRIPLETS)
    stream = Stream(ours)
    assert found(ours.prepare_data(3))[0] == rows[3]
    for group in (ours.prepare_data(3), ours[7], stream[0], stream[5]):
        assert found(group) == [rows[index] for index in group['sample_idx']]
        labels = np.reshape(group['gt_label'], (4, 2))
        assert (labels[:, 0] == labels[:, 1]).all() and len(set(labels[:, 0])) == 4
        assert ours.pids[group['class_index']].tolist() == labels.ravel().tolist()


class Inverts:
    def prepare_data(self, idx):
        item = super().prepare_data(idx)
        return {**item, 'img': 255 - np.array(item['img'])}


class InvertsItems:
    def __getitem__(self, idx):
        item = super().__getitem__(idx)
        return {**item, 'img': 255 - np.array(item['img'])}


@pytest.mark.parametrize('override', [Inverts, InvertsItems])
@pytest.mark.parametrize('shape', [dict(triplet_sampler=TRIPLETS), {}])
def test_prepare_data_takes_effect_in_batches_for_any_number_of_ranks(override, shape, root):
    size = None if shape else 8
    usual = Stream(build(root, ReIDDataset, pipeline=LOAD, **shape), size)[2]
    ours = build(root, override, ReIDDataset, pipeline=LOAD, **shape)
    inverted = [(255 - pixel, label) for pixel, label in found(usual)]
    assert found(Stream(ours, size)[2]) == inverted
    halves = [found(Stream(ours, size, rank=rank, world_size=2)[2]) for rank in range(2)]
    assert halves[0] + halves[1] == inverted


class TakesNeighbours:
    def triplet_sampling(self, pos_pid, num_ids=8, ins_per_id=4):
        pids = (pos_pid + np.arange(num_ids)) % len(self.pids)
        rows = [row for pid in pids for row in np.random.choice(self.index_dic[pid], ins_per_id)]
        infos = [copy.deepcopy(self.get_data_info(row)) for row in rows]
        return {name: [info[name] for info in infos] for name in infos[0]}


def test_triplet_sampling_decides_the_group_and_the_batch(root):
    ours = build(root, TakesNeighbours, ReIDDataset, pipeline=LOAD, triplet_sampler=TRIPLETS)
    assert ours[20]['gt_label'] == [5, 5, 0, 0, 1, 1, 2, 2]
    for step in range(3):
        batch = Stream(ours)[step]
        assert (np.diff(batch['gt_label'][::2]) % 6 == 1).all()
        assert all(pixel // 4 == label for pixel, label in found(batch))
        assert_batches_equal(batch, Stream(ours)[step])


def test_triplet_sampling_alone_gives_a_dict_of_lists(root):
    group = build(root, ReIDDataset).triplet_sampling(4, num_ids=3, ins_per_id=5)
    assert group['gt_label'][:5] == [4] * 5 and len(set(group['gt_label'])) == 3
    assert len(group['img_path']) == 15 and all(map(os.path.isfile, group['img_path']))


def test_an_edited_list_survives_pickling_and_leaves_subsets_alone(root):
    ours = ReIDDataset(data_root=root, ann_file='list.txt', data_prefix=dict(img_path='images'))
    subset = ours.get_subset(4)
    ours.data_list[0]['gt_label'] = 9
    assert pickle.loads(pickle.dumps(ours))[0]['gt_label'] == 9 and subset[0]['gt_label'] == 0
