import io
import os
import tarfile
import zipfile

import pytest

from mmdata_ext.errors import DataError, MissingFileError
from mmdata_ext.storage import stores
from mmdata_ext.storage.storage import Storage
from tests.storage.files import archived, read, read_all, write_files


@pytest.fixture
def files(tmp_path):
    return write_files(tmp_path / 'set')


@pytest.mark.parametrize('kind', ['zip', 'tar'])
def test_an_archive_reads_as_its_folder(tmp_path, files, kind, monkeypatch):
    archive = archived(tmp_path / 'set', kind)
    assert read_all(archive) == files
    assert list(stores.walk_files(archive)) == list(stores.walk_files(tmp_path / 'set'))
    assert stores.is_folder(archive) and stores.is_folder(archive / 'a b')
    assert not stores.is_local(archive) and not stores.is_local(archive / 'a/0.jpg')
    assert stores.list_folder(tmp_path) == (['set'], [archive.name])
    with pytest.raises(MissingFileError, match=r'a/1\.jpg does not exist'):
        read(archive / 'a/1.jpg')
    monkeypatch.chdir(tmp_path)
    assert read(f'./set.{kind}/a-b/../a//0.jpg') == files['a/0.jpg']
    paths = [f'set.{kind}/{name}' for name in (*files, 'missing.jpg')]
    assert Storage([f'set.{kind}']).fetch(paths) == [*files.values(), None]


@pytest.mark.parametrize('method', [0, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_every_zip_method_reads_whole_and_in_part(tmp_path, files, method):
    with zipfile.ZipFile(tmp_path / 'X.ZIP', 'w', method) as archive:
        for name, content in files.items():
            archive.writestr(name.replace('/', '\\'), content)
    assert read_all(tmp_path / 'X.ZIP') == files
    with stores.open_file(tmp_path / 'X.ZIP/a/4.jpg') as file:
        file.seek(-1000, os.SEEK_END)
        assert file.read() == files['a/4.jpg'][-1000:]


def test_an_archive_inside_an_archive(tmp_path, files):
    with zipfile.ZipFile(tmp_path / 'outer.zip', 'w') as outer:
        outer.write(archived(tmp_path / 'set', 'tar'), 'parts/inner.tar')
    assert read_all(tmp_path / 'outer.zip/parts/inner.tar') == files


def test_links_in_a_tar_read_as_in_its_folder(tmp_path, files, log):
    root = tmp_path / 'set'
    os.link(root / 'a/0.jpg', root / 'a/hard.jpg')
    (root / 'a/soft.jpg').symlink_to('../a-b/2.jpg')
    (root / 'alias').symlink_to('a-b')
    (root / 'a/up').symlink_to('..')
    expected = read_all(root)
    (root / 'outside.jpg').symlink_to('/elsewhere.jpg')
    assert read_all(archived(root, 'tar')) == expected
    assert 'such as outside.jpg' in log.text


def test_a_replaced_archive_is_read_anew_and_never_by_its_old_index(tmp_path, files):
    archive = archived(tmp_path / 'set', 'tar')
    old = stores.blob_of(archive / 'a/4.jpg')
    (tmp_path / 'set/a/0.jpg').write_bytes(bytes(20_000))
    archived(tmp_path / 'set', 'tar')
    assert read_all(archive) == files | {'a/0.jpg': bytes(20_000)}
    with pytest.raises(OSError, match='changed while it was in use'):
        old.read(0, old.size)


@pytest.mark.parametrize('kind', ['zip', 'tar'])
def test_an_archive_cut_anywhere_is_refused(tmp_path, files, kind):
    whole = archived(tmp_path / 'set', kind).read_bytes()
    end = len(whole.rstrip(b'\0')) if kind == 'tar' else len(whole) - 1
    for size in (*range(0, end, 1536), end):  # in a tar, some cuts fall between members
        (cut := tmp_path / f'{size}.{kind}').write_bytes(whole[:size])
        with pytest.raises(DataError, match=rf'{size}\.{kind} is (cut short|not a whole zip)'):
            Storage([cut])


def test_damage_in_a_zip_is_noticed(tmp_path, files):
    with zipfile.ZipFile(path := tmp_path / 'x.zip', 'w') as archive:
        archive.writestr('a.jpg', b'good content')
    path.write_bytes(path.read_bytes().replace(b'good', b'evil'))
    with pytest.raises(DataError, match=r'x\.zip is damaged'):
        read(path / 'a.jpg')


def test_an_encrypted_zip_says_so(tmp_path, files):
    data = bytearray((path := archived(tmp_path / 'set', 'zip')).read_bytes())
    data[data.rindex(b'PK\1\2') + 8] |= 1
    path.write_bytes(data)
    with pytest.raises(DataError, match='is encrypted'):
        Storage([path])


@pytest.mark.parametrize('name', ['x.tar.gz', 'x.tar'])
def test_a_compressed_tar_says_what_to_do(tmp_path, name):
    with tarfile.open(tmp_path / name, 'w:gz') as archive:
        archive.addfile(tarfile.TarInfo('a.jpg'), io.BytesIO())
    with pytest.raises(DataError, match='compressed as a whole'):
        stores.require_folder(tmp_path / name)
        stores.list_folder(tmp_path / name)
