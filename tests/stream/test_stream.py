import numpy as np
import pytest
import torch
from mmengine.dataset import ConcatDataset

from mmdata_ext import Stream
from mmdata_ext.core.batch import concatenate
from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.stream import StreamLoader
from mmdata_ext.transforms import BatchTransform
from tests.support import assert_batches_equal, write_identities

MMCV = [
    dict(type='LoadImageFromFile'),
    dict(type='RandomResize', scale=(20, 40), ratio_range=(0.5, 2.0)),
    dict(type='RandomFlip', prob=0.5),
    dict(type='RandomGrayscale', prob=0.3, keep_channels=True),
]
LOAD = [dict(type='LoadImages'), dict(type='RandomFlipImages')]
OURS = [
    dict(type='ResizeImages', height=32, width=16),
    dict(type='RandomPadCrop', padding=3),
    dict(type='PackBatch'),
]


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
    return write_identities(tmp_path_factory.mktemp('identities'))


def triplets(folder, pipeline):
    return ReIDDataset(dict(num_ids=4, ins_per_id=3), data_root=folder, pipeline=pipeline)


def drop_often(row):
    return row if np.random.rand() < 0.6 else None


@pytest.mark.parametrize('world_size', [2, 4])
@pytest.mark.parametrize('kind', ['shuffled', 'triplets', 'broadcast', 'dropping', 'concat'])
def test_ranks_share_one_global_batch(folder, kind, world_size):
    plain = ReIDDataset(data_root=folder, pipeline=MMCV + OURS)
    dataset = {
        'shuffled': plain,
        'triplets': triplets(folder, MMCV + OURS),
        'broadcast': triplets(folder, [dict(type='TransformBroadcaster', transforms=MMCV), *OURS]),
        'dropping': triplets(folder, [drop_often, *MMCV, drop_often, *OURS]),
        'concat': ConcatDataset([plain, plain.get_subset(7)]),
    }[kind]
    for step in (0, 4, 5, 10**9):
        parts = [Stream(dataset, 12, 3, rank, world_size)[step] for rank in range(world_size)]
        assert_batches_equal(concatenate(parts), Stream(dataset, 12, 3)[step])


@pytest.mark.parametrize(
    ('first', 'workers', 'options'),
    [
        *((MMCV, workers, {}) for workers in (0, 1, 2, 'auto')),
        *((LOAD, n, dict(worker_type=kind)) for n in (1, 2) for kind in ('threads', 'processes')),
        (LOAD, 'auto', {}),
        (MMCV, 2, dict(multiprocessing_context='spawn')),
    ],
)
def test_workers_do_not_change_the_batches(folder, first, workers, options):
    stream = Stream(triplets(folder, first + OURS), seed=1)
    loader = StreamLoader(stream, workers, **options)
    for step, batch in zip(range(3, 19), loader.batches(3)):
        assert_batches_equal(batch, stream[step])
        assert batch['inputs'].stride() == stream[step]['inputs'].stride()


def test_each_pass_of_a_loader_is_the_next_epoch_with_new_augmentations(folder):
    loader = StreamLoader(
        Stream(ReIDDataset(data_root=folder, pipeline=MMCV + OURS), 54, shuffle=False)
    )
    (first,), (second,) = loader, loader
    assert torch.equal(first['sample_idx'], second['sample_idx'])
    assert not torch.equal(first['inputs'], second['inputs'])


def test_a_dropped_row_is_redrawn_within_its_identity(folder):
    def drop_first_images(row):
        return None if row['img_path'].endswith('0.png') else row

    kept, dropping = (Stream(triplets(folder, steps)) for steps in ([], [drop_first_images]))
    for step in range(8):
        assert not any(path.endswith('0.png') for path in dropping[step]['img_path'])
        assert dropping[step]['gt_label'].tolist() == kept[step]['gt_label'].tolist()


def test_an_identity_whose_files_are_all_broken_is_skipped(tmp_path):
    for path in write_identities(tmp_path, 6, 2).glob('person00/*'):
        path.write_bytes(b'no image')
    shape, options = dict(num_ids=2, ins_per_id=2), dict(skip_broken=True)
    dataset = ReIDDataset(shape, data_root=tmp_path, pipeline=LOAD + OURS, **options)
    batches = list(Stream(dataset))
    assert sum(batch['num_skipped'].sum() for batch in batches) >= 2
    for step, batch in enumerate(batches):
        labels = batch['class_index'].tolist()
        assert 0 not in labels and labels[::2] == labels[1::2]
        parts = [Stream(dataset, rank=rank, world_size=2)[step]['inputs'] for rank in range(2)]
        assert torch.equal(torch.cat(parts), batch['inputs'])


@pytest.mark.parametrize(
    ('shuffle', 'message'), [(True, 'in 5 tries'), (False, 'keep every sample')]
)
def test_a_pipeline_that_drops_everything_is_an_error(folder, shuffle, message):
    dataset = ReIDDataset(data_root=folder, pipeline=[lambda row: None], max_refetch=5)
    with pytest.raises(DataError, match=message):
        Stream(dataset, 4, shuffle=shuffle)[0]


def test_an_error_in_a_worker_arrives_as_itself(tmp_path):
    (tmp_path / 'list.txt').write_text('gone.jpg 1\n')
    dataset = ReIDDataset(
        data_root=tmp_path, ann_file='list.txt', pipeline=[dict(type='LoadImages')]
    )
    with pytest.raises(DataError, match=r'^The image .*gone\.jpg does not exist'):
        list(StreamLoader(Stream(dataset, 1), num_workers=1))


def test_flipping_in_place_changes_no_result_and_no_second_view(folder):
    class KeepOriginal(BatchTransform):
        def apply(self, batch, keys):
            return {**batch, 'original': batch['img']}

    def first_batch(*steps):
        dataset = ReIDDataset(data_root=folder, pipeline=[dict(type='LoadImages'), *steps])
        return Stream(dataset, 9)[0]

    flip, plain = dict(type='RandomFlipImages', prob=1.0), first_batch()['img']
    np.testing.assert_array_equal(first_batch(flip)['img'], plain[:, :, ::-1])
    np.testing.assert_array_equal(first_batch(KeepOriginal(), flip)['original'], plain)


def test_any_map_style_dataset():
    stream = Stream(torch.utils.data.TensorDataset(torch.arange(6), torch.arange(6) * 2), 4)
    assert stream[0]['0'].tolist() == stream.indices(0).tolist()
    assert stream[1]['1'].tolist() == (2 * stream.indices(1)).tolist()


def test_a_batch_that_ranks_cannot_share_is_refused(folder):
    with pytest.raises(ConfigError, match='Use 9 or 12'):
        Stream(ReIDDataset(data_root=folder), 10, world_size=3)
