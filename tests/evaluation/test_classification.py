import numpy as np
import pytest
import torch
from sklearn import metrics

from mmdata_ext.errors import DataError
from mmdata_ext.evaluation import ClassificationMetric


def evaluate(labels, scores):
    metric = ClassificationMetric()
    metric.process(None, [{'gt_label': y, 'pred_score': p} for y, p in zip(labels, scores)])
    return metric.evaluate(len(labels))


@pytest.mark.parametrize('classes', [2, 5])
def test_agrees_with_sklearn_on_tied_scores(classes):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=300)
    scores = random.integers(1, 4, (300, classes)) + np.eye(classes)[labels]
    scores /= scores.sum(1, keepdims=True)
    expected = {
        'accuracy': metrics.accuracy_score(labels, scores.argmax(1)),
        'auc': metrics.roc_auc_score(
            labels, scores[:, 1] if classes == 2 else scores, multi_class='ovr'
        ),
        'nll': metrics.log_loss(labels, scores),
    }
    assert evaluate(labels, scores) == pytest.approx(expected)
    assert evaluate(torch.tensor(labels)[:, None], torch.tensor(scores)) == pytest.approx(expected)


def test_one_class_has_no_auc_and_a_sure_mistake_stays_finite():
    result = evaluate([1, 1], [[0, 1], [1, 0]])
    assert sorted(result) == ['accuracy', 'nll'] and 100 < result['nll'] < np.inf


@pytest.mark.parametrize(
    ('label', 'score', 'message'), [(2, 0.5, 'scores 2 classes'), (0, np.nan, 'diverged')]
)
def test_bad_results(label, score, message):
    with pytest.raises(DataError, match=message):
        evaluate([label], [[score, score]])
