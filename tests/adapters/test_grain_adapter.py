import gc

import grain
import numpy as np
import pytest
import scipy.sparse
import torch

from mmdata_ext.adapters import GrainAdapter
from mmdata_ext.errors import ConfigError
from tests.adapters import sources
from tests.support import run

CHUNKS = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13]]


def counts(adapter):
    names = ('num_batches', 'batch_size', 'has_partial_batch', 'partial_batch_size')
    return tuple(getattr(adapter, name) for name in names)


def values(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize('kind', sources.KINDS)
def test_numpy_and_torch_keep_structure_and_values(kind):
    adapter = GrainAdapter(sources.batches(kind, sources.nested))
    expected = [sources.nested(np.array(chunk)) for chunk in CHUNKS]
    np.testing.assert_equal(list(adapter.get_numpy_iterator()), expected)
    for batch, want in zip(adapter.get_torch_dataloader(), expected, strict=True):
        assert type(batch['pair']) is tuple and type(batch['pair'][1]) is list
        assert torch.equal(batch['pair'][1][0], torch.tensor(want['x']).flip(1))
        assert batch['pair'][0].dtype == torch.int32
        assert batch['name'].tolist() == want['name'].tolist() and batch['nothing'] is None


def test_sparse_leaves_reach_torch_with_repeats_summed():
    leaf = scipy.sparse.coo_matrix(([1.0, 2.0, 4.0], ([1, 0, 1], [2, 0, 2])), shape=(2, 3))
    (batch,) = GrainAdapter(grain.MapDataset.source([leaf])).get_torch_dataloader()
    assert batch.is_sparse and batch.to_dense().tolist() == [[2, 0, 0], [0, 0, 5]]


@pytest.mark.parametrize(
    ('size', 'expected'),
    [
        (30, (8, 4, True, 2)),
        (16, (4, 4, False, None)),
        (9, (3, 4, True, 1)),
        (6, (2, 4, True, 2)),
        (3, (1, 3, False, None)),
        (0, (0, None, None, None)),
    ],
)
def test_counts_of_a_map_dataset(size, expected):
    dataset = sources.batches('map', size=size)
    assert counts(GrainAdapter(dataset)) == expected
    assert counts(GrainAdapter(dataset.to_iter_dataset())) == expected


@pytest.mark.parametrize('kind', ['iter', 'loader', 'filtered'])
def test_other_counts_are_unknown_until_one_pass(kind):
    filtered = sources.batches('map', size=14).filter(lambda batch: True).map(np.asarray)
    adapter = GrainAdapter(filtered if kind == 'filtered' else sources.batches(kind))
    assert counts(adapter) == (None, 4, None, None)
    with pytest.raises(TypeError):
        len(adapter.get_torch_dataloader())
    assert values(adapter.get_numpy_iterator()) == CHUNKS
    assert counts(adapter) == (4, 4, True, 2)


def test_endless_and_uneven_pipelines():
    endless = grain.MapDataset.range(5).repeat().batch(4)[::2]
    assert counts(GrainAdapter(endless)) == (None, 4, None, None)
    uneven = grain.MapDataset.range(1, 6).map(np.zeros)
    assert counts(GrainAdapter(uneven)) == (5, None, None, None)


@pytest.mark.parametrize('kind', sources.KINDS)
def test_every_epoch_starts_afresh(kind):
    adapter = GrainAdapter(sources.batches(kind))
    assert adapter.batch_size == 4
    loader = adapter.get_torch_dataloader()
    abandoned = iter(loader)
    next(abandoned)
    assert values(loader) == values(loader) == CHUNKS
    assert values(abandoned) == CHUNKS[1:]


def test_looking_loses_nothing_from_a_source_that_reads_once():
    class Once(grain.DatasetIterator):
        chunks = iter(CHUNKS)
        get_state = set_state = None

        def __next__(self):
            return np.array(next(self.chunks))

    class Feed(grain.IterDataset):
        def __iter__(self):
            return Once()

    adapter = GrainAdapter(Feed())
    assert adapter.batch_size == 4
    assert values(adapter.get_numpy_iterator()) == CHUNKS


def test_changing_a_batch_leaves_the_source_alone():
    stored = np.zeros((4, 2))
    next(iter(GrainAdapter(grain.MapDataset.source([stored])).get_torch_dataloader())).add_(1)
    assert not stored.any()


@pytest.mark.parametrize('kind', ['iter', 'loader'])
def test_batches_from_workers_outlive_their_iterator(kind):
    widen = sources.Apply(np.ones(50_000, np.float32).__mul__)
    if kind == 'loader':
        dataset = sources.loader(14, [widen, grain.transforms.Batch(4)], workers=2)
    else:
        dataset = grain.MapDataset.range(14).map(widen).batch(4).to_iter_dataset()
        dataset = dataset.mp_prefetch(grain.MultiprocessingOptions(2))
    adapter = GrainAdapter(dataset)
    assert adapter.batch_size == 4
    kept = list(adapter.get_torch_dataloader())
    del adapter
    gc.collect()
    assert sorted(torch.cat(kept).double().mean(1).tolist()) == list(range(14))


def test_refuses_other_types():
    with pytest.raises(ConfigError, match=r'grain\.MapDataset.*not a list'):
        GrainAdapter([1, 2])


def test_importing_loads_no_other_framework():
    peers = 'grain jax keras tensorflow torchvision timm mmpretrain mmdet'.split()  # noqa: SIM905
    run(
        '-c',
        f'import sys, mmdata_ext; found = set({peers}) & set(sys.modules); assert not found, found',
    )
