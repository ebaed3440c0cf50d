import numpy as np
import pytest
import torch
from sklearn import metrics

from mmdata_ext.errors import DataError
from mmdata_ext.evaluation import ClassificationMetric


def evaluate(labels, scores, classes=None):
    metric = ClassificationMetric(intervals=False, per_class=bool(classes))
    metric.dataset_meta = dict(classes=classes)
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
        'balanced_accuracy': metrics.balanced_accuracy_score(labels, scores.argmax(1)),
        'macro_f1': metrics.f1_score(labels, scores.argmax(1), average='macro'),
    }
    assert evaluate(labels, scores) == pytest.approx(expected)
    assert evaluate(torch.tensor(labels)[:, None], torch.tensor(scores)) == pytest.approx(expected)


def test_one_class_has_no_auc_and_a_sure_mistake_stays_finite():
    result = evaluate([1, 1], [[0, 1], [1, 0]])
    assert 'auc' not in result and 100 < result['nll'] < np.inf


@pytest.mark.parametrize(
    ('label', 'score', 'message'), [(2, 0.5, 'scores 2 classes'), (0, np.nan, 'diverged')]
)
def test_bad_results(label, score, message):
    with pytest.raises(DataError, match=message):
        evaluate([label], [[score, score]])


@pytest.mark.filterwarnings('ignore:y_pred contains classes')
def test_classes_with_no_sample_or_no_answer():
    labels, answers = [0, 0, 0, 1, 1, 2], [0, 0, 3, 0, 1, 1]
    result = evaluate(labels, np.eye(5)[answers], ['cat', 'crane', 'crane', 'dog', 'emu'])
    assert next(iter(result)) == 'accuracy'
    assert result['macro_f1'] == pytest.approx(metrics.f1_score(labels, answers, average='macro'))
    assert result['balanced_accuracy'] == metrics.balanced_accuracy_score(labels, answers)
    assert {name: value for name, value in result.items() if '/' in name} == {
        'precision/cat': 2 / 3,
        'precision/crane (#1)': 1 / 2,
        'precision/dog': 0,
        'recall/cat': 2 / 3,
        'recall/crane (#1)': 1 / 2,
        'recall/crane (#2)': 0,
    }
