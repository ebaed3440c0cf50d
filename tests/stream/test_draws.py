import collections
import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.dataset import ConcatDataset, RepeatDataset

from mmdata_ext import Stream
from mmdata_ext.core.table import Groups
from mmdata_ext.core.triplets import TripletShape
from mmdata_ext.datasets import MixedDataset
from mmdata_ext.errors import ConfigError
from mmdata_ext.stream import StreamLoader, WeightedSampler
from mmdata_ext.stream.triplets import TripletSampler
from tests.stream.parts import People, Rows

LABELS = np.repeat([0, 1, 2], [900, 91, 9])
NAMES = ['cat', 'dog', 'eel']


def epochs(stream, count=1, first=0):
    steps = range(first * len(stream), (first + count) * len(stream))
    return [stream.indices(step) for step in steps]


def drawn(stream, count=1):
    return np.concatenate(epochs(stream, count))


def test_each_row_is_drawn_in_proportion_to_its_weight():
    weights = np.random.default_rng(0).exponential(size=50) * (np.arange(50) % 7 > 0)
    expected = weights * 50 / weights.sum()
    stream = Stream(Rows(gt_label=np.zeros(50, int), weight=weights), 8, weights='weight')
    assert (abs(np.bincount(drawn(stream), minlength=50) - expected) < 1).all()
    assert np.bincount(drawn(stream, 400), minlength=50) / 400 == pytest.approx(expected, abs=0.1)
    listed = Stream(stream.dataset, 8, weights=torch.tensor(weights))
    assert drawn(listed).tolist() == drawn(stream).tolist()


@pytest.mark.parametrize(
    ('options', 'expected'),
    [
        (dict(balance_classes=True), [1, 1, 1]),
        (dict(balance_classes=0.5), np.sqrt([900, 91, 9])),
        (dict(weights={'eel': 100, 'cat': 0.5}), [450, 91, 900]),
        (dict(epoch_size=1000, weights={'dog': 0}, balance_classes=True), [1, 0, 1]),
    ],
)
def test_the_classes_have_their_shares(options, expected):
    stream = Stream(Rows(NAMES, gt_label=LABELS), 50, **options)
    counts = np.bincount(LABELS[drawn(stream, 5)]) / 5
    assert counts == pytest.approx(1000 * np.divide(expected, sum(expected)), abs=4)


def test_a_short_epoch_draws_other_rows_each_time():
    stream = Stream(Rows(gt_label=LABELS), 10, epoch_size=100)
    assert len(stream) == 10
    assert len(set(drawn(stream))) == 100
    assert len(set(drawn(stream, 80))) == 1000


def test_a_row_of_no_weight_replaces_no_dropped_row():
    dataset = Rows(gt_label=np.arange(40), pipeline=[lambda r: r if r['gt_label'] > 1 else None])
    stream = Stream(dataset, 4, weights=[1] * 4 + [0] * 36)
    assert {label for batch in stream for label in batch['gt_label']} == {2, 3}


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(weights=[1, 2]), 'each of the 1000 samples, not 2'),
        (dict(weights=[1] * 999 + [-1]), 'Sample 999 has the weight -1'),
        (dict(weights=[float('nan')] * 1000), 'Sample 0 has the weight nan'),
        (dict(weights=[0] * 1000), 'is 0 for every sample'),
        (dict(weights='mass'), 'the column "mass"'),
        (dict(weights={'dogs': 2}), 'Did you mean "dog"'),
        (dict(weights={'dog': 'many'}), 'must be numbers'),
        (dict(balance_classes='yes'), 'a power from 0 to 1'),
        (dict(balance_classes=True, shuffle=False), 'needs shuffle=True'),
        (dict(epoch_size=0), 'at least 1'),
        (dict(shuffle_window=4), 'this data has none'),
    ],
)
def test_draws_that_cannot_work_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        Stream(Rows(NAMES, gt_label=LABELS), 10, **options)


