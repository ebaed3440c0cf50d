import pytest
import torch

from mmdata_ext.errors import ConfigError
from mmdata_ext.models import BatchHardTripletLoss, MetricLearningLoss


@pytest.mark.parametrize('normalize', [False, True])
@pytest.mark.parametrize('margin', [0.3, None])
def test_agrees_with_a_loop_over_anchors(margin, normalize):
    features = torch.randn(9, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    labels = [4, 4, 4, -2, -2, 9, 9, 9, 7]
    points = features / features.norm(dim=1, keepdim=True) if normalize else features
    terms = []
    for anchor in range(8):  # the last has no match
        others = [(labels[i] == labels[anchor], points[i].dist(points[anchor])) for i in range(9)]
        gap = max(d for same, d in others if same) - min(d for same, d in others if not same)
        terms.append(gap.exp().log1p() if margin is None else (gap + margin).clamp(min=0))
    expected = 2 * sum(terms) / 8
    loss = BatchHardTripletLoss(margin, normalize, weight=2)(features, torch.tensor(labels))
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, features) for x in (loss, expected)))


@pytest.mark.parametrize(('labels', 'expected'), [([0, 0, 1, 1], 0.3), ([0] * 4, 0), (range(4), 0)])
def test_equal_features_and_batches_without_triplets_have_finite_gradients(labels, expected):
    features = torch.ones(4, 3, requires_grad=True)
    loss = BatchHardTripletLoss()(features, torch.tensor(labels))
    loss.backward()
    assert loss.item() == pytest.approx(expected)
    assert features.grad.isfinite().all()


def test_a_loss_of_pytorch_metric_learning_is_named_with_its_parts():
    pytest.importorskip('pytorch_metric_learning')
    from pytorch_metric_learning import distances, losses, miners

    features, labels = torch.randn(12, 5), torch.arange(12) % 3
    mined = miners.MultiSimilarityMiner(epsilon=0.01)(features, labels)
    theirs = losses.TripletMarginLoss(margin=0.2, distance=distances.CosineSimilarity())
    miner = dict(name='MultiSimilarityMiner', epsilon=0.01)
    ours = MetricLearningLoss(
        'TripletMarginLoss', miner, 2, margin=0.2, distance='CosineSimilarity'
    )
    torch.testing.assert_close(ours(features, labels), 2 * theirs(features, labels, mined))
    with pytest.raises(ConfigError, match='Did you mean "CircleLoss"'):
        MetricLearningLoss('CirleLoss')
    with pytest.raises(ConfigError, match="num_classes='auto'"):
        MetricLearningLoss('ArcFaceLoss', embedding_size=5)
