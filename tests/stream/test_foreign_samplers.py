import itertools
import pickle

import numpy as np
import pytest
import torch
from mmengine.dataset import InfiniteSampler
from mmengine.runner import Runner
from torch.utils.data import BatchSampler, DistributedSampler, WeightedRandomSampler

from mmdata_ext import Stream
from mmdata_ext.adapters import to_grain
from mmdata_ext.core.batch import concatenate
from mmdata_ext.datasets import MixedDataset
from mmdata_ext.engine.loaders import build_loader, custom_part, with_stock_collate
from mmdata_ext.errors import ConfigError
from mmdata_ext.stream import foreign_samplers
from tests.stream.parts import People, Pictures, Rows
from tests.support import assert_batches_equal

DEFAULT, RESTLESS = dict(type='DefaultSampler'), dict(type='RestlessSampler')
PARITY = dict(type='SameParityBatches')
PARTS = {
    'sampler': dict(sampler=RESTLESS),
    'dropping': dict(sampler=RESTLESS, drop_last=True),
    'batch sampler': dict(sampler=DEFAULT, batch_sampler=PARITY),
    'endless': dict(sampler=dict(type='InfiniteSampler'), batch_sampler=PARITY),
    'collate': dict(sampler=DEFAULT, collate_fn=lambda items: tuple(items)),
    'stock collate': dict(sampler=RESTLESS, collate_fn=dict(type='default_collate')),
    'worker start': dict(sampler=DEFAULT, worker_init_fn=dict(type='set_gain', gain=2)),
}


class Plain(Rows):
    reads_on_threads = True

    def read_rows(self, rows, keys):
        return self.table.gather(rows)


def numbers(size=22):
    return Rows(gt_label=np.arange(size))


def mmengines_batches(config, seed):
    loader = Runner.build_dataloader(config, seed)
    for epoch in itertools.count():
        sampler = getattr(loader.batch_sampler, 'sampler', None)
        if hasattr(sampler, 'set_epoch'):
            sampler.set_epoch(epoch)
        yield from loader


@pytest.mark.parametrize('parts', PARTS)
@pytest.mark.parametrize('kind', ['ours', 'pairs'])
def test_the_batches_are_those_of_mmengines_loader(parts, kind):
    ours = Plain(gt_label=np.arange(22), point=np.arange(44.0).reshape(22, 2))
    dataset = ours if kind == 'ours' else [(torch.ones(2) * at, f'n{at}') for at in range(22)]
    config = dict(dataset=dataset, batch_size=4, **PARTS[parts])
    assert custom_part(config) is None
    expected = list(itertools.islice(mmengines_batches(config, 3), 30))
    for start in (0, 17):
        batches = build_loader(with_stock_collate(config), 3, training=True).batches(start)
        assert repr(list(itertools.islice(batches, 30 - start))) == repr(expected[start:])


@pytest.mark.parametrize('parts', sorted(PARTS.keys() - {'endless'}))
def test_evaluation_reads_one_pass_as_mmengine_does(parts):
    config = dict(dataset=Plain(gt_label=np.arange(23)), batch_size=4, **PARTS[parts])
    loader = build_loader(with_stock_collate(config), 3, training=False)
    assert (
        repr(list(loader)) == repr(list(loader)) == repr(list(Runner.build_dataloader(config, 3)))
    )


def test_build_loader_and_to_grain_follow_the_sampler():
    config = dict(dataset=numbers(), batch_size=4, sampler=RESTLESS, batch_sampler=PARITY)
    expected = itertools.islice(mmengines_batches(config, 3), 12)
    batches, exported = build_loader(config, 3, True).batches(), to_grain(config, seed=3).repeat()
    for theirs, ours, element in zip(expected, batches, exported):
        assert ours['gt_label'].tolist() == theirs['gt_label']
        assert_batches_equal(ours, element)
    assert to_grain(config, shuffle=False)[0]['gt_label'].tolist() == [0, 1, 2, 3]


def jitter(row):
    return {**row, 'noise': np.random.rand()}


@pytest.mark.parametrize('pipeline', [[], [jitter]])
def test_columns_hold_the_augmentations_that_the_runners_lists_do(pipeline):
    config = dict(dataset=Rows(x=range(9), pipeline=pipeline), batch_size=4, sampler=RESTLESS)
    runners = build_loader(with_stock_collate(config), 3, True).stream
    lists = runners[4]
    runners.collate_fn = None  # as for browsing
    for columns in (runners[4], to_grain(config, seed=3)[4]):
        assert columns['noise'].tolist() == lists['noise']


@pytest.mark.parametrize('generator', [None, torch.Generator().manual_seed(1)])
def test_any_step_can_be_read_again_and_no_generator_moves(generator, monkeypatch):
    monkeypatch.setattr(foreign_samplers, '_STEPS_KEPT', 300)
    sampler = WeightedRandomSampler(torch.arange(22.0), 700, generator=generator)
    stream = Stream(numbers(), 2, sampler=sampler, collate_fn=dict(type='blend'))
    before = torch.get_rng_state(), np.random.get_state()[1:3]
    batches = [stream[step] for step in range(800)]
    assert len({batch[0] for batch in batches}) == 800
    assert stream.indices(0).tolist() != stream.indices(350).tolist()
    copy = pickle.loads(pickle.dumps(stream))
    for step in (799, 3, 500, 0, 351):
        assert stream[step] == copy[step] == batches[step]
    np.testing.assert_equal(np.random.get_state()[1:3], before[1])
    assert torch.equal(torch.get_rng_state(), before[0])


