import gzip
import hashlib
import lzma
import pickle

import numpy as np
import pytest
from mmengine.dataset import ClassBalancedDataset
from mmengine.registry import DATASETS

from mmdata_ext.datasets import MNIST, FashionMNIST, idx_files
from mmdata_ext.errors import ConfigError, DataError
from tests.download.mirror import idx_bytes, serve

IMAGES = np.random.default_rng(0).integers(256, size=(6, 28, 28), dtype=np.uint8)
LABELS = np.array([5, 0, 4, 1, 9, 5], np.uint8)
OWN = {'skip_integrity_check': True, 'download': False}


def write(folder, stem='train', images=IMAGES, labels=LABELS, name='{}-idx{}-ubyte', pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for kind, rank, array in (('images', 3, images), ('labels', 1, labels)):
        (folder / name.format(f'{stem}-{kind}', rank)).write_bytes(pack(idx_bytes(array)))
    return folder


@pytest.mark.parametrize(('cls', 'folder'), [(MNIST, 'mnist'), (FashionMNIST, 'fashion-mnist')])
@pytest.mark.parametrize('split', ['train', 'test'])
def test_every_real_pixel_and_label(real_data, tmp_path, cls, folder, split):
    for path in (real_data / folder).iterdir():
        (tmp_path / path.name).symlink_to(path)
    dataset = cls(tmp_path, split, download=False)
    rows = np.arange(len(dataset))
    batch = dataset.read_rows(rows, rows)
    for remote, column in zip(cls.FILES[split], (batch['img'], batch['gt_label'].astype('u1'))):
        assert f'sha256:{hashlib.sha256(idx_bytes(column)).hexdigest()}' == remote.content_checksum
    assert np.array_equal(dataset[-1]['img'], batch['img'][-1])


def test_items_and_subsets(tmp_path):
    dataset = DATASETS.build(dict(type='MNIST', data_root=str(write(tmp_path)), **OWN))
    item = dataset[2]
    assert sorted(item) == ['gt_label', 'img', 'sample_idx'] and item['img'].dtype == np.uint8
    item['img'][:] = 0
    subset = pickle.loads(pickle.dumps(dataset.get_subset([4, 2])))
    assert np.array_equal(subset[1]['img'], IMAGES[2]) and subset.get_gt_labels().tolist() == [9, 4]
    assert dataset.class_to_idx['9 - nine'] == 9 and dataset.facts() == {'num_classes': 10}
    assert len(ClassBalancedDataset(dataset, 0.3)) == 10


@pytest.mark.parametrize(
    ('options', 'length'),
    [
        ({}, 6),
        ({'split': 'test'}, 2),
        ({'test_mode': True}, 2),
        ({'split': 'train', 'test_mode': True}, 6),
    ],
)
def test_split_then_test_mode_picks_the_files(tmp_path, options, length):
    write(write(tmp_path), 't10k', IMAGES[:2], LABELS[:2])
    assert len(MNIST(data_prefix=str(tmp_path), **options, **OWN)) == length


@pytest.mark.parametrize(
    ('cls', 'folder', 'name', 'pack'),
    [
        (MNIST, 'MNIST/raw', '{}-idx{}-ubyte.gz', gzip.compress),
        (FashionMNIST, 'FashionMNIST/raw', '{}-idx{}-ubyte', bytes),
        (MNIST, '', '{}.idx{}-ubyte', bytes),
        (MNIST, '', '{}.idx{}-ubyte.xz', lzma.compress),
    ],
)
def test_files_as_users_hold_them(tmp_path, cls, folder, name, pack):
    write(tmp_path / 'sub' / folder, name=name, pack=pack)
    assert np.array_equal(cls(tmp_path, data_prefix='sub', **OWN)[3]['img'], IMAGES[3])


@pytest.mark.parametrize(
    ('files', 'options', 'error', 'message'),
    [
        ({}, {'split': 'val'}, ConfigError, 'val_share=0.1'),
        ({}, {'split': 'dev'}, ConfigError, 'test, train, val'),
        ({}, {'val_share': 2}, ConfigError, 'val_share'),
        ({}, {'data_root': ''}, ConfigError, 'needs data_root'),
        ({}, {'skip_integrity_check': False}, DataError, 'wrong checksum'),
        ({}, {'classes': ['a', 'b']}, DataError, 'row 0: 5 is not'),
        ({'labels': LABELS[:5]}, {}, DataError, '6 images.*5 labels'),
        ({'images': LABELS, 'labels': IMAGES}, {}, DataError, 'not a list of images'),
    ],
)
def test_bad_input(tmp_path, files, options, error, message):
    with pytest.raises(error, match=message):
        MNIST(**{'data_root': write(tmp_path, **files), **OWN, **options})


def test_a_subclass_fetches_only_its_split(tmp_path, monkeypatch):
    monkeypatch.delenv('MMDATA_MIRROR')
    served = write(tmp_path / 'served', name='{}-idx{}-ubyte.gz', pack=gzip.compress)
    with serve({path.name: path.read_bytes() for path in served.iterdir()}) as mirror:

        class Letters(MNIST):
            METAINFO = {'classes': tuple('abcdefghij')}
            FILES = idx_files([mirror.url])

        letters = Letters(tmp_path / 'data', lazy_init=True)
        assert mirror.requests == []
        assert letters.CLASSES[letters[0]['gt_label']] == 'f' and len(mirror.requests) == 2


def test_val_comes_from_train_and_keeps_copies_together(tmp_path):
    distinct = np.random.default_rng(1).integers(256, size=(500, 4, 4), dtype=np.uint8)
    write(tmp_path, images=np.tile(distinct, (2, 1, 1)), labels=np.zeros(1000, np.uint8))
    write(tmp_path, 't10k')
    train, val, test = (MNIST(tmp_path, s, val_share=0.2, **OWN) for s in ('train', 'val', 'test'))
    seen, held = ({item['img'].tobytes() for item in side} for side in (train, val))
    assert not seen & held and seen | held == {image.tobytes() for image in distinct}
    assert len(train) + len(val) == 1000 and 150 < len(val) < 250 and len(test) == 6
    first = hashlib.sha1(val[0]['img'].tobytes()).digest()
    assert val.digests()[0] == int.from_bytes(first[:8], 'little')
