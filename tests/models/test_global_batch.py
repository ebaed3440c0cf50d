"""Models learn on three processes as on one. Run under torchrun, this file is their worker."""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from mmdata_ext.models import Classifier, MaskSeparator, ReIDModel
from mmdata_ext.models.batch_norm import synchronise_batch_norm

SHARES = [slice(1), slice(1, 7), slice(7, 12)]
NET = dict(type='ConvNet', widths=(4, 6), grid=2, embedding=8, dropout=0.3)


class NormWithActivation(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).tanh()


class OwnHead(nn.Sequential):
    def __init__(self, embedding_size, num_classes):
        super().__init__(nn.Linear(embedding_size, num_classes), nn.BatchNorm1d(num_classes))

    def forward(self, features, labels):
        return super().forward(features)


class OwnLoss(nn.Module):
    def forward(self, features, labels):
        return ((features @ features.T) * (labels[:, None] != labels)).square().mean()


def odd_norms():
    frozen = nn.BatchNorm2d(4).requires_grad_(False)
    plain = nn.BatchNorm2d(4, affine=False, momentum=None)
    untracked = nn.BatchNorm2d(4, track_running_stats=False)
    convolutions = [nn.Conv2d(inputs, 4, 3) for inputs in (3, 4, 4, 4)]
    norms = NormWithActivation(4), frozen, plain, untracked
    pairs = [(conv, norm, nn.Softplus()) for conv, norm in zip(convolutions, norms)]
    return Classifier(nn.Sequential(nn.BatchNorm2d(3), *sum(pairs, ())), 3)


def own_parts():
    losses = [dict(type=OwnLoss, weight=0.01), dict(type='CenterLoss', weight=0.1)]
    return ReIDModel(NET, 3, head=dict(type=OwnHead), losses=losses, pooling=dict(type='GeM'))


MODELS = {
    'triplet': lambda: ReIDModel(NET, 3),
    'memory': lambda: ReIDModel(NET, 3, head=dict(type='MemoryHead')),
    'own parts': own_parts,
    'classifier': lambda: Classifier(NET, 3, class_weights=[1, 2, 5]),
    'odd norms': odd_norms,
    'separator': lambda: MaskSeparator(['a', 'b'], n_fft=32, bands=8, widths=(2, 4), noise=0.5),
}


def trained(name, rows=slice(None), rank=None):
    torch.manual_seed(0)
    model = wrapped = MODELS[name]().double()
    shape = (2, 256) if name == 'separator' else (3, 12, 12)
    inputs, a, b = torch.randn(3, 12, *shape, dtype=torch.float64)[:, rows]
    columns = {'a': a, 'b': b, 'class_index': (torch.arange(12) % 3)[rows]}
    if rank is not None:
        synchronise_batch_norm(model)
        wrapped = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for step in range(3):
        torch.manual_seed(step + 100 * (rank or 0))
        optimizer.zero_grad()
        sum(wrapped(inputs, columns, 'loss').values()).backward()
        optimizer.step()
    return model.state_dict()


@pytest.fixture(scope='module')
def on_three(tmp_path_factory):
    from tests.support import run

    folder = tmp_path_factory.mktemp('ranks')
    run(__file__, folder, ranks=3)
    return [torch.load(folder / f'{rank}.pth') for rank in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize('name', MODELS)
def test_uneven_shares_give_the_weights_and_statistics_of_one_process(on_three, name):
    # The separator's masks pass through float32.
    tolerance = 1e-5 if name == 'separator' else 1e-10
    for weights in on_three:
        torch.testing.assert_close(weights[name], trained(name), atol=tolerance, rtol=0)


def test_dropout_keeps_the_mean_and_draws_anew():
    dropout, ones = Classifier(NET, 3).backbone.head[1], torch.ones(200, 200)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert not first.equal(second) and dropout.eval()(ones).equal(ones)


if __name__ == '__main__':
    torch.distributed.init_process_group('gloo')
    own = torch.distributed.get_rank()
    outcome = {name: trained(name, SHARES[own], own) for name in MODELS}
    torch.save(outcome, Path(sys.argv[1], f'{own}.pth'))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
