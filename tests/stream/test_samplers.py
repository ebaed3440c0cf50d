import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdata_ext.core.table import Groups
from mmdata_ext.core.triplets import TripletShape
from mmdata_ext.stream.samplers import RowSampler
from mmdata_ext.stream.triplets import TripletSampler

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def epoch(sampler, number=0, seed=0):
    return [sampler.indices(seed, number * len(sampler) + at) for at in range(len(sampler))]


@quick
@given(
    st.integers(1, 60),
    st.integers(1, 20),
    st.sampled_from(['short', 'balance']),
    st.integers(0, 10**9),
)
def test_an_epoch_has_each_row_once(size, batch_size, last_batch, number):
    sampler = RowSampler(size, batch_size, True, last_batch)
    batches = epoch(sampler, number)
    assert sorted(np.concatenate(batches)) == list(range(size))
    assert max(map(len, batches)) <= batch_size
    assert min(map(len, batches)) == sampler.smallest_batch
    if last_batch == 'balance':
        assert sampler.smallest_batch >= min(size, batch_size // 2)


def test_dropping_leaves_only_full_batches():
    assert list(map(len, epoch(RowSampler(10, 4, True, 'drop')))) == [4, 4]


def test_neighbouring_seeds_and_epochs_differ():
    sampler = RowSampler(30, 30, True, 'short')
    assert len({tuple(sampler.indices(seed, step)) for seed in range(4) for step in range(4)}) == 16


@quick
@given(st.lists(st.integers(1, 25), min_size=2, max_size=14), st.integers(1, 5), st.data())
def test_triplet_batches(sizes, per_id, data):
    num_ids = data.draw(st.integers(2, len(sizes)))
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    sampler = TripletSampler(Groups(labels), TripletShape(num_ids, per_id))
    batches = epoch(sampler, data.draw(st.integers(0, 10**6)))
    for batch in batches:
        runs = batch.reshape(num_ids, per_id)
        assert len(set(labels[runs[:, 0]])) == num_ids
        for run in runs:
            assert len(set(labels[run])) == 1
            assert len(set(run)) == min(per_id, sizes[labels[run[0]]])
    seen = np.bincount(labels[np.unique(batches)], minlength=len(sizes))
    assert seen.tolist() == [min(size, len(sampler) * per_id) for size in sizes]


def test_identities_meet_many_others_in_an_epoch():
    labels = np.repeat(np.arange(200), 40)
    batches = [set(labels[b]) for b in epoch(TripletSampler(Groups(labels), TripletShape(8, 4)))]
    met = [len(set().union(*(b for b in batches if own in b))) for own in range(200)]
    assert np.mean(met) > 50  # independent draws would give about 60


@pytest.mark.parametrize(
    ('sampler', 'expected'),
    [
        (RowSampler(100, 6, True, 'short'), [63, 5, 76, 48, 60, 0]),
        (TripletSampler(Groups(np.arange(100) % 9), TripletShape(3, 2)), [32, 23, 47, 65, 10, 19]),
    ],
)
def test_the_order_is_pinned_so_that_old_runs_resume(sampler, expected):
    assert sampler.indices(1, 12345).tolist() == expected
