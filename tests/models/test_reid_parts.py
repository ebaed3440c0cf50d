"""Heads, losses and pooling, against pytorch-metric-learning and slow formulas."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from mmdata_ext.errors import ConfigError
from mmdata_ext.evaluation import ReIDMetric
from mmdata_ext.models import (
    ArcFace,
    BatchHardTripletLoss,
    CenterLoss,
    Circle,
    CosFace,
    GeM,
    MemoryHead,
    ReIDModel,
    ResNet,
)

NET = dict(type='ConvNet', widths=(4, 6))
LABELS = torch.tensor([0, 0, 1, 1, 1, 3, 3, 4])


def features():
    return torch.randn(len(LABELS), 6, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(ours, theirs, *inputs):
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(loss, inputs) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize('kind', [ArcFace, CosFace])
def test_margin_heads_agree_with_pytorch_metric_learning(kind):
    losses = pytest.importorskip('pytorch_metric_learning.losses')
    head, x = kind(6, 5, scale=16, margin=0.4).double(), features()
    with torch.no_grad():  # an angle that the margin takes past π
        x[0] = -head.weight[0] + 0.001
    margin = math.degrees(0.4) if kind is ArcFace else 0.4
    peer = getattr(losses, f'{kind.__name__}Loss')(5, 6, margin=margin, scale=16)
    peer.W.data = head.weight.data.T
    assert_same_with_gradients(F.cross_entropy(head(x, LABELS), LABELS), peer(x, LABELS), x)


def test_circle_is_the_papers_formula():
    head, x, losses = Circle(6, 5, scale=8, margin=0.25).double(), features(), []
    for row, label in zip(x, LABELS):
        s = [F.cosine_similarity(row, weight, dim=0) for weight in head.weight]
        own = torch.exp(-8 * max(1.25 - s[label].item(), 0) * (s[label] - 0.75))
        others = [torch.exp(8 * max(n.item() + 0.25, 0) * (n - 0.25)) for n in s]
        losses.append(torch.log(1 + (sum(others) - others[label]) * own))
    ours = F.cross_entropy(head(x, LABELS), LABELS)
    assert_same_with_gradients(ours, sum(losses) / len(x), x, head.weight)


def test_the_memory_head_follows_each_classs_mean():
    head, means = MemoryHead(6, 5, scale=10, margin=0.1, momentum=0.7).double(), {}
    for labels in (LABELS, LABELS.roll(3).clamp(max=2)):
        x = features()
        units, expected = F.normalize(x.detach()), torch.zeros(8, 5, dtype=x.dtype)
        seen = {c: F.normalize(units[labels == c].mean(0), dim=0) for c in labels.tolist()}
        means = seen | means
        for c, mean in means.items():
            expected[:, c] = 10 * (units @ mean - 0.1 * (labels == c).double())
        torch.testing.assert_close(head(x, labels), expected)
        means |= {c: F.normalize(0.7 * means[c] + 0.3 * seen[c], dim=0) for c in seen}


def test_the_centres_move_by_the_papers_rule():
    loss, x = CenterLoss(6, 5, rate=0.5).double(), features()
    before = loss.centers.normal_().clone()
    expected = sum((row - before[label]).square().sum() for row, label in zip(x, LABELS)) / 8
    assert_same_with_gradients(loss(x, LABELS), expected, x)
    for c in range(5):
        rows = x.detach()[c == LABELS]
        step = (before[c] - rows).sum(0) / (1 + len(rows))
        torch.testing.assert_close(loss.centers[c], before[c] - 0.5 * step)


@pytest.mark.parametrize('p', [1.0, 3.0, 40.0])
def test_gem_is_the_generalised_mean(p):
    gem, maps = GeM(p).double(), (torch.rand(2, 3, 4, 5).double() * 50 + 1).requires_grad_()
    expected = (maps**gem.p).mean((2, 3)) ** (1 / gem.p)
    assert_same_with_gradients(gem(maps).sum(), expected.sum(), maps, gem.p)
    torch.testing.assert_close(GeM(p)(maps.float()), expected.float())


@pytest.mark.parametrize(
    'backbone', [dict(NET, grid=(3, 2)), dict(type='OSNet'), dict(type='ResNet', depth=18)]
)
def test_pooling_replaces_each_backbones_average(backbone):
    images, embeddings = torch.randn(4, 3, 64, 64), []
    for pooling in (None, dict(type='GeM', p=1), dict(type='GeM', p=6)):
        torch.manual_seed(0)
        embeddings.append(ReIDModel(backbone, 5, pooling=pooling)(images))
    torch.testing.assert_close(embeddings[1], embeddings[0], atol=1e-3, rtol=0)
    assert (embeddings[2] - embeddings[0]).abs().max() > 0.01


@pytest.mark.parametrize(('depth', 'parameters'), [(18, 11_176_512), (50, 23_508_032)])
def test_resnet_with_ibn_has_ibn_nets_weights(depth, parameters):
    net = ResNet(depth, ibn=True).eval()
    weights = net.state_dict()
    assert sum(map(torch.numel, net.parameters())) == parameters
    assert (
        weights['layer3.1.bn1.IN.weight'].shape == weights['layer3.1.bn1.BN.bias'].shape == (128,)
    )
    assert {'bn1.running_mean', 'layer1.0.bn2.weight', 'layer4.0.bn1.weight'} <= weights.keys()
    x = torch.randn(2, 64, 5, 5) * 3 + 1
    centred = x[:, :32] - x[:, :32].mean((2, 3), keepdim=True)
    expected = torch.cat([centred / centred.square().mean((2, 3), True).sqrt(), x[:, 32:]], 1)
    torch.testing.assert_close(net.layer1[0].bn1(x), expected, atol=1e-3, rtol=0)
    assert net(torch.randn(1, 3, 64, 32)).shape[1] == net.feature_width


class SpreadLoss(nn.Module):
    def __init__(self, embedding_size):
        super().__init__()
        self.size = embedding_size

    def forward(self, features, labels):
        return features.std() / self.size


def test_a_list_of_losses_is_weighed_and_named():
    triplets = [dict(type='BatchHardTripletLoss', margin=m, weight=2) for m in (0.5, None)]
    losses = [*triplets, dict(type='CenterLoss', weight=0.1), dict(type=SpreadLoss)]
    model = ReIDModel(NET, 5, head=dict(type='CosFace'), losses=losses, label_smoothing=0)
    images = torch.randn(8, 3, 16, 16)
    x = model.backbone(images)
    expected = {
        'loss_identity': F.cross_entropy(model.classifier(model.neck(x), LABELS), LABELS),
        'loss_batch_hard_triplet': 2 * BatchHardTripletLoss(0.5)(x, LABELS),
        'loss_batch_hard_triplet_2': 2 * BatchHardTripletLoss(None)(x, LABELS),
        'loss_center': 0.1 * x.square().sum(1).mean(),
        'loss_spread': x.std() / 6,
    }
    torch.testing.assert_close(model(images, {'class_index': LABELS}, 'loss'), expected)


def test_flip_averages_an_image_and_its_mirror():
    model, images = ReIDModel(NET, 5, flip=True).eval(), torch.randn(3, 3, 16, 16)
    model.neck.running_mean.normal_()
    both = [model.neck(model.backbone(view)) for view in (images, images.flip(3))]
    torch.testing.assert_close(model(images), F.normalize(sum(both)))


def test_euclidean_distance_sees_the_embeddings_length():
    model = ReIDModel(nn.Sequential(nn.Conv2d(2, 2, 1, bias=False)), None, neck=False).eval()
    model.backbone[0].weight.data = torch.eye(2).view(2, 2, 1, 1)
    # The match is the nearer to the query, and the stranger is in its direction.
    points = torch.tensor([[1.0, 0.0], [1.0, 0.5], [3.0, 0.0]]).view(3, 2, 1, 1)
    is_query = np.array([True, False, False])
    columns = {'class_index': [0, 0, 1], 'is_query': is_query, 'is_gallery': ~is_query}
    for distance, expected in (('cosine', 0.5), ('euclidean', 1.0)):
        metric = ReIDMetric(distance=distance, intervals=False)
        metric.process(None, model(points, columns, 'predict'))
        assert metric.evaluate(3)['mAP'] == expected


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(head='ArcFace'), 'head must be like'),
        (dict(head=dict(type='Arcface')), 'not registered'),
        (dict(head=dict(type='ArcFace', margin=28.6)), 'in radians'),
        (dict(losses=dict(type='CenterLoss')), 'must be a list'),
        (dict(losses=[dict(type='CenterLoss', weight=-1)]), 'at least 0'),
        (dict(pooling=dict(type='GeM', p=0)), 'above 0'),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        ReIDModel(NET, 5, **options)
