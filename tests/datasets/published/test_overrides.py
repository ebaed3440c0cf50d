"""What a subclass of MNIST or PCAM overrides takes effect for one item and for a batch."""

import numpy as np
import pytest

from mmdata_ext.datasets import MNIST, PCAM
from tests.datasets.pcam_files import write_pcam
from tests.datasets.published.test_mnist import IMAGES, LABELS, OWN, write


def load_data_list(base, self):
    rows = base.load_data_list(self)[::-1]
    rows[0]['img'] = np.zeros(self.shape, np.uint8)
    return [*rows, {**rows[-1], 'gt_label': 1}]


def own_rows(base, self):
    return [{'img': np.full(self.shape, 7, np.uint8), 'gt_label': 1}]


CASES = [
    (
        'load_data_list',
        load_data_list,
        lambda x, y: ([0 * x[0], *x[-2::-1], x[0]], [*y[::-1], 1]),
    ),
    ('load_data_list', own_rows, lambda x, y: ([0 * x[0] + 7], [1])),
    (
        'parse_data_info',
        lambda base, self, row: [row, row],
        lambda x, y: (x.repeat(2, 0), y.repeat(2)),
    ),
    ('filter_data', lambda base, self: self.data_list[2:], lambda x, y: (x[2:], y[2:])),
    (
        'get_data_info',
        lambda base, self, idx: {**base.get_data_info(self, idx), 'gt_label': 1},
        lambda x, y: (x, 0 * y + 1),
    ),
    (
        'prepare_data',
        lambda base, self, idx: base.prepare_data(self, -1 - idx),
        lambda x, y: (x[::-1], y[::-1]),
    ),
]


@pytest.mark.parametrize('base', [MNIST, PCAM])
@pytest.mark.parametrize(('name', 'override', 'expected'), CASES)
def test_an_override_takes_effect(tmp_path, base, name, override, expected):
    assert {'load_data_list', 'prepare_data'} <= vars(base).keys()
    write(tmp_path)
    stored = (IMAGES, LABELS) if base is MNIST else write_pcam(tmp_path)
    body = {name: lambda self, *args: override(base, self, *args), 'shape': stored[0].shape[1:]}
    dataset = type('Own', (base,), body)(tmp_path, **OWN)
    images, labels = expected(*stored)
    rows = np.arange(len(dataset))
    batch, items = dataset.read_batch(rows, rows.astype(np.uint64)), list(dataset)
    for column, values in (('img', images), ('gt_label', labels)):
        assert np.array_equal(batch[column], values)
        assert np.array_equal([item[column] for item in items], values)
    assert len(dataset.digests()) == len(images)
