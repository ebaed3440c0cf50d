"""Find where each file of a zip or tar archive lies, once for each node."""

from __future__ import annotations

import contextlib
import itertools
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..errors import DataError, warn
from .blobs import Blob, as_file
from .caches import cached_index
from .containers import NO_CHECKSUM, ZIP_METHODS, Container
from .files import digest
from .remote import BLOCK_BYTES
from .tree import Tree

_INDEX_VERSION = 1
_COLUMNS = {
    'offset': np.int64,
    'size': np.int64,
    'crc': np.uint32,
    'length': np.int64,
    'method': np.uint8,
}
_LONGEST_LINK = 4096
_TAR_TAIL = 2**20


class Found(NamedTuple):
    """A member: a file's values of ``_COLUMNS``, or the path that a link leads to."""

    name: str
    place: tuple[int, ...] = ()
    target: str | None = None
    content: bytes | None = None


def tidy_name(name: str) -> str:
    """The path that unpacking gives: below the top, whatever the archive says."""
    return posixpath.normpath('/' + name.replace('\\', '/').lstrip('/'))[1:]


def _link(name: str, text: str) -> Found:
    return Found(name, target=posixpath.normpath(posixpath.join(posixpath.dirname(name), text)))


def _zip_name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & 0x800:
        with contextlib.suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so
            name = name.encode('cp437').decode()
    return tidy_name(name)


def _scan_zip(blob: Blob) -> Iterator[Found]:
    try:
        with as_file(blob) as file, zipfile.ZipFile(file) as archive:
            infos = archive.infolist()
            starts = sorted({info.header_offset for info in infos} | {archive.start_dir})
            stops = dict(itertools.pairwise(starts))
            for info in infos:
                name, start = _zip_name(info), info.header_offset
                if info.filename.endswith(('/', '\\')):
                    continue
                if info.flag_bits & 1:
                    raise DataError(f'{blob.path} is encrypted. Unpack it with its password first.')
                if info.compress_type not in ZIP_METHODS:
                    raise DataError(
                        f'{blob.path} is compressed by a method ({info.compress_type}) that cannot '
                        'be read in place. Unpack it, and use the folder.'
                    )
                if stat.S_ISLNK(info.external_attr >> 16) and info.file_size < _LONGEST_LINK:
                    yield _link(name, archive.read(info).decode(errors='surrogateescape'))
                elif start < 0 or start not in stops:
                    raise zipfile.BadZipFile(f'{name} lies outside it')
                else:
                    place = start, info.file_size, info.CRC, stops[start] - start
                    yield Found(name, (*place, info.compress_type))
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise DataError(
            f'{blob.path} is not a whole zip archive ({error}). Copy or download it again.'
        ) from error


def scan_tar(
    blob: Blob, wanted: Callable[[str, int], bool] = lambda name, size: False
) -> Iterator[Found]:
    """The members in their order. A remote archive's get checksums, as all of it is fetched.

    Those whose name and size are ``wanted`` come with their content.
    """
    cut = f'{blob.path} is cut short or damaged'
    with as_file(blob, BLOCK_BYTES) as file:
        if file.read(6).startswith((b'\x1f\x8b', b'BZh9', b'\xfd7zXZ', b'\x28\xb5\x2f\xfd')):
            raise DataError(compressed_archive(blob.path))
        file.seek(0)
        try:
            archive = tarfile.TarFile(fileobj=file)
            while (info := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]
                name, start, crc = tidy_name(info.name), info.offset_data, NO_CHECKSUM
                if info.issym():
                    yield _link(name, info.linkname)
                elif info.islnk():
                    yield Found(name, target=tidy_name(info.linkname))
                elif info.issparse():
                    raise DataError(f'{blob.path} stores {name} with holes. Unpack the archive.')
                elif info.isfile():
                    if start + info.size > blob.size:
                        raise tarfile.ReadError(f'it ends within {name}')
                    file.seek(start)
                    content = file.read(info.size) if wanted(name, info.size) else None
                    if content is not None:
                        crc = zlib.crc32(content)
                    elif blob.is_remote:
                        for at in range(0, info.size, BLOCK_BYTES):
                            crc = zlib.crc32(file.read(min(BLOCK_BYTES, info.size - at)), crc)
                    yield Found(name, (start, info.size, crc), content=content)
        except tarfile.TarError as error:
            raise DataError(f'{cut} ({error}). Copy or download it again.') from error
        # tarfile takes a missing or damaged header for the end.
        file.seek(archive.offset)
        tail = file.read(_TAR_TAIL)
        if len(tail) < tarfile.BLOCKSIZE or any(tail):
            raise DataError(f'{cut} at byte {archive.offset:,}. Copy or download it again.')


def compressed_archive(path: str) -> str:
    return (
        f'{path} is compressed as a whole, so it cannot be read in place. Unpack it, or use a '
        '.zip or a plain .tar.'
    )


def follow_links(members: Iterator[Found]) -> tuple[dict[str, tuple[int, ...]], list[str]]:
    """Each file's place by name, and the links that lead to nothing in the archive."""
    latest = {member.name: member for member in members if member.name}
    files = {name: member.place for name, member in latest.items() if member.target is None}
    links = {name: member.target for name, member in latest.items() if member.target is not None}
    for _ in range(8):  # a link may lead to a link
        for name in [name for name, target in links.items() if target in files]:
            files[name] = files[links.pop(name)]
    if links:
        tree = Tree(b''.join(Tree.chunks(list(files), {})))
        for name, target in list(links.items()):
            if target == '.' or name.startswith(target + '/'):
                del links[name]  # it leads up, as in a folder
            elif tree.has_folder(target):
                below = (tree.name(entry) for entry in tree.below(target))
                files |= {name + path[len(target) :]: files[path] for path in below}
                del links[name]
    return files, list(links)


def _index(blob: Blob) -> Iterator[memoryview]:
    is_zip = blob.path.lower().endswith('.zip')
    files, dangling = follow_links(_scan_zip(blob) if is_zip else scan_tar(blob))
    kinds = list(_COLUMNS.items())[: None if is_zip else 3]
    columns = {
        name: np.fromiter((place[at] for place in files.values()), dtype, len(files))
        for at, (name, dtype) in enumerate(kinds)
    }
    columns['part'] = np.zeros(len(files), np.uint8)
    return Tree.chunks(list(files), columns, {'dangling': dangling})


def open_archive(blob: Blob) -> Container:
    name = digest('archive', _INDEX_VERSION, blob.path, blob.size, blob.version)
    tree = Tree(cached_index(name, lambda: _index(blob)))
    if dangling := tree.facts['dangling']:
        warn(
            f'{blob.path}: left out {len(dangling)} link(s) to files that are not in the archive, '
            f'such as {dangling[0]}. "tar --dereference" stores the files themselves.'
        )
    return Container(blob.path, tree, [blob])
