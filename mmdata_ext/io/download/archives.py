"""Unpack compressed files and archives as streams, within limits."""

from __future__ import annotations

import bz2
import contextlib
import errno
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

from ...errors import DataError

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
    folder.mkdir()
    with _unpacking(archive, max_bytes) as copy:
        for count, (name, source) in enumerate(_members(archive)):
            parsed = PureWindowsPath(name)  # reads both kinds of slash, and drive letters
            if parsed.anchor or '..' in parsed.parts or source is None:
                raise DataError(
                    f'{archive} holds "{name}", which is a link or points outside its folder. '
                    'Get the archive from a source that you trust.'
                )
            if count == MAX_MEMBERS:
                raise DataError(f'{archive} holds more than the limit of {MAX_MEMBERS:,} files.')
            nested = len(parsed.parts) > 1 and parsed.parts[0] == top
            target = folder.joinpath(*parsed.parts[nested:])
            target.parent.mkdir(parents=True, exist_ok=True)
            copy(source, target)


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Each file's name and content. A link or device has no content."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    with zipped.open(entry) as source:
                        is_link = stat.S_ISLNK(entry.external_attr >> 16)
                        yield entry.filename, None if is_link else source
    else:
        with tarfile.open(archive, 'r|*') as tarred:
            for member in tarred:
                if not member.isdir():
                    yield member.name, tarred.extractfile(member) if member.isfile() else None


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
                    raise DataError(
                        f'{archive} expands past its limit of {max_bytes:,} bytes, so it is not '
                        'the expected file. If it is, unpack it yourself.'
                    )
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
