"""WebDataset shards, Parquet files and HDF5 arrays, beside the same images in folders."""

import io
import json
import pickle
import sys
import tarfile

import h5py
import numpy as np
import pytest
from PIL import Image

from mmdata_ext.codecs.images import read_image
from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from mmdata_ext.errors import ConfigError, DataError, MissingFileError
from mmdata_ext.storage.digests import content_digest
from mmdata_ext.stream import Stream, StreamLoader
from tests.storage.files import PIPELINE, read

IMAGES = np.random.default_rng(0).integers(0, 256, (36, 12, 8, 3), np.uint8)
LABELS = np.arange(36) % 4
FILES = {'train-000': range(12), 'train-001': range(12, 24), 'test-000': range(24, 36)}
LOAD = PIPELINE[:1]


def png(row):
    Image.fromarray(IMAGES[row]).save(file := io.BytesIO(), 'PNG')
    return file.getvalue()


def write_tar(path, members):
    with tarfile.open(path, 'w') as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def write_webdataset(path, rows, labels=LABELS):
    members = []
    for row in rows:
        facts = json.dumps({'id': row, 'camera': row % 3, 'breed': 'ab'[row % 2]}).encode()
        members += [(f'{row}.png', png(row)), (f'{row}.cls', b'%d' % labels[row])]
        members += [(f'{row}.json', facts), (f'{row}.pyd', b'never unpickled')]
    write_tar(f'{path}.tar', members)


def write_parquet(path, rows, labels=LABELS, names=None, **more):
    arrow = pytest.importorskip('pyarrow')
    columns = {
        'id': list(rows),
        'image': [{'bytes': png(row), 'path': None} for row in rows],
        'label': labels[rows],
        'camera': np.array(rows) % 3,
        'breed': ['ab'[row % 2] for row in rows],
    }
    features = {'info': {'features': {'label': {'names': names, '_type': 'ClassLabel'}}}}
    metadata = {'huggingface': json.dumps(features)} if names else None
    table = arrow.table(columns | more, metadata=metadata)
    pytest.importorskip('pyarrow.parquet').write_table(table, f'{path}.parquet', row_group_size=6)


def write_hdf5(path, rows, labels=LABELS):
    with h5py.File(f'{path}.h5', 'w') as file:
        file.create_dataset('images', data=IMAGES[rows], compression='gzip')
        file['labels'], file['camera'] = labels[rows], np.array(rows) % 3
        file['breed'] = ['ab'[row % 2] for row in rows]


WRITERS = [write_webdataset, write_parquet, write_hdf5]


def write_set(folder, write, **options):
    folder.mkdir(exist_ok=True)
    for name, rows in FILES.items():
        write(folder / name, rows, **options)
    return folder


def assert_holds(dataset, rows, labels=LABELS, images=IMAGES):
    batch = Stream(dataset, len(dataset), shuffle=False)[0]
    np.testing.assert_array_equal(np.array(batch['img'])[..., ::-1], images[rows])
    np.testing.assert_array_equal(batch['gt_label'], labels[rows])
    np.testing.assert_array_equal(read_image(batch['img_path'][-1]), batch['img'][-1])


@pytest.mark.parametrize('is_remote', [False, True])
@pytest.mark.parametrize('write', WRITERS)
def test_rows_are_read_at_random_for_both_tasks(tmp_path, write, is_remote, request):
    root = write_set(tmp_path / 'set', write)
    (root / 'figure.png').write_bytes(png(0))
    root = request.getfixturevalue('upload')(root) if is_remote else root
    assert_holds(ClassificationDataset(root, 'test', pipeline=LOAD), range(24, 36))
    train = pickle.loads(pickle.dumps(ClassificationDataset(root, 'train', pipeline=LOAD)))
    assert_holds(train, range(24))
    named = ClassificationDataset(root, 'train', columns=dict(label='breed'), pipeline=LOAD)
    assert named.metainfo['classes'] == ('a', 'b')
    assert_holds(named, range(24), LABELS % 2)
    people = ReIDDataset(dict(num_ids=2, ins_per_id=3), data_root=root, pipeline=LOAD)
    for batch in StreamLoader(Stream(people)):
        rows = batch['sample_idx']
        np.testing.assert_array_equal(np.array(batch['img'])[..., ::-1], IMAGES[rows])
        np.testing.assert_array_equal([batch['gt_label'], batch['camera']], [rows % 4, rows % 3])
        assert np.unique(batch['gt_label'], return_counts=True)[1].tolist() == [3, 3]


