import os

import pytest

from mmdata_ext.errors import DataError
from mmdata_ext.storage import paths
from mmdata_ext.storage.stores import list_folder, walk_files


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_files_come_before_subfolders_in_sorted_order(tmp_path):
    touch(tmp_path, 'z.jpg', 'b/c/1.jpg', 'b/2.jpg', 'a/3.jpg', 'a/.hidden', '__MACOSX/4.jpg')
    assert list(walk_files(tmp_path)) == ['z.jpg', 'a/3.jpg', 'b/2.jpg', 'b/c/1.jpg']


@pytest.mark.parametrize('target', ['.', '..', '../..', '/'])
def test_a_link_that_leads_up_adds_nothing(tmp_path, target):
    touch(tmp_path, 'train/rex/1.jpg', 'train/tom/2.jpg', 'test/rex/3.jpg')
    (tmp_path / 'train/rex/up').symlink_to(target)
    assert list(walk_files(tmp_path / 'train/rex')) == ['1.jpg']
    assert list(walk_files(tmp_path / 'train')) == ['rex/1.jpg', 'tom/2.jpg']
    assert list_folder(tmp_path / 'train/rex') == ([], ['1.jpg'])


def test_links_to_other_folders_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, 'a/1.jpg', 'ab/2.jpg')
    (tmp_path / 'a/there').symlink_to('../ab')
    (tmp_path / 'ab/back').symlink_to('../a')
    assert list(walk_files(tmp_path / 'a')) == ['1.jpg', 'there/2.jpg']
    assert list(walk_files(tmp_path / 'ab')) == ['2.jpg', 'back/1.jpg']


def test_a_link_to_itself_is_named(tmp_path):
    (tmp_path / 'loop.jpg').symlink_to('loop.jpg')
    with pytest.raises(DataError, match=r'the link .*loop\.jpg cannot be followed'):
        list(walk_files(tmp_path))


def test_a_very_deep_folder_is_refused(tmp_path):
    levels = [str(tmp_path) + '/d' * depth for depth in range(1, 1101)]
    for level in levels:
        os.mkdir(level)
    try:
        with pytest.raises(DataError, match='limit of 100 levels'):
            list(walk_files(tmp_path))
    finally:
        for level in reversed(levels):  # shutil.rmtree recurses
            os.rmdir(level)


def test_links_that_multiply_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr('mmdata_ext.storage.stores._MOST_ROUTES', 20)
    for level in range(12):
        (tmp_path / str(level)).mkdir()
        for name in 'ab':
            (tmp_path / str(level) / name).symlink_to(f'../{level + 1}')
    with pytest.raises(DataError, match='more than 20 ways'):
        list(walk_files(tmp_path / '0'))


def test_urls_keep_their_shape():
    assert paths.join('s3://bucket/set', 'a', 'b.jpg') == 's3://bucket/set/a/b.jpg'
    assert paths.join('/data', 's3://bucket/a.jpg') == 's3://bucket/a.jpg'
    assert paths.canonical('s3://bucket/set/./x/../a/') == 's3://bucket/set/a'
    assert paths.parent('s3://bucket/set/a.txt') == 's3://bucket/set'
    assert paths.parent('s3://bucket') == 's3://bucket'
    assert not paths.is_url('odd/name://a.jpg')
