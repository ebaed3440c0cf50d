import os
import pickle

import numpy as np
import pytest
from mmengine.dataset import BaseDataset

from mmdata_ext import Stream
from mmdata_ext.datasets import Table, TableDataset, TextColumn
from mmdata_ext.errors import ConfigError, DataError

ROWS = [dict(name=f'é{i}', gt_label=i % 3, box=[i, i + 1]) for i in range(10)]


class Ours(TableDataset):
    METAINFO = dict(task='test')

    def load_data_list(self):
        return ROWS


class Stock(BaseDataset):
    METAINFO = dict(task='test')

    def load_data_list(self):
        return list(ROWS)

    def _copy_without_annotation(self):
        # MMEngine's default memo is shared between calls, so a reused id() copies a stale object.
        return super()._copy_without_annotation({})


def items(dataset):
    return [dataset[i] for i in range(len(dataset))]


@pytest.mark.parametrize('indices', [None, 4, -3, [7, 0, 7, -1]])
@pytest.mark.parametrize('lazy_init', [False, True])
def test_items_and_subsets_equal_the_stock_class(indices, lazy_init):
    ours, stock = (
        cls(indices=indices, lazy_init=lazy_init, metainfo=dict(a=1)) for cls in (Ours, Stock)
    )
    assert items(ours) == items(stock)
    assert ours[-1] == stock[-1]
    assert ours.metainfo == stock.metainfo
    assert items(ours.get_subset([2, 0])) == items(stock.get_subset([2, 0]))
    assert items(ours) == items(stock)
    assert items(pickle.loads(pickle.dumps(ours))) == items(stock)
    ours.get_subset_(2)
    stock.get_subset_(2)
    assert list(ours) == items(stock)


def test_changing_an_item_does_not_change_the_dataset():
    dataset = Ours()
    dataset[0]['box'].append(9)
    assert dataset[0]['box'] == [0, 1]


def test_filter_cfg():
    assert [item['name'] for item in Ours(filter_cfg=dict(labels=[1]))] == ['é1', 'é4', 'é7']
    assert {item['gt_label'] for item in Ours(filter_cfg=dict(min_samples=4))} == {0}
    with pytest.raises(DataError, match='no samples'):
        Ours(filter_cfg=dict(labels=[9]))


@pytest.mark.parametrize('indices', [[10], [-11], [0.5]])
def test_bad_indices_are_refused(indices):
    with pytest.raises(ConfigError, match='indices'):
        Ours(indices=indices)


@pytest.mark.parametrize('method', ['prepare_data', 'get_data_info', '__getitem__'])
def test_an_override_runs_under_stream_and_is_seeded(method):
    def override(self, idx):
        return {**getattr(Ours, method)(self, idx), 'noise': np.random.rand()}

    stream = Stream(type('Changed', (Ours,), {method: override})(), batch_size=5)
    assert len(set(stream[0]['noise'])) == 5
    assert stream[0]['noise'].tolist() == stream[0]['noise'].tolist()


def test_the_pipeline_can_be_replaced():
    dataset = Ours()
    dataset.pipeline = [lambda row: {'twice': 2 * row['gt_label']}]
    assert dataset[2] == {'twice': 4}


def test_fingerprint_ignores_the_folder_but_not_the_rows():
    def table(folder, labels):
        return Table({'path': TextColumn(['a', 'b'], folder), 'gt_label': np.array(labels)})

    assert table('x', [0, 1]).fingerprint() == table('y', [0, 1]).fingerprint()
    assert table('x', [0, 1]).fingerprint() != table('x', [1, 1]).fingerprint()
    assert table('x', [0, 1]).fingerprint() != table('x', [0, 1]).take([1, 0]).fingerprint()


@pytest.mark.parametrize(
    'texts',
    [[], [''], ['a', '', 'é\udcff'], ['a\0b', 'c'], ['/a', 'b'], ['a', '/b'], ['a', 's3://b/c']],
)
@pytest.mark.parametrize('prefix', ['', 'root'])
def test_a_text_column_gives_its_texts_back_below_the_prefix(texts, prefix):
    expected = [text if '://' in text else os.path.join(prefix, text) for text in texts]
    assert TextColumn(texts, prefix).take(np.arange(len(texts))) == expected
