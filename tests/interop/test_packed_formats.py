"""Our shards read by ``webdataset``, and what it and ``datasets`` write, read by us."""

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from mmdata_ext.stream import Stream
from tests.support import mmdata, write_identities

LOAD = [dict(type='mmdata_ext.LoadImages')]
NAMES = [f'person{number:02d}' for number in range(12)]


@pytest.fixture
def photos(tmp_path):
    """Each image's path, pixels and label."""
    paths = sorted(write_identities(tmp_path / 'people').glob('*/*.png'))
    return [(path, np.array(Image.open(path)), NAMES.index(path.parent.name)) for path in paths]


def assert_reads(root, photos, classes):
    dataset = ClassificationDataset(root, 'train', pipeline=LOAD)
    assert len(dataset) == len(photos) and list(dataset.metainfo['classes']) == classes
    for item, (_, pixels, label) in zip(dataset, photos):
        np.testing.assert_array_equal(item['img'][..., ::-1], pixels)
        assert item['gt_label'] == label
    triplets = ReIDDataset(dict(num_ids=4, ins_per_id=2), data_root=root, pipeline=LOAD)
    batch = Stream(triplets, shuffle_window=3)[0]
    for row, image in zip(batch['sample_idx'], batch['img']):
        np.testing.assert_array_equal(image[..., ::-1], photos[row][1])


def test_webdataset_reads_our_shards(tmp_path, photos):
    import webdataset

    out = tmp_path / 'shards'
    assert mmdata('pack', tmp_path / 'people', '--out', out, '--shard-size', 0.02) == 0
    shards = webdataset.WebDataset(sorted(map(str, out.glob('*.tar'))), shardshuffle=False)
    samples = shards.decode('rgb8').to_tuple('png', 'cls', 'json')
    found = {tmp_path / 'people' / facts['path']: (image, label) for image, label, facts in samples}
    np.testing.assert_equal(found, {path: (pixels, label) for path, pixels, label in photos})


def test_we_read_the_shards_of_webdataset(tmp_path, photos):
    import webdataset

    (tmp_path / 'shards').mkdir()
    for split, own in (('train', photos), ('test', photos[:2])):
        pattern = str(tmp_path / f'shards/{split}-%06d.tar')
        with webdataset.ShardWriter(pattern, maxcount=18, verbose=0) as writer:
            for number, (_, pixels, label) in enumerate(own):
                writer.write({'__key__': f'{number:04d}', 'png': pixels, 'cls': label})
    assert_reads(tmp_path / 'shards', photos, list(map(str, range(12))))


def test_we_read_the_parquet_of_datasets(tmp_path, photos, monkeypatch):
    monkeypatch.setenv('HF_HUB_OFFLINE', '1')
    import datasets

    classes = NAMES[::-1]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=classes))
    for split, own in (('train', photos), ('validation', photos[:2]), ('test', photos[:2])):
        columns = {'image': [Image.fromarray(p[1]) for p in own], 'label': [p[2] for p in own]}
        path = tmp_path / f'repository/data/{split}-00000-of-00001.parquet'
        datasets.Dataset.from_dict(columns, features).to_parquet(path, batch_size=18)
    assert_reads(tmp_path / 'repository', photos, classes)
