import contextlib
import errno
import mmap
import pickle
import resource

import numpy as np
import pytest
from PIL import Image

from mmdata_ext import Stream
from mmdata_ext.core.table import Table
from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.datasets import image_cache as cache_module
from mmdata_ext.errors import ConfigError, DataError, MMDataError
from mmdata_ext.storage import caches, files
from mmdata_ext.transforms import Pipeline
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


def cache_files(folder):
    return sorted((folder.parent / 'cache' / 'images').glob('*.pixels'))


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
    (file,) = cache_files(folder)
    written = file.stat().st_mtime_ns
    build(folder, cache=True)
    assert file.stat().st_mtime_ns == written
    Image.new('RGB', (16, 32), (1, 2, 3)).save(path)
    assert build(folder, cache=True)[0]['img'][0, 0].tolist() == [3, 2, 1]
    assert len(cache_files(folder)) == 1 and not file.exists()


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


@pytest.mark.slow
def test_two_ranks_build_it_once(folder, tmp_path):
    script = tmp_path / 'build.py'
    script.write_text(
        'import torch.distributed as dist, mmdata_ext\n'
        'dist.init_process_group("gloo")\n'
        f'mmdata_ext.datasets.ReIDDataset(data_root={str(folder)!r}, cache=True, '
        f'pipeline={PIPELINE})[0]\n'
        'dist.destroy_process_group()\n'
    )
    assert run(script, ranks=2).stdout.count('Caching 54 decoded images') == 1


@pytest.mark.parametrize('color', ['color', 'gray'])
def test_it_keeps_differing_shapes_and_crops_to_boxes(folder, color):
    paths = sorted(map(str, folder.glob('*/*.png')))[:3]
    load = dict(type='LoadImages', color=color, at_least=4)
    pipeline = Pipeline([load, dict(type='ResizeShortEdge', size=4)])
    rows, keys = np.array([2, 0, 1]), np.zeros(3, np.uint64)
    for right in (8, 12):  # other boxes on the same files are another cache
        boxes = np.array([[np.nan] * 4, [0, 0, right, 4], [2, 3, 7, 30]])
        table = Table({'img_path': paths, 'box': boxes})
        batch = table.gather(rows)
        cache_module.ImageCache.open(table, pipeline, True).attach(batch, rows)
        assert [image.shape[:2] for image in batch['img']] == [(21, 4), (8, 4), (4, right)]
        assert_batches_equal(pipeline.run(batch, keys), pipeline.run(table.gather(rows), keys))


def test_a_row_is_the_users_own_copy(folder):
    dataset = build(folder, cache=True)
    dataset[0]['img'][:] = 0
    assert dataset[0]['img'].any()


@pytest.mark.parametrize('damage', ['pixels', 'index', 'cut', 'empty'])
def test_a_damaged_cache_never_gives_wrong_pixels(folder, damage):
    expected = everything(build(folder, cache=True))
    (file,) = cache_files(folder)
    good = file.read_bytes()
    at = {'pixels': 5000, 'index': len(good) - 100}.get(damage)
    cut = good[: len(good) // 2 * (damage == 'cut')]
    file.unlink()
    file.write_bytes(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] if at else cut)
    for _ in range(2):
        assert_batches_equal(everything(build(folder, cache=True)), expected)
    assert file.read_bytes() == good


def test_a_worker_goes_on_when_the_cache_was_cleared(folder, log):
    dataset = build(folder, cache=True)
    expected, sent = everything(dataset), pickle.dumps(dataset)
    assert len(sent) < 20_000  # the pixels take 78 kB
    cache_files(folder)[0].unlink()
    assert_batches_equal(everything(dataset), expected)
    assert_batches_equal(everything(pickle.loads(sent)), expected)
    assert log.text.count('Decoding images again') == 1


@contextlib.contextmanager
def trouble(kind, folder, monkeypatch):
    def no_mapping(*args, **kwargs):
        raise OSError(errno.ENODEV, 'No such device')

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    if kind == 'The disk is full':
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    elif kind == 'Cannot create the cache folder':
        monkeypatch.setenv('MMDATA_CACHE', str(next(folder.glob('*/*.png'))))
    else:
        monkeypatch.setattr(mmap, 'mmap', no_mapping)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    'kind', ['The disk is full', 'Cannot create the cache folder', 'No such device']
)
def test_auto_goes_on_where_true_stops(folder, monkeypatch, log, kind):
    with trouble(kind, folder, monkeypatch):
        with pytest.raises(MMDataError, match=kind):
            build(folder, cache=True)
        dataset = build(folder, cache='auto')
    (line,) = (line for line in log.messages if 'Not caching' in line)
    assert kind in line and not list(folder.parent.glob('cache/images/.*.tmp'))
    assert_batches_equal(everything(dataset), everything(build(folder)))


def test_a_current_cache_needs_no_right_to_write(folder, monkeypatch):
    def read_only(*args):
        raise OSError(errno.EROFS, 'Read-only file system')

    build(folder, cache=True)
    for name in ('lock', 'atomic_path'):  # root may write anywhere, so chmod cannot
        monkeypatch.setattr(files, name, read_only)
    assert 'img' in build(folder, cache='auto').pipeline_input(np.arange(1), np.zeros(1))


def test_the_folder_is_bounded_but_spares_what_this_job_uses(folder, monkeypatch, log):
    monkeypatch.setenv('MMDATA_CACHE_LIMIT', '100k')
    for count in (40, 41):
        build(folder, cache='auto', indices=count)
    assert len(cache_files(folder)) == 2
    monkeypatch.setattr(caches, '_in_use', set())  # the next job
    build(folder, cache='auto', indices=42)
    assert len(cache_files(folder)) == 1
    monkeypatch.setenv('MMDATA_CACHE_LIMIT', '10k')
    build(folder, cache='auto')
    assert "need 77.8 kB, and cache='auto' takes at most 10 kB" in log.text
