"""The fitted models on small and odd data."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.models import PhotoClassifier, PhotoReID, ResNet
from mmdata_ext.models.backbones import Backbone


class Unchanged(Backbone):
    feature_width = 12

    def forward(self, inputs):
        return inputs


def pictures(sizes, seed=0):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    means = np.random.default_rng(0).normal(size=(len(sizes), 12))
    noise = np.random.default_rng(seed + 1).normal(size=(len(labels), 12))
    return torch.tensor(means[labels] + 0.2 * noise, dtype=torch.float32), labels


def fitted(model, inputs, labels, **columns):
    model.fit(model.backbone_features(inputs).numpy(), {'gt_label': labels, **columns})
    return model.eval()


@pytest.mark.parametrize(
    ('sizes', 'warning', 'has_threshold'),
    [
        ([1] * 9, 'one picture', True),
        ([1, 1], 'one picture', False),
        ([5], 'too few', False),
        ([2, 3, 1], 'too few', False),
        ([1, 1, 1, 1, 1, 2], 'rough', True),
        ([3] * 4, 'no threshold', False),
        ([90, 1, 2, 1, 40], 'rough', True),
    ],
)
def test_few_identities_give_a_usable_model_and_a_warning(log, sizes, warning, has_threshold):
    inputs, labels = pictures(sizes)
    model = fitted(PhotoReID(Unchanged()), inputs, labels)
    assert warning in log.text
    assert model.strangers.fitted == has_threshold
    again, truth = pictures([1] * len(sizes), seed=1)
    assert labels[(model(again) @ model(inputs).T).argmax(1).numpy()].tolist() == truth.tolist()
    if has_threshold:
        assert 0 < model.strangers.threshold(0.05, 5, 10) < 1


@pytest.mark.parametrize('sizes', [[1, 1], [1, 1, 1], [2, 1], [2, 2], [3, 0, 3], [50, 1, 2]])
def test_a_handful_of_pictures_give_a_classifier(log, sizes):
    model = fitted(PhotoClassifier(Unchanged(), len(sizes)), *pictures(sizes))
    again, truth = pictures(np.minimum(sizes, 1), seed=1)
    chances = model(again).softmax(1)
    assert chances.argmax(1).tolist() == truth.tolist()
    assert model.calibrated == (sorted(sizes)[-2] > 1) == ('not calibrated' not in log.text)
    assert not chances[:, np.equal(sizes, 0)].any()
    assert sum(sizes) > 4 or chances.max() < 0.99


def test_the_classifier_ranks_as_scikit_learns_discriminant():
    (inputs, labels), new = pictures([60, 60]), torch.randn(50, 12)
    model = fitted(PhotoClassifier(Unchanged(), 2, shrinkage=1e-8), inputs, labels)
    theirs = LinearDiscriminantAnalysis().fit(model.backbone_features(inputs), labels)
    expected = theirs.decision_function(model.backbone_features(new))
    assert np.corrcoef(model(new).diff()[:, 0].detach(), expected)[0, 1] > 0.99999


def test_class_weights_scale_the_odds():
    inputs, labels = torch.randn(500, 12), np.repeat([0, 1], [400, 100])
    plain, balanced, given = (
        fitted(PhotoClassifier(Unchanged(), 2, class_weights=w), inputs, labels)(inputs).diff()
        for w in (None, 'balanced', [1, 3])
    )
    torch.testing.assert_close(balanced, plain + np.log(4), atol=1e-3, rtol=0)
    torch.testing.assert_close(given, plain + np.log(3), atol=1e-3, rtol=0)


def test_a_class_that_lies_in_one_group_is_still_learnt():
    inputs, labels = pictures([6, 6, 6])
    groups = np.array([0] * 6 + [1, 2] * 6)
    model = fitted(PhotoClassifier(Unchanged(), 3), inputs, labels, group=groups)
    assert model.calibrated and model(inputs).argmax(1).tolist() == labels.tolist()


@pytest.mark.parametrize(
    ('inputs', 'labels', 'error', 'message'),
    [
        (torch.ones(4, 12), [0, 0, 1, 1], DataError, 'look the same'),
        (torch.eye(12)[:2] * torch.nan, [0, 1], DataError, 'not finite'),
        (torch.eye(12)[:2], [1, 1], DataError, 'one class'),
        (torch.eye(12)[:2], [0, 2], ConfigError, 'num_classes=2'),
    ],
)
def test_what_cannot_be_fitted_is_refused(inputs, labels, error, message):
    with pytest.raises(error, match=message):
        fitted(PhotoClassifier(Unchanged(), 2), inputs, np.array(labels))


@pytest.mark.parametrize('options', [{'shrinkage': 0}, {'shrinkage': []}, {'projection': [0, 2]}])
def test_bad_settings(options):
    with pytest.raises(ConfigError, match='or a list of them'):
        PhotoReID(Unchanged(), **options)


def test_each_stage_of_a_resnet_is_a_block_of_unit_length():
    model = PhotoReID(ResNet(18, layers=[1, 3])).eval()
    blocks = model.backbone_features(torch.randn(2, 3, 32, 32)).split([64, 256], 1)
    torch.testing.assert_close(torch.stack([b.norm(dim=1) for b in blocks]), torch.ones(2, 2))
    assert model.data_preprocessor.mean == (123.675, 116.28, 103.53)
