"""What MMEngine's wrappers make of our datasets' facts and fingerprints."""

import numpy as np
import pytest
import torch
from mmengine.dataset import ClassBalancedDataset, ConcatDataset, RepeatDataset

from mmdata_ext import Stream
from mmdata_ext.datasets import Table, TableDataset
from mmdata_ext.datasets.source import Source, facts_of
from mmdata_ext.errors import ConfigError
from mmdata_ext.stream import StreamLoader


class Columns(TableDataset):
    def __init__(self, **columns):
        self.columns = columns
        super().__init__()

    def load_data_list(self):
        return Table(self.columns)


def labelled(*labels):
    return Columns(gt_label=np.array(labels))


def signature(dataset):
    return StreamLoader(Stream(dataset, 1)).signature()


@pytest.mark.parametrize('order', [1, -1])
def test_joined_sets_have_the_classes_of_the_larger(order):
    parts = [labelled(0, 1), labelled(0, 1, 2, 3, 4)][::order]
    assert facts_of(ConcatDataset(parts))['num_classes'] == 5


def test_each_index_leads_to_its_part_and_row():
    first, second = labelled(0, 1), labelled(2, 3, 4)
    source = Source(torch.utils.data.ConcatDataset([RepeatDataset(first, 2), second]))
    found = [(source.parts[at], list(slots), list(rows)) for at, slots, rows in source.by_part()]
    assert found == [(first, [0, 1, 2, 3], [0, 1, 0, 1]), (second, [4, 5, 6], [0, 1, 2])]


def test_repeat_counts_are_in_the_fingerprint():
    def repeated(*times):
        parts = map(RepeatDataset, (labelled(0, 1), labelled(1, 0)), times)
        return torch.utils.data.ConcatDataset(parts)

    assert signature(repeated(1, 2)) == signature(repeated(1, 2)) != signature(repeated(2, 1))
    balanced = [ClassBalancedDataset(labelled(0, 0, 0, 1), 0.5) for _ in range(2)]
    assert signature(balanced[0]) == signature(balanced[1])
    balanced[1].repeat_indices = [0, 0, 1, 2, 3]
    assert signature(balanced[0]) != signature(balanced[1])


def test_two_dimensional_columns_are_in_the_fingerprint():
    assert signature(Columns(points=np.eye(3))) != signature(Columns(points=np.eye(3)[::-1]))


def test_absolute_paths_are_in_the_fingerprint_but_their_folder_is_not():
    def files(folder, *names):
        return signature(Columns(file=[f'{folder}/{name}' for name in names]))

    assert files('/here', 'a/1', 'b/2') == files('/over/there', 'a/1', 'b/2')
    assert files('/here', 'a/1', 'b/2') != files('/here', 'a/1', 'b/3')
    assert files('/', 'a/1', 'b/2') != files('/', 'a/1', 'c/2')


def test_a_slice_is_refused_with_the_call_to_use():
    dataset = labelled(4, 5, 6, 7)
    with pytest.raises(ConfigError, match='get_subset') as refusal:
        dataset[:3]
    subset = eval(str(refusal.value).partition('use ')[2].rstrip('.'))
    assert [item['gt_label'] for item in subset] == [4, 5, 6]
