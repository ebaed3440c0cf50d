import numpy as np
import pytest
import torch
from mmengine.registry import MODELS

from mmdata_ext.errors import ConfigError


def build(backbone=None, **options):
    backbone = backbone or dict(type='LeNet5')
    return MODELS.build(dict(type='Classifier', backbone=backbone, num_classes=3, **options)).eval()


def batch(channels=1, side=28, **columns):
    pixels = np.random.default_rng(0).integers(256, size=(2, channels, side, side), dtype=np.uint8)
    return {'inputs': torch.tensor(pixels), **{k: torch.tensor(v) for k, v in columns.items()}}


def loss_of(model, data):
    return model(**model.data_preprocessor(data), mode='loss')['loss'].item()


@pytest.mark.parametrize(
    'backbone',
    [dict(type='LeNet5', in_channels=3), dict(type='ConvNet'), dict(type='ResNet', depth=18)],
)
def test_the_loss_is_the_likelihood_of_the_predictions(backbone):
    model, data = build(backbone), batch(3, 32, gt_label=[2, 0], sample_idx=[7, 8])
    samples = model.test_step(data)
    assert [(s['sample_idx'], s['gt_label']) for s in samples] == [(7, 2), (8, 0)]
    assert all(s['pred_label'] == s['pred_score'].argmax() for s in samples)
    nll = -np.mean([np.log(s['pred_score'][s['gt_label']]) for s in samples])
    assert loss_of(model, data) == pytest.approx(nll, rel=1e-5)


def test_identities_train_by_their_dense_index():
    model = build()
    dense = loss_of(model, batch(gt_label=[2, 0]))
    assert loss_of(model, batch(gt_label=[1501, 7], class_index=[2, 0])) == dense


def test_predicts_without_labels():
    assert [sorted(s) for s in build().test_step(batch())] == [['pred_label', 'pred_score']] * 2


@pytest.mark.parametrize(
    ('data', 'message'),
    [
        (batch(gt_label=[0, 3]), 'num_classes=3'),
        (batch(), 'or "gt_label"'),
        (batch(3, gt_label=[0, 1]), 'in_channels'),
    ],
)
def test_bad_batches(data, message):
    with pytest.raises(ConfigError, match=message):
        loss_of(build(), data)


def test_class_weights_scale_each_samples_loss():
    model = build(class_weights='balanced', class_counts=[30, 0, 10])
    data = batch(gt_label=[2, 0])
    first, second = (-np.log(s['pred_score'][s['gt_label']]) for s in model.test_step(data))
    assert loss_of(model, data) == pytest.approx((2 * first + 2 / 3 * second) / 2, rel=1e-5)
    given = build(class_weights=[2 / 3, 9, 2])
    given.load_state_dict(model.state_dict())
    assert loss_of(given, data) == pytest.approx(loss_of(model, data))


@pytest.mark.parametrize(
    ('weights', 'message'),
    [
        ('balanced', "class_counts must be 'auto'"),
        ([1, 2], '3 classes'),
        ([1, -1, 1], 'at least 0'),
    ],
)
def test_bad_class_weights(weights, message):
    with pytest.raises(ConfigError, match=message):
        build(class_weights=weights)
