"""Coverage: of many test sets drawn from one population, about 95% must enclose its figure."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

from mmdata_ext.evaluation import ClassificationMetric, ReIDMetric, bootstrap_intervals, intervals
from tests.evaluation.slow_reranking import people


@pytest.fixture
def few_resamples(monkeypatch):
    monkeypatch.setattr(intervals, 'RESAMPLES', 60)


def evaluate(metric, rows, batch=None):
    metric.process(batch, rows)
    return metric.evaluate(len(rows))


def coverage(runs, truth):
    return {
        name: np.mean([run[f'{name}_low'] <= value <= run[f'{name}_high'] for run in runs])
        for name, value in truth.items()
    }


def patients(seed, count, by_group=True, **options):
    """Eight samples each, in three uneven classes. Some patients are much harder than others."""
    random = np.random.default_rng(seed)
    groups = np.arange(count).repeat(8)
    labels = random.choice(3, len(groups), p=[0.6, 0.3, 0.1])
    ease = random.normal(2, 1.5, count)[groups, None]
    scores = softmax(ease * np.eye(3)[labels] + random.normal(size=(len(groups), 3)), axis=1)
    rows = [dict(gt_label=label, pred_score=score) for label, score in zip(labels, scores)]
    batch = {'group': [f'patient {group}' for group in groups]} if by_group else {}
    return evaluate(ClassificationMetric(per_class=False, **options), rows, batch)


def test_classification_intervals_cover_only_if_groups_are_drawn_whole(few_resamples):
    truth = patients(0, 8000, intervals=False)
    covered = coverage([patients(seed, 40) for seed in range(1, 301)], truth)
    assert len(covered) == 5 and all(0.91 <= share <= 0.99 for share in covered.values()), covered
    by_sample = coverage([patients(seed, 40, by_group=False) for seed in range(1, 101)], truth)
    assert by_sample['accuracy'] < 0.85


@pytest.mark.parametrize('spread', [0.6, 1.0])
def test_reid_intervals_cover(few_resamples, spread):
    runs = []
    for seed in range(300):
        rows = [
            dict(embedding=point, gt_label=identity)
            for point, identity in zip(*people(seed, 30, 4, spread=spread))
        ]
        runs.append(evaluate(ReIDMetric(), rows))
    names = ('rank1', 'rank5', 'mAP', 'mINP')
    covered = coverage(runs, {name: np.mean([run[name] for run in runs]) for name in names})
    assert all(0.91 <= share <= 0.995 for share in covered.values()), covered


@pytest.mark.parametrize('right', [0, 500, 980, 1000])
def test_independent_samples_give_wilsons_interval(right):
    figures = intervals.means_of({'share': np.arange(1000) < right})
    low, high = bootstrap_intervals(figures, np.arange(1000)).values()
    expected = binomtest(right, 1000).proportion_ci(method='wilson')
    assert (low, high) == pytest.approx(expected, abs=0.05 * (expected.high - expected.low))


def test_the_bounds_depend_on_no_global_state_and_leave_it_alone():
    np.random.seed(1)
    first, after = patients(0, 10), np.random.random()
    assert first == patients(0, 10) and after == np.random.RandomState(1).random()


def test_one_group_has_no_interval():
    assert not [name for name in patients(0, 1) if name.endswith(('_low', '_high'))]
