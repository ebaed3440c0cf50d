import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from mmengine.dataset import ClassBalancedDataset, ConcatDataset, RepeatDataset
from mmengine.registry import DATASETS

from mmdata_ext import Stream
from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.errors import ConfigError, DataError, MissingFileError
from tests.support import write_identities

SIZES = {-7: 6, 3: 2, 40: 5, 10**12: 9, 41: 4, 0: 1}
TRIPLETS = dict(num_ids=3, ins_per_id=4)


def listed(folder, name='list.txt', **kwargs):
    lines = [f'{name}-{pid}/{i}.jpg {pid}\n' for i in range(9) for pid, n in SIZES.items() if i < n]
    (folder / name).write_text(''.join(lines))
    return ReIDDataset(data_root=folder, ann_file=name, **kwargs)


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def rows(root, split):
    dataset = DATASETS.build(dict(type='ReIDDataset', data_root=root, split=split))
    assert all(Path(item['img_path']).is_file() for item in dataset)
    return [(item['gt_label'], item['camera']) for item in dataset]


def assert_triplet_group(labels, paths, sizes, num_ids=3):
    labels = np.reshape(labels, (num_ids, 4))
    assert (labels == labels[:, :1]).all()
    assert len(set(labels[:, 0])) == num_ids
    for label, own in zip(labels[:, 0], np.reshape(paths, (num_ids, 4))):
        assert len(set(own)) == min(4, sizes[label])
        assert all(f'-{label}/' in path for path in own)


def test_items_keep_the_files_identity_beside_a_dense_one(tmp_path):
    dataset = listed(tmp_path, data_prefix=dict(img_path='imgs'))
    assert dataset[3]['img_path'] == f'{tmp_path}/imgs/list.txt-{10**12}/0.jpg'
    assert (dataset[3]['gt_label'], dataset[3]['class_index']) == (10**12, 5)
    assert {pid: len(own) for pid, own in dataset.index_dic.items()} == SIZES
    assert dataset.facts() == {'num_classes': 6}
    assert listed(tmp_path, data_prefix=dict(img_path=None))[0]['gt_label'] == -7


@pytest.mark.parametrize('indices', [None, list(range(26, 5, -1))])
def test_a_group_is_anchored_on_its_item(tmp_path, indices):
    plain = listed(tmp_path, indices=indices)
    sizes = Counter(item['gt_label'] for item in plain)
    dataset = listed(tmp_path, indices=indices, triplet_sampler=TRIPLETS)
    for index in range(len(dataset)):
        group = dataset[index]
        assert group['img_path'][0] == plain[index]['img_path']
        assert_triplet_group(group['gt_label'], group['img_path'], sizes)


@pytest.mark.parametrize(
    'wrap', [lambda d: d, lambda d: RepeatDataset(d, 3), lambda d: ClassBalancedDataset(d, 0.5)]
)
def test_stream_batches_are_groups_that_cover_the_images(tmp_path, wrap):
    stream = Stream(wrap(listed(tmp_path, triplet_sampler=TRIPLETS)))
    for step in range(40):
        assert_triplet_group(stream[step]['gt_label'], stream[step]['img_path'], SIZES)
    assert len({path for batch in stream for path in batch['img_path']}) == sum(SIZES.values())


def test_concatenated_sets_keep_their_identities_apart(tmp_path):
    parts = [listed(tmp_path, name, triplet_sampler=TRIPLETS) for name in ('a.txt', 'b.txt')]
    stream = Stream(ConcatDataset(parts))
    pairs = {
        (Path(path).parent.name, int(index))
        for batch in stream
        for path, index in zip(batch['img_path'], batch['class_index'])
    }
    assert sorted(index for _, index in pairs) == list(range(12))
    assert stream.source.facts() == {'num_classes': 12}


def test_a_query_list_and_a_gallery_list_share_named_identities(tmp_path):
    (tmp_path / 'query.txt').write_text('q.jpg zoe\n')
    (tmp_path / 'gallery.txt').write_text('a.jpg amy\nz.jpg zoe\n')
    parts = [
        ReIDDataset(data_root=tmp_path, ann_file=f'{s}.txt', split=s) for s in ('query', 'gallery')
    ]
    batch = Stream(ConcatDataset(parts), batch_size=3, shuffle=False)[0]
    assert batch['class_index'].tolist() == [1, 0, 1]
    assert batch['is_query'].tolist() == [True, False, False]
    assert batch['is_gallery'].tolist() == [False, True, True]


def test_impossible_shapes_are_refused_with_values_that_work(tmp_path):
    with pytest.raises(ConfigError, match=r'only 6 identities. .*num_ids=6'):
        listed(tmp_path, triplet_sampler=dict(num_ids=7))
    with pytest.raises(ConfigError, match='at least 2'):
        listed(tmp_path, triplet_sampler=dict(num_ids=1))
    with pytest.raises(ConfigError, match='99 processes cannot share'):
        Stream(listed(tmp_path, triplet_sampler=TRIPLETS), world_size=99)
    with pytest.raises(ConfigError, match='only 2 identities'):
        listed(tmp_path, triplet_sampler=TRIPLETS).get_subset(2)


