"""The memory and CPU time of ``ReIDMetric(rerank=True)`` at Market-1501's size. Needs Linux."""

from __future__ import annotations

import time

import numpy as np

from mmdata_ext.evaluation import ReIDMetric

from . import measure, report
from .measure import Row

QUERIES, GALLERY, IDENTITIES, CAMERAS, FEATURES = 3368, 15913, 751, 6, 2048


def predictions() -> list[dict]:
    """Generated embeddings, with so much noise that an image's neighbours are often wrong."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((IDENTITIES, FEATURES), np.float32)
    return [
        {
            'embedding': centres[identity] + 3.7 * random.standard_normal(FEATURES, np.float32),
            'gt_label': identity,
            'camera': random.integers(CAMERAS),
            'is_query': row < QUERIES,
            'is_gallery': row >= QUERIES,
        }
        for row, identity in enumerate(random.integers(IDENTITIES, size=QUERIES + GALLERY))
    ]


def main() -> None:
    metric = ReIDMetric(rerank=True)
    metric.process(None, predictions())
    start, before = time.process_time(), measure.megabytes('status', 'VmRSS')
    metrics = metric.evaluate(QUERIES + GALLERY)
    seconds, peak = time.process_time() - start, measure.megabytes('status', 'VmHWM')
    label = f'Re-ranking {QUERIES:,} queries and {GALLERY:,} images of {FEATURES:,} features'
    rows = [
        Row(label, 'peak MB of the whole process', {'ours': peak, 'before': before}, at_most=1000),
        Row(label, 'CPU seconds', {'ours': seconds}),
    ]
    print(report.table(rows))
    print(f'mAP {metrics["mAP"]:.3f}, re-ranked {metrics["mAP_reranked"]:.3f}')


if __name__ == '__main__':
    main()
