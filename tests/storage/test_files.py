import os
from pathlib import Path

import pytest

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.storage import files, stores


def test_a_failed_write_leaves_the_old_file(tmp_path):
    files.write_text(tmp_path / 'a', 'old')
    with pytest.raises(KeyError), files.atomic_path(tmp_path / 'a') as temporary:
        temporary.write_text('half')
        raise KeyError
    assert os.listdir(tmp_path) == ['a'] and (tmp_path / 'a').read_text() == 'old'


def test_walking_skips_clutter_and_circles(tmp_path):
    for name in ('b/2.jpg', 'b/1.jpg', 'b/._1.jpg', 'Thumbs.db', '__MACOSX/3.jpg', 'top.jpg'):
        files.write_text(tmp_path / name, '')
    (tmp_path / 'b/back').symlink_to(tmp_path)
    assert list(stores.walk_files(tmp_path)) == ['top.jpg', 'b/1.jpg', 'b/2.jpg']


@pytest.mark.parametrize('kind', [str, Path])
def test_a_url_is_not_taken_for_a_folder_to_write_in(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=r'Cannot write to s3://bucket/a\.csv'):
        files.write_text(kind('s3://bucket/a.csv'), '')
    assert not os.listdir()


def test_an_unusable_cache_names_the_fix(tmp_path, monkeypatch):
    (tmp_path / 'file').touch()
    monkeypatch.setenv('MMDATA_CACHE', str(tmp_path / 'file'))
    with pytest.raises(DataError, match='Set MMDATA_CACHE'):
        files.cache_dir('a')
