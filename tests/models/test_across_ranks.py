"""Run as a script under torchrun, this file is also the worker that the test starts."""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from mmdata_ext.errors import DataError
from mmdata_ext.evaluation import SampleMetric
from mmdata_ext.models import AcrossRanks, BatchHardTripletLoss


class Order(SampleMetric):
    def compute_metrics(self, results):
        if any(row['sample_idx'] < 0 for row in results):
            raise DataError('a negative index')
        return {'order': [row['sample_idx'] for row in results]}


def contrastive(features, labels):
    """Every pair takes part, so no rank could compute it alone."""
    signs = torch.where(labels[:, None] == labels, -1, 1)
    return nn.functional.softplus(signs * (features @ features.T)).mean()


LOSSES = {'triplet': BatchHardTripletLoss(), 'contrastive': AcrossRanks(contrastive)}
SPLITS = {'even': [slice(6), slice(6, 12)], 'uneven': [slice(2), slice(2, 12)]}


def loss_and_gradient(criterion, rows, wrap):
    torch.manual_seed(0)
    net, inputs, labels = nn.Linear(6, 4), torch.randn(12, 6), torch.arange(12) % 3
    wrapped = wrap(net)
    loss = criterion(wrapped(inputs[rows]), labels[rows])
    loss.backward()
    return loss.detach(), net.weight.grad


def order(indices, size):
    metric = Order()
    metric.process(None, [{'sample_idx': index} for index in indices])
    try:
        return metric.evaluate(size)['order']
    except DataError as error:
        return str(error)


def work(folder):
    torch.distributed.init_process_group('gloo')
    rank = torch.distributed.get_rank()
    ddp = nn.parallel.DistributedDataParallel
    outcome = {
        **{
            (name, split): loss_and_gradient(criterion, rows[rank], ddp)
            for name, criterion in LOSSES.items()
            for split, rows in SPLITS.items()
        },
        'batches': order([[0, 1, 4], [2, 3]][rank], 5),
        'idle rank': order([[1, 0], []][rank], 2),
        'padded': order([[0, 2, 4], [1, 3, 0]][rank], 5),
        'error': order([[0], [-1]][rank], 2),
    }
    torch.save(outcome, Path(folder, f'{rank}.pth'))
    torch.distributed.destroy_process_group()


@pytest.fixture(scope='module')
def outcomes(tmp_path_factory):
    from tests.support import run

    folder = tmp_path_factory.mktemp('ranks')
    run(__file__, str(folder), ranks=2)
    return [torch.load(folder / f'{rank}.pth') for rank in range(2)]


@pytest.mark.parametrize('split', SPLITS)
@pytest.mark.parametrize('name', LOSSES)
def test_two_ranks_get_the_loss_and_gradient_of_one(outcomes, name, split):
    expected = loss_and_gradient(LOSSES[name].loss, slice(None), lambda net: net)
    assert expected[1].abs().min() > 0
    for outcome in outcomes:
        torch.testing.assert_close(outcome[name, split], expected)


def test_a_metric_sees_each_sample_once_and_in_order(outcomes):
    for outcome in outcomes:
        assert outcome['batches'] == outcome['padded'] == [0, 1, 2, 3, 4]
        assert outcome['idle rank'] == [0, 1]


def test_a_metrics_error_reaches_every_rank(outcomes):
    assert [outcome['error'] for outcome in outcomes] == ['a negative index'] * 2


if __name__ == '__main__':
    work(sys.argv[1])
