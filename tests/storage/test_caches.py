import errno
import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.storage import caches, files
from tests.support import mmdata


def entry(path, size=100, days_ago=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    os.utime(path, (time.time() - days_ago * 86400,) * 2)
    return path


def test_the_least_recently_used_go_first(tmp_path, monkeypatch):
    monkeypatch.setenv('MMDATA_CACHE_LIMIT', '0.45 kB')
    for days, name in enumerate(['new', 'old', 'older/inside', 'used', 'kept']):
        entry(tmp_path / name, days_ago=days)
    for days, name in ((0, '.running.tmp'), (2, '.killed.tmp'), (9, '.a.lock')):
        entry(tmp_path / name, days_ago=days)
    caches.mark_used(tmp_path / 'used')
    assert caches.trim(tmp_path, room=100, keep=[tmp_path / 'kept']) == 300
    assert sorted(os.listdir(tmp_path)) == ['.a.lock', '.running.tmp', 'kept', 'new', 'used']


@pytest.mark.parametrize(
    ('text', 'size'), [('', 20e9), ('0', 0), ('500m', 5e8), (' 1.5 TB', 1.5e12), ('2GiB', 2**31)]
)
def test_the_limit(monkeypatch, text, size):
    monkeypatch.setenv('MMDATA_CACHE_LIMIT', text)
    assert caches.cache_limit() == size


@pytest.mark.parametrize('text', ['20', '-1G', 'lots', '1,5G'])
def test_a_limit_that_could_mean_several_things_is_refused(monkeypatch, text):
    monkeypatch.setenv('MMDATA_CACHE_LIMIT', text)
    with pytest.raises(ConfigError, match='such as 50G'):
        caches.cache_limit()


def test_no_size_is_shown_as_zero():
    shown = [caches.format_size(size) for size in (3, 41_234_567, 999_999, 2e15)]
    assert shown == ['3 B', '41.2 MB', '1 MB', '2e+03 TB']


def test_the_command_lists_and_clears_only_what_is_ours(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv('MMDATA_CACHE', str(tmp_path))
    old, new = entry(tmp_path / 'images/a', 2000, 40), entry(tmp_path / 'images/b', 3000)
    song, theirs = entry(tmp_path / 'stems/c', 7000), entry(tmp_path / 'thesis/draft')
    linked = entry(tmp_path / 'elsewhere/d')
    (tmp_path / 'stems/link').symlink_to(linked.parent)
    assert mmdata('cache') == 0
    assert ['images', '2', '5', 'kB'] in [
        x.split()[:4] for x in capsys.readouterr().out.split('\n')
    ]
    assert mmdata('cache', 'clear', '--unused-for', 30) == 0
    assert 'Freed 2 kB' in capsys.readouterr().out and not old.exists() and new.exists()
    assert mmdata('cache', 'clear', 'images') == 0 and not new.exists() and song.exists()
    assert mmdata('cache', 'clear', '../thesis') == 1 and 'Choose from' in capsys.readouterr().err
    own = [entry(tmp_path / name) for name in ('images/1.jpg', 'images/rex/1', 'stems/a.h5')]
    assert mmdata('cache', 'clear') == 0 and all(path.exists() for path in own)
    assert not song.exists() and theirs.exists() and linked.exists()


def test_a_lock_excludes_others(tmp_path):
    with files.lock(tmp_path / 'a'):  # noqa: SIM117
        with pytest.raises(TimeoutError), files.lock(tmp_path / 'a', patience=0):
            pass
    with files.lock(tmp_path / 'a', patience=0):
        pass


def test_a_disk_without_locks_is_named(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, 'flock', refuse)
    with pytest.raises(DataError, match='has no file locks'), files.lock(tmp_path / 'a'):
        pass


def test_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.delenv('MMDATA_CACHE')
    monkeypatch.setenv('HOME', str(tmp_path))
    monkeypatch.delenv('XDG_CACHE_HOME', raising=False)
    assert files.cache_root() == tmp_path / '.cache/mmdata_ext'
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path / 'x'))
    assert files.cache_root() == tmp_path / 'x/mmdata_ext'


def test_an_entry_is_built_once_and_again_when_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv('MMDATA_CACHE', str(tmp_path))
    monkeypatch.setenv('MMDATA_CACHE_LIMIT', '1B')
    old, builds = entry(tmp_path / 'indexes/old'), []

    def build(path):
        builds.append(path.write_text('42'))

    def ask(_=None):
        return caches.cached('indexes', 'a', build, lambda path: int(path.read_text()))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(8))) == [42] * 8
    assert len(builds) == 1 and not old.exists()
    (tmp_path / 'indexes/a').write_text('damaged')
    assert ask() == 42 and len(builds) == 2
