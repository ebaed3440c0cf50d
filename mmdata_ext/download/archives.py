"""Unpack compressed files and archives as streams, within limits."""

from __future__ import annotations

import bz2
import contextlib
import errno
import functools
import gzip
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from tqdm import tqdm

from ..errors import DataError

BLOCK = 2**20
MAX_MEMBERS = 2_000_000

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b'\x1f\x8b': gzip.open,
    b'\xfd7zXZ\0': lzma.open,
    b'BZh': bz2.open,
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, RuntimeError)
_NAME_CLASHES = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR)


def progress_bar(name: str, total: int | None, done: int = 0) -> tqdm:
    return tqdm(desc=name, total=total, initial=done, unit='B', unit_scale=True, delay=1)


def decompressor_of(path: Path) -> Callable[..., Any] | None:
    """Goes by content: browsers unpack ``.gz`` files and keep the name."""
    with path.open('rb') as file:
        head = file.read(6)
    return next(
        (opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), None
    )


def decompress(archive: Path, target: Path, max_bytes: int) -> None:
    opener = decompressor_of(archive) or open
    with _unpacking(archive, max_bytes) as copy, opener(archive, 'rb') as source:
        copy(source, target)


def extract(archive: Path, folder: Path, max_bytes: int, top: str | None = None) -> None:
    """Write the plain files of a zip or tar archive into a new folder, which stands for ``top``."""
    with _unpacking(archive, max_bytes) as copy:
        _check_members(archive, max_bytes)
        folder.mkdir()
        for name, _, open_member in _members(archive):
            parts = PureWindowsPath(name).parts
            target = folder.joinpath(*parts[len(parts) > 1 and parts[0] == top :])
            target.parent.mkdir(parents=True, exist_ok=True)
            assert open_member is not None
            with open_member() as source:
                copy(source, target)


def _check_members(archive: Path, max_bytes: int) -> None:
    """Refuse a bad archive from its list of files, before any is written."""
    total = 0
    for count, (name, size, open_member) in enumerate(_members(archive)):
        parsed = PureWindowsPath(name)  # reads both kinds of slash, and drive letters
        if parsed.anchor or '..' in parsed.parts or open_member is None:
            raise DataError(
                f'{archive} holds "{name}", which is a link or points outside its folder. '
                'Get the archive from a source that you trust.'
            )
        if count == MAX_MEMBERS:
            raise DataError(
                f'{archive} holds more than the limit of {MAX_MEMBERS:,} files. If it is the '
                'expected file, unpack it yourself.'
            )
        if (total := total + size) > max_bytes:
            raise _too_large(archive, max_bytes)


def _members(archive: Path) -> Iterator[tuple[str, int, Callable[[], Any] | None]]:
    """Each file's name and size, and a function that opens it. A link or device has none."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    is_link = stat.S_ISLNK(entry.external_attr >> 16)
                    opener = None if is_link else functools.partial(zipped.open, entry)
                    yield entry.filename, entry.file_size, opener
    else:
        with tarfile.open(archive, 'r|*') as tarred:
            for member in tarred:
                if not member.isdir():
                    extractor = functools.partial(tarred.extractfile, member)
                    yield member.name, member.size, extractor if member.isfile() else None


def _too_large(archive: Path, max_bytes: int) -> DataError:
    return DataError(
        f'{archive} expands past its limit of {max_bytes:,} bytes, so it is not the expected '
        'file. If it is, unpack it yourself.'
    )


@contextlib.contextmanager
def _unpacking(archive: Path, max_bytes: int) -> Iterator[Callable[[IO[bytes], Path], None]]:
    written = 0

    def copy(source: IO[bytes], target: Path) -> None:
        nonlocal written
        with target.open('wb') as output:
            while block := source.read(BLOCK):
                written += len(block)
                bar.update(len(block))
                if written > max_bytes:
                    raise _too_large(archive, max_bytes)
                output.write(block)

    try:
        with progress_bar(f'Unpacking {archive.name}', None) as bar:
            yield copy
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, *_NAME_CLASHES):
            raise
        raise DataError(
            f'{archive} is damaged or cut short ({error}). Move it away to fetch it again.'
        ) from error
