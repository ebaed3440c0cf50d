import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch.distributed as dist
from torch.utils.data import SequentialSampler

from mmdata_ext.engine.loaders import build_loader, with_stock_collate
from mmdata_ext.stream import Stream, StreamLoader
from tests.stream.parts import Rows
from tests.stream.test_foreign_samplers import DEFAULT, PARITY, RESTLESS, mmengines_batches


def numbers(batches):
    return [np.asarray(batch['x']).tolist() for batch in batches]


def one_rank(rank, meeting):
    data = Rows(x=range(24))
    early = [StreamLoader(Stream(data, 8, **more)) for more in ({}, dict(sampler=RESTLESS))]
    dist.init_process_group('gloo', f'file://{meeting}', rank=rank, world_size=2)
    config = dict(dataset=data, batch_size=4, sampler=DEFAULT, batch_sampler=PARITY)
    ours = build_loader(with_stock_collate(config), 3, training=True)
    in_order = dict(dataset=data, batch_size=5, sampler=SequentialSampler(data))
    found = {
        'ours': numbers(early[0]),
        'foreign': numbers(early[1]),
        'states': [loader.state_dict() for loader in (*early, ours)],
        'alone': numbers(StreamLoader(Stream(data, 8, world_size=1))),
        'resumed': numbers(itertools.islice(ours.batches(5), 6)),
        'mmengine': numbers(itertools.islice(mmengines_batches(config, 3), 5, 11)),
        'evaluated': numbers(build_loader(in_order, 0, training=False)),
    }
    dist.barrier()
    return found


@pytest.fixture(scope='module')
def ranks(tmp_path_factory):
    meeting = tmp_path_factory.mktemp('group') / 'meeting'
    with ProcessPoolExecutor(2, multiprocessing.get_context('fork')) as pool:
        return list(pool.map(one_rank, range(2), [meeting] * 2, timeout=600))


def test_a_loader_takes_its_rank_from_a_group_that_starts_after_it(ranks):
    whole = numbers(Stream(Rows(x=range(24)), 8))
    assert [first + second for first, second in zip(*(rank['ours'] for rank in ranks))] == whole
    assert ranks[0]['alone'] == ranks[1]['alone'] == whole
    assert sorted(np.ravel([rank['foreign'] for rank in ranks])) == list(range(24))
    assert ranks[0]['states'] == ranks[1]['states']


def test_each_rank_resumes_on_the_batches_that_mmengine_gives_it(ranks):
    assert ranks[0]['resumed'] == ranks[0]['mmengine'] != ranks[1]['mmengine']
    assert ranks[1]['resumed'] == ranks[1]['mmengine']


def test_ranks_evaluate_whole_batches_of_a_sampler_that_does_not_know_them(ranks):
    assert [[batch[0] for batch in rank['evaluated']] for rank in ranks] == [[0, 10, 20], [5, 15]]
