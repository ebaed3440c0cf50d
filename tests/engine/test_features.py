import shutil
from pathlib import Path

import pytest
import torch

from mmdata_ext.engine.features import FeatureCache

NAME = 'a' * 32
INPUTS = torch.arange(6 * 3 * 2 * 2.0).view(6, 3, 2, 2)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv('MMDATA_CACHE', str(tmp_path / 'cache'))


def sums(inputs):
    return inputs.sum((2, 3))


def filled():
    cache = FeatureCache(sums, NAME)
    cache(INPUTS[:3]), cache(INPUTS[3:])
    return cache


def computed_anew():
    cache = FeatureCache(sums, NAME)
    assert torch.equal(cache(INPUTS), sums(INPUTS))
    return cache.computed


def test_each_row_is_computed_once_in_any_order_and_layout():
    cache = FeatureCache(sums, NAME)
    for rows in ([0, 1, 1], [4, 1, 0, 5], [5, 4, 3, 2, 1, 0]):
        assert torch.equal(cache(INPUTS[rows]), sums(INPUTS[rows]))
    cache(INPUTS.contiguous(memory_format=torch.channels_last))
    assert cache.computed == 6 and computed_anew() == 0
    cache(INPUTS.view(6, 3, 4, 1))
    assert cache.computed == 12


def flip_a_feature(path):
    content = bytearray(path.read_bytes())
    content[content.index(b'PK\x01\x02') - 3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    'damage',
    [
        flip_a_feature,
        lambda path: path.write_bytes(path.read_bytes()[:200]),
        lambda path: path.write_bytes(b''),
        lambda path: path.rename(path.with_name(f'.{path.name}.tmp')),  # killed while it wrote
    ],
)
def test_a_damaged_part_costs_only_its_own_rows(damage):
    damage(next(filled().folder.iterdir()))
    assert (computed_anew(), computed_anew()) == (3, 0)


def test_the_folder_may_be_cleared_during_a_run():
    cache = filled()
    shutil.rmtree(cache.folder)
    assert torch.equal(cache(INPUTS), sums(INPUTS))


def test_where_it_cannot_write_it_goes_on_with_one_warning(tmp_path, log):
    (tmp_path / 'cache').write_text('a file')
    assert filled().computed == 6 and log.text.count('MMDATA_CACHE') == 1


def test_other_backbones_make_room(monkeypatch):
    older = filled().folder
    monkeypatch.setenv('MMDATA_CACHE_LIMIT', '1k')
    newer = FeatureCache(sums, 'b' * 32)
    newer(INPUTS)
    assert newer.folder.exists() and not older.exists()


def test_a_stored_part_of_version_1_is_read():
    folder = FeatureCache(sums, NAME).folder
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / 'stored/features_v1.npz', folder)
    assert computed_anew() == 0


def test_inputs_on_another_device_are_not_copied_back():
    cache = FeatureCache(sums, NAME)
    features = cache(INPUTS.to('meta'))  # which has no values to copy
    assert features.is_meta and features.shape == (6, 3) and not cache.folder.exists()