@pytest.mark.parametrize(('ranks', 'shares'), [(2, [4, 8]), (5, [2, 2, 3, 2, 3])])
def test_processes_take_whole_identities_while_there_are_enough(tmp_path, ranks, shares):
    dataset = listed(tmp_path, triplet_sampler=dict(num_ids=3, ins_per_id=4))
    parts = [Stream(dataset, rank=n, world_size=ranks)[0]['sample_idx'] for n in range(ranks)]
    assert list(map(len, parts)) == shares
    assert np.concatenate(parts).tolist() == Stream(dataset).indices(0).tolist()


def test_market1501(tmp_path):
    touch(
        tmp_path / 'Market-1501-v15.09.15',
        'bounding_box_train/0002_c1s1_000451_03.jpg',
        'bounding_box_train/0007_c2s3_070952_01.jpg.jpg',
        'bounding_box_train/Thumbs.db',
        'query/0001_c1s1_001051_00.jpg',
        'bounding_box_test/-1_c1s1_000401_03.jpg',
        'bounding_box_test/0000_c6s4_002202_02.jpg',
        'bounding_box_test/0001_c3s1_000551_00.jpg',
    )
    assert rows(tmp_path, 'train') == [(2, 1), (7, 2)]
    assert rows(tmp_path, 'gallery') == [(0, 6), (1, 3)]
    assert rows(tmp_path, 'test') == [(1, 1), (0, 6), (1, 3)]
    touch(tmp_path, 'Market-1501-v15.09.15/query/photo.jpg')
    with pytest.raises(DataError, match=r'photo\.jpg'):
        rows(tmp_path, 'query')


def test_veri(tmp_path):
    touch(
        tmp_path,
        'image_train/0002_c020_00030600_0.jpg',
        'image_query/0005_c002_1_0.jpg',
        'image_test/0005_c003_1_0.jpg',
    )
    assert rows(tmp_path, 'train') == [(2, 20)]
    assert rows(tmp_path, 'test') == [(5, 2), (5, 3)]


@pytest.mark.parametrize('folder', ['{}', 'mask_{}_v2'])
def test_msmt17(tmp_path, folder):
    lists = dict(train=(0, 1), val=(1, 5), query=(0, 14), gallery=(0, 7))
    for name, (pid, camera) in lists.items():
        path = f'{pid:04d}/{pid:04d}_000_{camera:02d}_0303morning_0015_0.jpg'
        touch(tmp_path / folder.format('train' if name in ('train', 'val') else 'test'), path)
        (tmp_path / f'list_{name}.txt').write_text(f'{path} {pid}\n')
    assert rows(tmp_path, 'train') == [(0, 1), (1, 5)]
    assert rows(tmp_path, 'test') == [(0, 14), (0, 7)]


def test_identity_folders_get_a_reproducible_disjoint_split(tmp_path, log):
    clean = write_identities(tmp_path / 'clean')
    train, query, gallery = (rows(clean, split) for split in ('train', 'query', 'gallery'))
    assert 'it has no test' in log.text
    assert (len(train), len(query), len(gallery)) == (54, 6, 12)
    assert set(query) == set(gallery)
    assert not set(train) & set(query)

    messy = shutil.copytree(clean, tmp_path / 'messy' / 'unzipped')
    touch(
        messy,
        '../__MACOSX/x/._0.png',
        '.DS_Store',
        'person01/._0.png',
        'person02/Thumbs.db',
        'a.txt',
    )
    (messy / 'empty').mkdir()
    (messy / 'person03' / 'loop').symlink_to(messy / 'person03')
    assert rows(messy.parent, 'train') == train
    assert rows(messy.parent, 'test') == query + gallery


def test_given_splits_of_identity_folders(tmp_path):
    touch(
        tmp_path,
        'train/12/a.jpg',
        'train/007/a.jpg',
        'query/zoe/a.jpg',
        'gallery/amy/a.jpg',
        'gallery/zoe/b.jpg',
    )
    assert rows(tmp_path, 'train') == [(7, -1), (12, -1)]
    assert rows(tmp_path, 'test') == [(1, -1), (0, -1), (1, -1)]


def test_a_wrong_folder_is_an_error(tmp_path):
    with pytest.raises(MissingFileError, match='nowhere'):
        rows(tmp_path / 'nowhere', 'train')
    with pytest.raises(DataError, match='no layout'):
        rows(tmp_path, 'train')


def test_omniglot_splits_and_orientations(tmp_path, real_data):
    base = dict(type='Omniglot', data_root=tmp_path, mirrors=[real_data / 'omniglot'])
    test = dict(base, subset='images_background_small2', exclude='images_background_small1')
    query, gallery = (DATASETS.build(dict(test, split=split)) for split in ('query', 'gallery'))
    assert (len(query), len(gallery), len(query.pids)) == (106 * 4, 106 * 16, 106)
    train = DATASETS.build(
        dict(base, orientations=8, pipeline=[dict(type='LoadImages', color='gray')])
    )
    assert len(train.pids) == 136 * 8
    np.testing.assert_array_equal(train[2720]['img'], np.rot90(train[0]['img']))
    assert train[2720]['gt_label'] != train[0]['gt_label']
