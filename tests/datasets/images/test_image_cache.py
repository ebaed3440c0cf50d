import pytest
from PIL import Image

from mmdata_ext import Stream
from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.errors import ConfigError, DataError
from tests.support import assert_batches_equal, run, write_identities

PIPELINE = [
    dict(type='LoadImages'),
    dict(type='ResizeImages', height=24, width=20),
    dict(type='RandomFlipImages'),
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv('MMDATA_CACHE', str(tmp_path / 'cache'))
    return write_identities(tmp_path / 'data')


def build(folder, **kwargs):
    return ReIDDataset(data_root=folder, **{'pipeline': PIPELINE, **kwargs})


def everything(dataset):
    return Stream(dataset, batch_size=len(dataset))[0]


def test_cached_pixels_equal_decoded_ones_without_the_files(folder):
    plain, cached = (
        build(folder, cache=cache, indices=range(40, 3, -1)) for cache in (False, True)
    )
    expected, expected_subset = everything(plain), everything(plain.get_subset([5, 2]))
    folder.rename(folder.with_name('gone'))
    assert_batches_equal(everything(cached), expected)
    assert_batches_equal(everything(cached.get_subset([5, 2])), expected_subset)


def test_it_is_rebuilt_only_when_an_image_changes(folder):
    path = build(folder, cache=True)[0]['img_path']
    (file,) = (folder.parent / 'cache' / 'images').glob('*.h5')
    written = file.stat().st_mtime_ns
    build(folder, cache=True)
    assert file.stat().st_mtime_ns == written
    Image.new('RGB', (16, 32), (1, 2, 3)).save(path)
    assert build(folder, cache=True)[0]['img'][0, 0].tolist() == [3, 2, 1]


@pytest.mark.parametrize('cache', [False, True])
def test_a_broken_image_is_named_or_skipped_and_counted(folder, cache, log):
    path = build(folder)[0]['img_path']
    with open(path, 'wb') as file:
        file.write(b'not an image')
    with pytest.raises(DataError, match=path):
        everything(build(folder, cache=cache))
    assert (f'1 image(s) cannot be read, such as {path}' in log.text) == cache
    dataset = build(folder, cache=cache, skip_broken=True)
    shuffled, ordered = everything(dataset), Stream(dataset, 54, shuffle=False)[0]
    assert (len(shuffled['img']), len(ordered['img'])) == (54, 53)
    assert shuffled['num_skipped'].sum() == ordered['num_skipped'].sum() == 1
    assert path not in shuffled['img_path']


def test_it_needs_a_fixed_size(folder):
    with pytest.raises(ConfigError, match='ResizeImages'):
        build(folder, cache=True, pipeline=PIPELINE[:1])
    assert build(folder, cache='auto', pipeline=PIPELINE[:1])[0]['img'].shape == (32, 16, 3)


def test_two_ranks_build_it_once(folder, tmp_path):
    script = tmp_path / 'build.py'
    script.write_text(
        'import torch.distributed as dist, mmdata_ext\n'
        'dist.init_process_group("gloo")\n'
        f'mmdata_ext.datasets.ReIDDataset(data_root={str(folder)!r}, cache=True, '
        f'pipeline={PIPELINE})[0]\n'
    )
    assert run(script, ranks=2).stdout.count('Caching 54 decoded images') == 1