def test_the_torch_sampler_draws_as_the_stream_does():
    dataset = Rows(NAMES, gt_label=LABELS)
    sampler = WeightedSampler(dataset, seed=3, balance_classes=True)
    sampler.set_epoch(2)
    stream = Stream(dataset, 50, seed=3, balance_classes=True)
    assert list(sampler) == np.concatenate(epochs(stream, first=2)).tolist()


def fetches(batches, shards, capacity):
    """How often a cache of so many shards, which drops the least recently used, must fetch."""
    cache, count = collections.OrderedDict(), 0
    for shard in shards[np.concatenate(batches)]:
        count += shard not in cache
        cache[shard] = cache.pop(shard, None)
        if len(cache) > capacity:
            cache.popitem(last=False)
    return count


@pytest.mark.parametrize('window', [1, 4, 40, 100])
def test_a_window_has_each_row_once_and_few_shards_open(window):
    shards = np.random.default_rng(0).integers(0, 40, 4000)
    stream = Stream(Rows(shard=shards), 32, shuffle_window=window)
    order = drawn(stream)
    assert sorted(order) == list(range(4000))
    spans = [np.flatnonzero(shards[order] == shard)[[0, -1]] for shard in range(40)]
    open_at = sum((start <= np.arange(4000)) & (np.arange(4000) <= end) for start, end in spans)
    assert open_at.max() == min(window, 40)
    assert np.mean([len(set(shards[b])) for b in epochs(stream)]) > 0.6 * min(window, 32)
    assert not set(order[:20]) & set(epochs(stream, first=1)[0][:1])
    assert Stream(stream.dataset, 32, shuffle_window=window).indices(300).tolist() == (
        stream.indices(300).tolist()
    )


def sharded_people(skewed=False, **triplets):
    sizes = np.random.default_rng(0).integers(1, 20, 600)
    sizes[:3] = 400 if skewed else 5
    shards = np.arange(sizes.sum()) // 160
    cameras = np.arange(sizes.sum()) % 3
    return People(sizes, dict(num_ids=8, ins_per_id=4, **triplets), shard=shards, camera=cameras)


