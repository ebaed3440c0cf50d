import errno
import fcntl
import os
import time

import pytest

from mmdata_ext.errors import ConfigError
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
    assert mmdata('cache', 'clear') == 0
    assert not song.exists() and theirs.exists() and linked.exists()


@pytest.mark.parametrize('refusal', [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_lock_excludes_others_with_or_without_flock(tmp_path, monkeypatch, refusal):
    def refuse(*arguments):
        raise OSError(refusal, os.strerror(refusal))

    if refusal:
        monkeypatch.setattr(fcntl, 'flock', refuse)
    with files.lock(tmp_path / 'a'):  # noqa: SIM117
        with pytest.raises(TimeoutError) as caught, files.lock(tmp_path / 'a', patience=0):
            pass
    assert ('delete' in str(caught.value)) == bool(refusal)
    with files.lock(tmp_path / 'a', patience=0):
        pass