def test_a_resumed_seed_reaches_the_sampler():
    config = dict(dataset=numbers(), batch_size=4, sampler=RESTLESS)
    loader = build_loader(config, 0, True)
    next(loader.batches())
    loader.reseed(8)
    assert_batches_equal(next(loader.batches(9)), next(build_loader(config, 8, True).batches(9)))


def test_ranks_split_the_batches_of_a_sampler_that_does_not_know_them():
    dataset = numbers()
    sampler = BatchSampler(WeightedRandomSampler(torch.ones(22), 22), 8, drop_last=False)
    for step in range(7):
        parts = [Stream(dataset, None, 1, r, 2, batch_sampler=sampler)[step] for r in range(2)]
        assert_batches_equal(
            concatenate(parts), Stream(dataset, None, 1, batch_sampler=sampler)[step]
        )


def test_a_sampler_that_knows_the_ranks_is_not_split_again():
    dataset, samplers = numbers(24), [DistributedSampler(range(24), 2, rank) for rank in range(2)]
    streams = [Stream(dataset, 8, 0, rank, 2, sampler=samplers[rank]) for rank in range(2)]
    epoch = concatenate([batch for stream in streams for batch in stream])
    assert sorted(epoch['gt_label']) == list(range(24))
    assert len(set(epoch['noise'])) == 24
    with pytest.raises(ConfigError, match='set up for 2 processes'):
        Stream(dataset, 8, sampler=samplers[0])


def test_a_sampler_that_may_not_know_the_ranks_is_pointed_out(log):
    Stream(numbers(), 4, 0, 0, 2, sampler=[3, 1, 2, 0])
    assert 'the processes read the same ones' in log.text


def test_indices_and_items_of_any_kind_reach_the_collate_function():
    table = np.array([['a', 'b'], [None, 'c']])
    stream = Stream(table, batch_sampler=[[(1, 0), (0, 1)]], collate_fn=tuple)
    assert stream[5] == (None, 'b')


def test_a_sampler_picks_whole_triplet_groups_as_in_mmdet():
    people = People([3] * 6, dict(num_ids=2, ins_per_id=2))
    stream = build_loader(dict(dataset=people, batch_size=1, sampler=RESTLESS), 0, True).stream
    assert len(stream) == 18
    for step in range(18):
        (first,), (second,), (third,), _ = stream[step]['class_index']
        assert first == second == stream.indices(step)[0] // 3 != third


def test_a_mix_keeps_its_shares_under_a_batch_sampler_and_beside_a_collate_function():
    mix = MixedDataset([Rows(['a'], gt_label=[0] * 8), Rows(['b'], gt_label=[0] * 72)])
    for parts in (
        dict(sampler=dict(type='mmdata_ext.WeightedSampler'), batch_sampler=PARITY),
        dict(
            sampler=DEFAULT, collate_fn=lambda items: {'gt_label': [i['gt_label'] for i in items]}
        ),
    ):
        loader = build_loader(dict(dataset=mix, batch_size=2, **parts), 0, True)
        labels = np.concatenate([batch['gt_label'] for batch in loader])
        assert labels.mean() == pytest.approx(0.5, abs=0.03)
    with pytest.raises(ConfigError, match='MixedDataset and a sampler cannot both'):
        Stream(mix, 2, sampler=RESTLESS)


def test_a_worker_init_fn_sets_up_the_dataset_of_each_worker():
    config = dict(dataset=Pictures(), batch_size=4, num_workers=2, **PARTS['worker start'])
    for batch in build_loader(config, 0, True):
        assert batch['img'][:, 0, 0, 0].tolist() == (2 * batch['index']).tolist()


def test_another_sampler_is_another_signature():
    signatures = [
        build_loader(dict(dataset=numbers(), batch_size=2, **parts), 0, True).signature()
        for parts in ({}, PARTS['sampler'], PARTS['batch sampler'], PARTS['endless'])
    ]
    assert len({signature['shuffling'] for signature in signatures}) == 4


def test_an_object_that_cannot_be_copied_goes_forwards_only(monkeypatch):
    monkeypatch.setattr(foreign_samplers, '_STEPS_KEPT', 300)
    stream = Stream(numbers(), 2, sampler=InfiniteSampler(range(22), shuffle=False, seed=0))
    assert stream.indices(1101).tolist() == [2, 3]
    with pytest.raises(ConfigError, match='cannot go back'):
        stream.indices(0)


@pytest.mark.parametrize(
    ('parts', 'message'),
    [
        (dict(sampler=dict(type='RestlesSampler')), 'Did you mean "RestlessSampler"'),
        (dict(sampler=dict(type='RestlessSampler', speed=1)), 'Cannot build RestlessSampler'),
        (dict(sampler=[]), 'gives no batch'),
        (dict(sampler=[0, 22]), 'the index 22, but there are 22'),
        (dict(sampler=RESTLESS, balance_classes=True), 'cannot both choose'),
        (dict(collate_fn='blend'), 'Expected a function'),
    ],
)
def test_a_part_that_cannot_work_is_refused(parts, message):
    with pytest.raises(ConfigError, match=message):
        next(iter(build_loader(dict(dataset=numbers(), batch_size=2, **parts), 0, True)))


def test_an_endless_sampler_cannot_evaluate():
    with pytest.raises(ConfigError, match='does not end'):
        build_loader(dict(dataset=numbers(), batch_size=2, **PARTS['endless']), 0, False)
