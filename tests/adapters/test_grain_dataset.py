import itertools
import json

import grain
import pytest
import torch
from mmengine.registry import DATASETS

from mmdata_ext.adapters import GrainDataset
from mmdata_ext.errors import ConfigError, DataError
from tests.adapters import sources

ALL = list(range(sources.RECORDS))
each_kind = pytest.mark.parametrize('kind', sources.RECORD_KINDS)


def build(kind, **options):
    config = dict(type='GrainDataset', source='tests.adapters.sources:records')
    options = {**sources.RECORD_KINDS.get(kind, {}), **options}
    return DATASETS.build(dict(config, arguments=dict(kind=kind), **options))


def take(batches, count):
    return [{n: c.tolist() for n, c in batch.items()} for batch in itertools.islice(batches, count)]


def numbers(batches):
    return [number for batch in batches for number in batch['number']]


@each_kind
@pytest.mark.parametrize(('batch_size', 'world'), [(6, 1), (6, 2), (3, 3), (40, 4)])
def test_each_record_once_an_epoch_and_no_rank_idle(kind, batch_size, world):
    loaders = [build(kind).make_loader(batch_size, rank, world, True) for rank in range(world)]
    for _ in range(2):
        parts = [take(loader, 99) for loader in loaders]
        assert {len(part) for part in parts} == {len(loaders[0])}
        assert all(batch['number'] for part in parts for batch in part)
        assert sorted(numbers(itertools.chain(*parts))) == ALL


@each_kind
def test_evaluation_is_unpadded(kind):
    loaders = [build(kind).make_loader(20, rank, 4, False) for rank in range(4)]
    for _ in range(2):
        parts = [take(loader, 99) for loader in loaders]
        assert [len(part) for part in parts] == [len(loader) for loader in loaders] == [2, 1, 1, 1]
        assert sorted(numbers(itertools.chain(*parts))) == ALL
    assert list(build(kind).make_loader(64, 1, 2, False)) == []


@each_kind
def test_resumes_at_every_step(kind):
    loader = build(kind).make_loader(6, 0, 2, True)
    batches, expected, states = loader.batches(0), [], []
    for _ in range(12):
        states.append(json.dumps(loader.state_dict()))
        expected += take(batches, 1)
    for step, state in enumerate(states[:9]):
        resumed = build(kind).make_loader(6, 0, 2, True)
        resumed.load_state_dict(json.loads(state))
        assert take(resumed.batches(step), 3) == expected[step : step + 3]
    assert take(build(kind).make_loader(6, 0, 2, True).batches(5), 2) == expected[5:7]


def test_resuming_does_not_reread():
    seen = []
    source = sources.records('endless iter').map(lambda record: seen.append(1) or record)
    first, second = (GrainDataset(source, length=23).make_loader(6, 0, 1, True) for _ in range(2))
    take(first.batches(0), 9)
    second.load_state_dict(first.state_dict())
    seen.clear()
    assert len(take(second.batches(9), 1)[0]['number']) == len(seen)


def test_resumes_a_loader_with_workers():
    first, second = (
        build('workers', batched=True, length=23).make_loader(4, 0, 1, True) for _ in range(2)
    )
    batches = first.batches(0)
    head = take(batches, 2)
    second.load_state_dict(first.state_dict())
    tail = take(batches, 4)
    assert take(second.batches(2), 4) == tail and sorted(numbers(head + tail)) == ALL
    first.close(), second.close()


@pytest.mark.parametrize('kind', ['map', 'filtered', 'batched', 'endless iter'])
def test_grain_shuffles_and_augments_anew_each_epoch(kind):
    one, two = take(build(kind, shuffle=False).make_loader(23, 0, 1, True).batches(0), 2)
    assert one['number'] != two['number'] and not set(one['noise']) & set(two['noise'])


def test_order_follows_the_seed_unless_told_not_to():
    def order(seed, **options):
        loader = GrainDataset(grain.MapDataset.range(23), **options).make_loader(23, 0, 1, True)
        loader.reseed(seed)
        return take(loader, 1)[0]['data']

    assert order(0) == order(0) != order(1)
    assert order(1)[:5] == [14, 22, 10, 6, 19], 'released runs resume on the same records'
    assert order(1, shuffle=False) == ALL


@pytest.mark.parametrize('kind', ['map', 'iter'])
def test_transforms_do_not_depend_on_the_ranks(kind):
    pipeline = [dict(type='RandomFlipImages'), dict(type='PackBatch', keep=['number'])]
    dataset = build(kind, pipeline=pipeline)
    whole, *halves = (
        next(iter(dataset.make_loader(12, *place, True))) for place in [(0, 1), (0, 2), (1, 2)]
    )
    assert torch.equal(whole['inputs'], torch.cat([half['inputs'] for half in halves]))
    assert torch.equal(whole['inputs'].sum((2, 3)).argmax(1), whole['gt_label']), 'RGB stays RGB'


def test_items_for_stock_loaders():
    assert sorted(item['number'] for item in build('map')) == ALL
    with pytest.raises(ConfigError, match='by index'):
        build('iter')[0]


def test_counting_an_endless_pipeline_ends():
    with pytest.raises(ConfigError, match=r'is endless.*length'):
        build('endless map', length=None)
    with pytest.raises(ConfigError, match=r'may be endless.*length'):
        len(build('endless iter', length=None, count_seconds=0.05))


def test_bad_pipelines_say_why():
    empty = grain.MapDataset.range(5).filter(lambda number: False)
    with pytest.raises(DataError, match='no record'):
        len(GrainDataset(empty))
    with pytest.raises(DataError, match='no record'):
        take(GrainDataset(empty, length=5).make_loader(2, 0, 1, True), 1)
    with pytest.raises(DataError, match='ended after 23'):
        take(build('iter', length=30).make_loader(8, 0, 1, False), 9)
    with pytest.raises(DataError, match='remove batched'):
        len(build('map', batched=True))
    with pytest.raises(DataError, match='is None'):
        GrainDataset(grain.MapDataset.range(3).map(lambda number: None))[0]
    with pytest.raises(ConfigError, match='too few'):
        build('map').make_loader(24, 0, 24, True)
    with pytest.raises(ConfigError, match=r'takes \(kind\).*data_root'):
        build('map', data_root='photos')
    with pytest.raises(ConfigError, match='PYTHONPATH'):
        GrainDataset('no_such_module:make')


def test_a_state_from_another_pipeline_is_refused():
    loader = build('loader').make_loader(6, 0, 1, True)
    take(loader, 1)
    other = GrainDataset(sources.loader(30, [])).make_loader(6, 0, 1, True)
    with pytest.raises(ConfigError, match='does not fit'):
        other.load_state_dict(loader.state_dict())
