"""The closed-form fits, against fitting again the slow way and against scikit-learn."""

import numpy as np
import pytest
import scipy.linalg
from sklearn.metrics import average_precision_score

from mmdata_ext.models.heads import class_head, identity_head
from mmdata_ext.models.heads.scatter import Fold, Scatter


def blobs(count, each, width, seed=0, nuisance=4.0, signal=1.0):
    """Labels differ in every direction, and a few directions vary greatly within each."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(count), each)
    noise = random.normal(size=(len(labels), width)) * np.where(np.arange(width) < 3, nuisance, 0.5)
    return (signal * random.normal(size=(count, width))[labels] + noise + 3).astype('f'), labels


def slow_fit(features, labels, ridge):
    known = np.unique(labels)
    means = np.stack([features[labels == label].mean(0) for label in known]).astype(float)
    residuals = features - means[np.searchsorted(known, labels)]
    covariance = (residuals.T @ residuals + ridge * np.eye(features.shape[1])) / len(labels)
    centre = features.mean(0, dtype=float)
    return centre, means - centre, np.linalg.inv(covariance)


def slow_cosines(points, centre, means, precision, projection):
    root = scipy.linalg.sqrtm(precision).real
    whitened, span = (points - centre) @ root, scipy.linalg.orth((means @ root).T, rcond=1e-5)
    embedded = (1 - projection) * whitened + projection * whitened @ span @ span.T
    embedded /= np.linalg.norm(embedded, axis=1, keepdims=True)
    return embedded @ embedded.T


@pytest.mark.parametrize('width', [6, 70])
@pytest.mark.parametrize('held', [np.arange(10, 25), np.arange(0, 40, 3), np.arange(3, 12)])
def test_a_fold_equals_fitting_again_without_its_rows(width, held):
    features, labels = blobs(8, 5, width)
    scatter, rest = Scatter(features, labels, 8), np.delete(np.arange(40), held)
    fold = Fold(scatter, held)
    ridge = 0.01 * scatter.trace * len(rest) / 40
    centre, means, precision = slow_fit(features[rest], labels[rest], ridge)
    expected = (features[held] - centre) @ precision @ means.T
    whiten = fold.whitener(0.01)
    np.testing.assert_allclose(whiten(fold.points) @ whiten(fold.means).T, expected, atol=2e-3)
    found = fold.points @ fold.precision_times(fold.means, 0.01).T
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize('width', [6, 70])
@pytest.mark.parametrize('projection', [0, 0.5, 1])
def test_the_embedding_whitens_and_projects_new_pictures(width, projection):
    (features, labels), new = blobs(5, 6, width), blobs(3, 2, width, seed=1)[0]
    scatter = Scatter(features, labels, 5)
    settings = identity_head.IdentitySettings(0.003, projection, None)
    embedded = (new - scatter.centre) @ identity_head.embedding_matrix(scatter, settings)
    embedded /= np.linalg.norm(embedded, axis=1, keepdims=True)
    expected = slow_cosines(new, *slow_fit(features, labels, 0.003 * scatter.trace), projection)
    np.testing.assert_allclose(embedded @ embedded.T, expected, atol=1e-4)


def test_a_held_out_cosine_comes_from_a_fit_that_saw_neither_identity():
    features, labels = blobs(7, 4, 12)
    scatter = Scatter(features, labels, 7)
    settings = identity_head.IdentitySettings(0.01, 0.5, None)
    cosines, rows = identity_head.held_out_cosines(scatter, settings)
    order = labels[rows]
    for first, second in [(0, 1), (2, 6), (5, 3)]:
        held = np.isin(labels, (first, second))
        fit = slow_fit(features[~held], labels[~held], 0.01 * scatter.trace * 5 / 7)
        expected = slow_cosines(features[held], *fit, 0.5)[:4, 4:]
        found = cosines[np.ix_(order == first, order == second)]
        np.testing.assert_allclose(np.sort(found, None), np.sort(expected, None), atol=1e-4)


def test_settings_are_judged_as_scikit_learn_would():
    features, labels = blobs(4, 5, 6)
    cosines, same, own = features @ features.T, labels[:, None] == labels, np.eye(20, dtype=bool)
    each = [average_precision_score(s[~o], c[~o]) for c, s, o in zip(cosines, same, own)]
    pairs = np.triu_indices(20, 1)
    expected = np.mean(each), average_precision_score(same[pairs], cosines[pairs])
    assert identity_head._judge(cosines, same, own) == pytest.approx(expected)


def test_cross_validation_whitens_where_that_helps():
    features, labels = blobs(30, 5, 20)
    scatter, cameras = Scatter(features, labels, 30), np.full(150, -1)
    chosen = identity_head.choose_settings(scatter, cameras, [100, 0.001], [0])
    alone = identity_head.choose_settings(scatter, cameras, [100], [0])
    assert chosen.shrinkage == 0.001 and chosen.held_out_map > alone.held_out_map + 0.1


def test_cross_validation_projects_where_identities_differ_in_few_directions():
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(10), 12)
    features = random.normal(size=(120, 200))
    features[:, :2] += 6 * random.normal(size=(10, 2))[labels]
    scatter = Scatter(features.astype('f'), labels, 10)
    assert identity_head.choose_settings(scatter, labels * 0, [0.01], [0, 1]).projection == 1


def test_class_probabilities_are_calibrated_on_new_pictures():
    features, labels = blobs(4, 1100, 60, signal=0.08)
    train = np.arange(len(labels)) % 1100 < 100
    scatter = Scatter(features[train], labels[train], 4)
    settings = class_head.choose_settings(scatter, None, [1e-4, 1e-3, 1e-2])
    weight, bias = class_head.linear_layer(scatter, settings, np.ones(4))
    chances = scipy.special.softmax((features[~train] - scatter.centre) @ weight.T + bias, 1)
    accuracy = np.mean(chances.argmax(1) == labels[~train])
    assert 0.45 < accuracy < 0.85
    assert chances.max(1).mean() == pytest.approx(accuracy, abs=0.05)
    assert settings.held_out_accuracy == pytest.approx(accuracy, abs=0.07)


def test_a_rare_class_that_overlaps_gets_its_small_share_of_probability():
    features, labels = blobs(2, 3000, 10, signal=0.2)
    kept = (labels == 0) | (np.arange(6000) % 10 == 0)
    scatter = Scatter(features[kept][::2], labels[kept][::2], 2)
    settings = class_head.choose_settings(scatter, None, [1e-3])
    weight, bias = class_head.linear_layer(scatter, settings, np.ones(2))
    chances = scipy.special.softmax((features[kept][1::2] - scatter.centre) @ weight.T + bias, 1)
    assert chances[:, 1].mean() == pytest.approx(1 / 11, abs=0.015)


def test_groups_stay_apart_so_that_their_likeness_is_not_taken_for_skill():
    features, groups = blobs(40, 5, 150, nuisance=0.5)
    order = np.random.default_rng(0).permutation(200)
    features, groups = features[order], groups[order]
    scatter = Scatter(features, groups % 2, 2)
    mixed = class_head.choose_settings(scatter, None, [0.1])
    apart = class_head.choose_settings(scatter, groups.astype(str), [0.1])
    assert mixed.held_out_accuracy > 0.9 and apart.held_out_accuracy < 0.7
    assert apart.sharpness < mixed.sharpness / 5