@pytest.mark.parametrize(
    'kind', ['balanced', 'mixed', 'triplets', 'skewed', 'cameras', 'mixed triplets']
)
def test_a_cache_of_twice_the_window_fetches_each_shard_about_once(kind):
    rows = Rows(gt_label=np.arange(4000) % 7 // 5, shard=np.arange(4000) // 100)
    dataset, options = {
        'balanced': (rows, dict(batch_size=32, balance_classes=True)),
        'mixed': (MixedDataset([rows, rows], [3, 1]), dict(batch_size=32)),
        'triplets': (sharded_people(), {}),
        'skewed': (sharded_people(skewed=True), {}),
        'cameras': (sharded_people(across_cameras=True), {}),
        'mixed triplets': (MixedDataset([sharded_people(), sharded_people()], [3, 1]), {}),
    }[kind]
    stream = Stream(dataset, shuffle_window=4, **options)
    shards = stream.source.column('shard') + 1000 * stream.source.owners()
    capacity, count = 8 * len(stream.source.parts), len(set(shards))
    assert fetches(epochs(stream, 3), shards, capacity) <= 3 * 1.05 * count
    assert fetches(epochs(Stream(dataset, **options)), shards, capacity) > 10 * count
    if 'batch_size' not in options:
        identities = stream.source.column('class_index')
        for batch in epochs(stream, 2):
            runs = identities[batch].reshape(8, 4)
            assert (runs == runs[:, :1]).all() and len(set(runs[:, 0])) == 8
    if kind == 'triplets':
        assert len(set(drawn(stream))) > 0.99 * len(dataset)
    if kind.startswith('mixed'):
        assert stream.source.owners()[drawn(stream, 3)].mean() == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize(
    ('shards', 'message'),
    [(np.arange(800) % 8, 'scatter each identity'), (np.arange(800) // 16, 'about 4 identities')],
)
def test_shards_that_cannot_fill_triplet_batches_are_refused(shards, message):
    with pytest.raises(ConfigError, match=message):
        Stream(People([8] * 100, dict(num_ids=8, ins_per_id=4), shard=shards), shuffle_window=2)


def test_the_signature_tells_the_orders_apart():
    def order(shard_size=100, **options):
        dataset = Rows(gt_label=LABELS, shard=np.arange(1000) // shard_size)
        return StreamLoader(Stream(dataset, 10, **options)).signature()['shuffling']

    assert order() is True
    others = [
        order(shuffle_window=2),
        order(shuffle_window=3),
        order(50, shuffle_window=2),
        order(balance_classes=True),
        order(balance_classes=0.5),
    ]
    assert len({True, *others}) == 6


def test_a_source_hears_of_its_own_rows_before_they_are_read():
    dataset = Rows(shard=np.arange(400) // 50)
    stream = Stream(RepeatDataset(dataset, 2), 8, rank=1, world_size=2, shuffle_window=3)
    next(iter(StreamLoader(stream)))
    assert len(dataset.announced) > 16
    for step, announced in enumerate(dataset.announced):
        assert announced == ((stream.indices(step)[4:] % 400).tolist(), 3)


@pytest.mark.parametrize(
    ('declared', 'expected'),
    [(dict(rows_ahead=40), 6), (dict(rows_ahead=0), 1), (dict(expects_rows=False), 0)],
)
def test_a_source_hears_of_no_more_rows_than_it_asks_for(declared, expected):
    class Limited(Rows):
        def declared_traits(self):
            return dataclasses.replace(super().declared_traits(), **declared)

    dataset = Limited(x=range(400))
    next(iter(StreamLoader(Stream(ConcatDataset([dataset, dataset.get_subset(1)]), 8))))
    assert len(dataset.announced) == expected


def test_balancing_gives_every_identity_as_many_runs():
    people = People([40, 20, 4, 4, 1, 3], dict(num_ids=2, ins_per_id=2))
    identities = people.read_column('class_index')
    assert np.bincount(identities[drawn(Stream(people, balance_classes=True))]).tolist() == [12] * 6


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=20), min_size=2, max_size=6),
    st.integers(1, 6),
)
def test_a_run_spreads_over_the_cameras(people, per_id):
    labels = np.repeat(np.arange(len(people)), list(map(len, people)))
    cameras, shape = np.concatenate(people), TripletShape(2, per_id)
    sampler = TripletSampler(Groups(labels), shape, cameras)
    batches = [sampler.indices(0, step) for step in range(2 * len(sampler))]
    batches.append(shape.draw_group(Groups(labels), 0, np.random.default_rng(0), cameras))
    for run in np.concatenate(batches).reshape(-1, per_id):
        (identity,) = set(labels[run])
        assert len(set(cameras[run])) == min(per_id, len(set(people[identity])))
        assert len(set(run)) == min(per_id, len(people[identity]))


def test_spreading_over_cameras_leaves_no_image_out_for_good():
    cameras = np.tile([0] * 9 + [1, 1, 2], 8)
    people = People([12] * 8, dict(num_ids=4, ins_per_id=4, across_cameras=True), camera=cameras)
    assert len(set(drawn(Stream(people), 30))) == 96
    with pytest.raises(ConfigError, match='names no cameras'):
        Stream(People([4, 4], dict(num_ids=2, across_cameras=True)))


def test_the_orders_are_pinned_so_that_old_runs_resume():
    rows = Rows(gt_label=LABELS, shard=np.arange(1000) // 50)
    streams = [
        Stream(rows, 4, shuffle_window=3),
        Stream(rows, 4, balance_classes=True),
        Stream(MixedDataset([rows, rows], [3, 1]), 4, shuffle_window=3),
        Stream(sharded_people(across_cameras=True)),
        Stream(sharded_people(), balance_classes=True),
        Stream(sharded_people(), shuffle_window=3),
    ]
    assert [stream.indices(12345)[:4].tolist() for stream in streams] == [
        [522, 997, 531, 156],
        [514, 926, 993, 912],
        [1177, 87, 707, 106],
        [4570, 4571, 4569, 4573],
        [1097, 1099, 1098, 1097],
        [3932, 3928, 3921, 3927],
    ]