@pytest.mark.parametrize(('write', 'each'), [(write_webdataset, 12), (write_parquet, 6)])
def test_tar_files_and_row_groups_are_shards(tmp_path, write, each):
    shards = ClassificationDataset(write_set(tmp_path, write), 'train').read_column('shard')
    np.testing.assert_array_equal(shards - shards[0], np.arange(24) // each)


@pytest.mark.parametrize('write', WRITERS)
def test_a_file_or_a_pattern_is_a_data_root(tmp_path, write):
    (path,) = write_set(tmp_path, write).glob('train-001.*')
    assert_holds(
        ClassificationDataset(path, pipeline=LOAD, test_share=0, val_share=0), range(12, 24)
    )
    for pattern in ('train-{000..001}' + path.suffix, 'train-*'):
        options = dict(pipeline=LOAD, test_share=0, val_share=0)
        assert_holds(ClassificationDataset(tmp_path / pattern, 'train', **options), range(24))
    with pytest.raises(MissingFileError, match='train-002'):
        ClassificationDataset(tmp_path / ('train-{000..002}' + path.suffix))


@pytest.mark.parametrize('write', WRITERS)
def test_withheld_labels_and_cut_files_are_errors(tmp_path, write, log):
    write_set(tmp_path, write, labels=np.where(np.arange(36) < 24, LABELS, -1))
    assert ClassificationDataset(tmp_path, 'train').metainfo['classes'] == tuple('0123')
    assert len(ClassificationDataset(tmp_path, 'train')) == 24
    with pytest.raises(DataError, match='has no test split'):
        ClassificationDataset(tmp_path, 'test')
    assert 'its images have no labels' in log.text
    assert len(ClassificationDataset(tmp_path, 'test', with_label=False)) == 12
    with pytest.raises(ConfigError, match='Did you mean "breed"'):
        ClassificationDataset(tmp_path, 'train', columns=dict(label='bred'))
    (path,) = tmp_path.glob('train-001.*')
    (tmp_path / 'cut').write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (tmp_path / 'cut').replace(path)
    with pytest.raises(DataError, match=path.name):
        ClassificationDataset(tmp_path, 'train')


def test_parquet_class_names_keep_their_order(tmp_path):
    write_set(tmp_path, write_parquet, names=['zebra', 'crane', 'ant', 'crane', 'unseen'])
    dataset = ClassificationDataset(tmp_path, 'train', pipeline=LOAD)
    assert dataset.metainfo['classes'] == ('zebra', 'crane (1)', 'ant', 'crane (3)', 'unseen')
    assert_holds(dataset, range(24))


def test_what_could_be_read_in_two_ways_is_refused(tmp_path):
    for variant in ('small', 'large'):
        write_set(tmp_path / variant, write_parquet)
    with pytest.raises(DataError, match='variants of one set'):
        ClassificationDataset(tmp_path, 'train')
    write_set(tmp_path / 'small', write_parquet, target=list(range(12)))
    with pytest.raises(DataError, match=r"dict\(label='label'\) or columns=dict\(label='target'\)"):
        ClassificationDataset(tmp_path / 'small', 'train')
    write_set(tmp_path / 'large', write_hdf5)
    with pytest.raises(DataError, match="layout='hdf5'"):
        ClassificationDataset(tmp_path / 'large', 'train')
    assert len(ClassificationDataset(tmp_path / 'large', 'train', layout='hdf5')) == 24
    write_hdf5(tmp_path / 'large/extra', range(3))
    with pytest.raises(DataError, match='says no split'):
        ClassificationDataset(tmp_path / 'large', 'train', layout='hdf5')


def test_a_sample_with_two_images_or_scattered_files_is_not_guessed(tmp_path):
    members = [(f'{r}.{s}', png(r + n)) for r in range(4) for n, s in enumerate(('a.png', 'b.png'))]
    members += [(f'{row}.cls', b'%d' % row) for row in range(4)]
    write_tar(tmp_path / '0.tar', sorted(members))
    with pytest.raises(DataError, match=r"columns=dict\(image='a.png'\)"):
        ClassificationDataset(tmp_path)
    dataset = ClassificationDataset(tmp_path, columns=dict(image='b.png'), pipeline=LOAD)
    assert_holds(dataset, range(4), images=IMAGES[1:])
    write_tar(tmp_path / '1.tar', members)
    with pytest.raises(DataError, match='must follow each other'):
        ClassificationDataset(tmp_path, columns=dict(image='b.png'))


def test_hdf5_arrays_as_people_store_them(tmp_path):
    for name in ('pcam', 'keras', 'floats'):
        (tmp_path / name).mkdir()
    for split, rows in (('train', slice(24)), ('valid', slice(24, 36))):
        stem = tmp_path / f'pcam/camelyonpatch_level_2_split_{split}'
        with h5py.File(f'{stem}_x.h5', 'w') as x, h5py.File(f'{stem}_y.h5', 'w') as y:
            x['x'], y['y'] = IMAGES[rows], LABELS[rows].reshape(-1, 1, 1, 1).astype(np.uint8)
    assert_holds(ClassificationDataset(tmp_path / 'pcam', 'val', pipeline=LOAD), range(24, 36))
    with h5py.File(tmp_path / 'keras/all.hdf5', 'w') as file:
        file['x_train'], file['y_train'] = IMAGES[:24].transpose(0, 3, 1, 2), LABELS[:24] * 1.0
        file['test/x'], file['test/y'] = IMAGES[24:, ..., 0], LABELS[24:]
    assert_holds(ClassificationDataset(tmp_path / 'keras', 'train', pipeline=LOAD), range(24))
    grey = ClassificationDataset(tmp_path / 'keras', 'test', pipeline=LOAD)
    assert_holds(grey, range(24, 36), images=IMAGES[..., [0, 0, 0]])
    for images, labels, message in (
        (IMAGES / 255, LABELS, 'as uint8'),
        (IMAGES, np.eye(4)[LABELS], 'Expected one label'),
        (IMAGES, LABELS[1:], 'Expected one label'),
    ):
        with h5py.File(tmp_path / 'floats/a.h5', 'w') as file:
            file['x'], file['y'] = images, labels
        with pytest.raises(DataError, match=message):
            ClassificationDataset(tmp_path / 'floats')


def rows_by_split(root, task=ClassificationDataset, **options):
    """Which of ``IMAGES`` each split has, told by the pixels."""
    number = {image.tobytes(): at for at, image in enumerate(IMAGES)}
    options = dict(data_root=root, pipeline=LOAD, val_share=0.2, test_share=0.3) | options
    datasets = {split: task(split=split, **options) for split in ('train', 'val', 'test')}
    return {
        split: sorted(number[item['img'][..., ::-1].tobytes()] for item in dataset)
        for split, dataset in datasets.items()
    }


@pytest.mark.parametrize('task', [ClassificationDataset, ReIDDataset])
@pytest.mark.parametrize('write', WRITERS)
def test_rows_are_split_whatever_file_holds_them(tmp_path, write, task):
    for name in ('one', 'three'):
        (tmp_path / name).mkdir()
    labels = LABELS if task is ClassificationDataset else np.arange(36) // 3
    write(tmp_path / 'one/all', range(36), labels)
    for number, rows in enumerate(np.random.default_rng(0).permutation(36).reshape(3, 12)):
        write(tmp_path / f'three/part-{number}', rows.tolist(), labels)
    sides = rows_by_split(tmp_path / 'one', task)
    assert all(sides.values()) and sorted(np.concatenate([*sides.values()])) == list(range(36))
    assert rows_by_split(tmp_path / 'three', task) == sides


@pytest.mark.parametrize('is_remote', [False, True])
@pytest.mark.parametrize('write', WRITERS)
def test_digests_and_the_image_cache(tmp_path, write, is_remote, request):
    root = write_set(tmp_path / 'set', write)
    (name,) = (path.name for path in root.glob('test-*'))
    root = request.getfixturevalue('upload')(root) if is_remote else root
    pipeline = [*LOAD, dict(type='mmdata_ext.ResizeImages', height=12, width=8)]
    for place in (root, f'{root}/{name}', f'{root}/test-*'):
        dataset = ClassificationDataset(place, 'test', pipeline=pipeline, cache=True)
        assert_holds(pickle.loads(pickle.dumps(dataset)), range(24, 36))
        files = (
            map(read, dataset.read_column('img_path'))
            if write is write_hdf5
            else map(png, range(24, 36))
        )
        assert dataset.digests().tolist() == list(map(content_digest, files))


@pytest.mark.parametrize('write', WRITERS)
def test_a_saved_spec_is_read_without_guessing(tmp_path, write, monkeypatch):
    write_set(tmp_path, write)
    (path,) = tmp_path.glob('test-*')
    options = dict(split='test', columns=dict(label='breed'))
    specs = {root: ClassificationDataset(root, **options).spec for root in (tmp_path, path)}
    monkeypatch.setitem(sys.modules, 'mmdata_ext.detect', None)
    for root, spec in specs.items():
        dataset = ClassificationDataset(root, spec=spec.to_dict(), pipeline=LOAD, **options)
        assert_holds(dataset, range(24, 36), LABELS % 2)


def test_a_saved_spec_takes_more_shards_and_refuses_a_new_split(tmp_path):
    write_parquet(tmp_path / 'train-000', range(12))
    ClassificationDataset(tmp_path, val_share=0, test_share=0).spec.save(tmp_path / 'mmdata.json')
    write_parquet(tmp_path / 'train-001', range(12, 24))
    assert_holds(ClassificationDataset(tmp_path, 'train', pipeline=LOAD), range(24))
    write_parquet(tmp_path / 'test-000', range(24, 36))
    with pytest.raises(DataError, match=r'no split for test-000\.parquet'):
        ClassificationDataset(tmp_path, 'train')


@pytest.mark.parametrize('name', ['part-0', 'train-00000-of-00001'])
def test_parquet_obeys_its_split_column_and_keeps_the_others(tmp_path, name):
    splits = ['Training', 'valid', 'test'] * 12
    write_parquet(tmp_path / name, range(36), split=splits, weight=[0.5, None] * 18)
    expected = {s: list(range(at, 36, 3)) for at, s in enumerate(('train', 'val', 'test'))}
    assert rows_by_split(tmp_path, val_share=None, test_share=None) == expected
    row = ClassificationDataset(tmp_path, 'test').get_data_info(2)
    assert (row['id'], row['breed'], row['weight']) == (8, 'a', 0.5)
    assert rows_by_split(tmp_path, columns=dict(split=None)) != expected


def test_a_split_column_that_cannot_be_followed_is_refused(tmp_path):
    write_set(tmp_path, write_parquet, split=['train', 'test'] * 6)
    with pytest.raises(DataError, match=r"different splits.*dict\(split='split'\) or"):
        ClassificationDataset(tmp_path, 'test')
    assert len(ClassificationDataset(tmp_path, 'test', columns=dict(split='split'))) == 18
    assert len(ClassificationDataset(tmp_path, 'test', columns=dict(split=None))) == 12
    write_parquet(tmp_path / 'odd', range(12), split=[0, 1] * 6)
    with pytest.raises(DataError, match=r'"split" has "0", "1".*dict\(split=None\)'):
        ClassificationDataset(tmp_path / 'odd.parquet', 'train')


@pytest.mark.parametrize('write', WRITERS)
def test_another_column_groups_the_rows(tmp_path, write):
    write(tmp_path / 'all', range(36))
    sides = rows_by_split(tmp_path, group_by='camera')
    assert sorted(sides.values()) == [list(range(first, 36, 3)) for first in range(3)]


def test_rows_with_no_label_are_an_error_that_shows_how_to_leave_them_out(tmp_path):
    write_parquet(tmp_path / 'all', range(36), np.where(np.arange(36) < 30, LABELS, -1))
    with pytest.raises(DataError, match=r"6 of the 36 images.*placeholders=\['-1'\]"):
        ClassificationDataset(tmp_path)
    assert_holds(ClassificationDataset(tmp_path, placeholders=['-1'], pipeline=LOAD), range(30))


def test_rule_1_deals_out_whole_files_as_old_checkpoints_were_trained(tmp_path):
    for number in range(12):
        labels, splits = (10 * number + np.arange(10)) % 12, ['train', 'test'] * 5
        write_parquet(tmp_path / f'part-{number:03d}', range(10), labels, split=splits)
    spec = dict(task='classification', splitting=dict(rule=1))
    dataset = ClassificationDataset(tmp_path, 'test', spec=spec)
    assert (len(dataset), dataset.fingerprint()) == (20, '595360d5014e5839c3cc')  # from version 0.2
