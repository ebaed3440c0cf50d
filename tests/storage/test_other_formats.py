"""WebDataset shards, Parquet files and HDF5 arrays, beside the same images in folders."""

import io
import json
import pickle
import tarfile

import h5py
import numpy as np
import pytest
from PIL import Image

from mmdata_ext.codecs.images import read_image
from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from mmdata_ext.errors import ConfigError, DataError, MissingFileError
from mmdata_ext.stream import Stream, StreamLoader
from tests.storage.files import PIPELINE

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
def test_withheld_labels_and_cut_files_are_errors(tmp_path, write):
    write_set(tmp_path, write, labels=np.where(np.arange(36) < 24, LABELS, -1))
    assert ClassificationDataset(tmp_path, 'train').metainfo['classes'] == tuple('0123')
    with pytest.raises(DataError, match='12 of 12 images have no label'):
        ClassificationDataset(tmp_path, 'test')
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
