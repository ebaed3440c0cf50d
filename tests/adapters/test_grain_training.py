import json

import pytest
import torch

from mmdata_ext.codecs.checkpoints import load_checkpoint
from tests.adapters import sources
from tests.support import ROOT, run

KINDS = ['map', 'filtered', 'loader', 'batched', 'endless iter']


def seen(folder):
    return [json.loads((folder / f'seen{rank}.json').read_text()) for rank in range(2)]


@pytest.fixture(scope='module')
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp('runs')
    run(ROOT / 'tests/adapters/two_ranks.py', folder, *KINDS, ranks=2)
    return folder


@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.slow
def test_two_ranks_see_each_record_once_an_epoch(runs, kind):
    ranks, everything = seen(runs / kind / 'whole'), list(range(sources.RECORDS))
    for start in (0, 4, 8):
        batches = [batch for rank in ranks for batch in rank['train'][start : start + 4]]
        assert sorted(number for batch in batches for number in batch) == everything
    assert sorted(ranks[0]['val'] + ranks[1]['val']) == everything


@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.slow
def test_two_ranks_resume_bit_equal(runs, kind):
    folders = runs / kind / 'whole', runs / kind / 'resumed'
    for whole, resumed in zip(*map(seen, folders)):
        assert resumed['train'] == whole['train'][6:]
    weights = [load_checkpoint(folder / 'iter_12.pth')['state_dict'] for folder in folders]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert len({(folder / 'metrics.json').read_text() for folder in folders}) == 1
