import gzip
import io
import tarfile
import zipfile

import pytest

from mmdata_ext.download import archives
from mmdata_ext.download.archives import decompress, extract
from mmdata_ext.errors import DataError


def write_zip(path, members):
    with zipfile.ZipFile(path, 'w', zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def write_tar(path, members, kind=tarfile.REGTYPE):
    with tarfile.open(path, 'w:gz') as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.type = len(data), kind
            archive.addfile(member, io.BytesIO(data))
    return path


@pytest.fixture(params=[write_zip, write_tar])
def pack(request, tmp_path):
    return lambda members: request.param(tmp_path / 'archive', members)


def test_the_top_folder_is_not_doubled(pack, tmp_path):
    extract(pack({'set/a/b': b'1', 'notes': b'2'}), tmp_path / 'out', 10, top='set')
    assert [(tmp_path / 'out' / name).read_bytes() for name in ('a/b', 'notes')] == [b'1', b'2']


@pytest.mark.parametrize('name', ['../escaped', 'a/../../escaped', '..\\escaped', '{}/escaped'])
def test_cannot_write_outside(pack, tmp_path, name):
    with pytest.raises(DataError, match='outside its folder'):
        extract(pack({name.format(tmp_path): b'1'}), tmp_path / 'out', 10)
    assert not (tmp_path / 'escaped').exists()


@pytest.mark.parametrize('kind', [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_only_plain_files(tmp_path, kind):
    with pytest.raises(DataError, match='is a link'):
        extract(write_tar(tmp_path / 'archive', {'a': b''}, kind), tmp_path / 'out', 10)


def test_the_limit_covers_all_members(pack, tmp_path):
    with pytest.raises(DataError, match='expands past'):
        extract(pack({'a': bytes(600), 'b': bytes(600)}), tmp_path / 'out', 1000)
    assert not (tmp_path / 'out').exists()


def test_too_many_files_are_refused_before_any_is_written(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, 'MAX_MEMBERS', 3)
    extract(pack(dict.fromkeys('abc', b'1')), tmp_path / 'three', 10)
    with pytest.raises(DataError, match='limit of 3 files'):
        extract(pack(dict.fromkeys('abcd', b'1')), tmp_path / 'four', 10)
    assert not (tmp_path / 'four').exists()


def test_the_limit_covers_one_stream(tmp_path):
    (tmp_path / 'a.gz').write_bytes(gzip.compress(bytes(1001)))
    with pytest.raises(DataError, match='expands past'):
        decompress(tmp_path / 'a.gz', tmp_path / 'a', 1000)


def test_cut_and_contradictory_archives(pack, tmp_path):
    archive = pack({'a': bytes(range(256)) * 9, 'a/b': b'2'})
    with pytest.raises(DataError, match='damaged'):
        extract(archive, tmp_path / 'clash', 10_000)
    archive.write_bytes(archive.read_bytes()[:150])
    with pytest.raises(DataError, match='damaged'):
        extract(archive, tmp_path / 'cut', 10_000)
