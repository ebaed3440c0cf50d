"""Find, fetch, verify and unpack the files that a dataset declares."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from ..core.job import prepare_once
from ..errors import (
    DataError,
    DownloadError,
    MissingFileError,
    MMDataError,
    check_choice,
    inform,
    warn,
)
from ..storage import files
from ..storage.stores import stamp_of
from . import archives
from .transfer import MirrorError, is_web_page, transfer

_COMPRESSED = ('.gz', '.xz', '.bz2')
_ARCHIVE_SUFFIX = re.compile(r'\.(zip|tgz|tar(\.\w+)?|gz|xz|bz2)$')


@dataclass(frozen=True)
class RemoteFile:
    """One published file.

    Args:
        name: Its name on a mirror.
        urls: Its full public URLs, in the order to try.
        checksum: ``'md5:…'`` or ``'sha256:…'`` of the file as published.
        unpack: ``'decompress'`` (gz, xz, bz2), ``'extract'`` (zip, tar) or ``'none'``.
        content_checksum: Of the decompressed content. It vouches for plain and recompressed
            copies; without it, the dataset checks their shape.
        aliases: Other names of the unpacked file that users may hold.
        max_bytes: The most that may be received or unpacked.
    """

    name: str
    urls: Sequence[str] = ()
    checksum: str | None = None
    unpack: str = 'none'
    content_checksum: str | None = None
    aliases: Sequence[str] = ()
    max_bytes: int = 64 * 2**30

    def __post_init__(self) -> None:
        check_choice('unpack', self.unpack, ('none', 'decompress', 'extract'))

    @property
    def unpacked_name(self) -> str:
        return self.name if self.unpack == 'none' else _ARCHIVE_SUFFIX.sub('', self.name)


@dataclass
class Downloader:
    """Provides files in ``root``, or in the ``subfolders`` where other libraries keep them.

    ``mirrors`` replace the files' own URLs. By default they come from ``MMDATA_MIRROR``, unless
    ``public`` is False: a URL that the user gave means that file, not another of the same name.
    """

    root: Path
    subfolders: Sequence[str] = ()
    mirrors: str | Sequence[str] | None = None
    download: bool = True
    verify: bool = True
    public: bool = True

    def provide(self, remotes: Sequence[RemoteFile]) -> list[Path]:
        """The unpacked path of each file. Safe to call from every rank at once, or from one."""
        task = ', '.join(remote.name for remote in remotes)
        return prepare_once(task, lambda: self._provide_all(remotes))

    def _provide_all(self, remotes: Sequence[RemoteFile]) -> list[Path]:
        try:
            return [self._provide(remote) for remote in remotes]
        except MMDataError:
            raise
        except OSError as error:
            raise DataError(
                f'Cannot use {error.filename or self.root}: {error.strerror or error}. '
                'Check its permissions, or choose another data_root.'
            ) from error

    def _provide(self, remote: RemoteFile) -> Path:
        held = self._find(remote) or self._fetch(remote)
        if held.is_dir():
            return held
        with held.open('rb') as file:
            if is_web_page(file.read(1024)):
                raise DataError(
                    f'{held} is an HTML page, saved in place of the data. '
                    'Move it away to fetch the real file.'
                )
        if remote.unpack == 'none':
            self._require(held, remote.checksum)
        elif remote.unpack == 'extract' or archives.decompressor_of(held):
            return self._unpack(held, remote)
        else:
            self._require(held, remote.content_checksum)
        return held

    def _candidates(self, remote: RemoteFile) -> Iterator[Path]:
        plain = [remote.unpacked_name, *remote.aliases]
        packed = [remote.name]
        if remote.unpack == 'decompress':
            packed += [name + suffix for name in plain for suffix in _COMPRESSED]
            # Unzipping tools put each file in a folder of its own name.
            plain += [f'{folder}/{name}' for folder in plain for name in plain]
        for names in (plain, packed):
            for subfolder in ('', *self.subfolders):
                yield from (self.root / subfolder / name for name in names)

    def _find(self, remote: RemoteFile) -> Path | None:
        usable = Path.exists if remote.unpack == 'extract' else Path.is_file
        return next((path for path in self._candidates(remote) if usable(path)), None)

    def _locations(self, remote: RemoteFile) -> list[str]:
        mirrors = self.mirrors
        if mirrors is None and self.public:
            named = os.environ.get('MMDATA_MIRROR', '').split(',')
            mirrors = [mirror.strip() for mirror in named if mirror.strip()] or None
        if mirrors is None:
            return list(remote.urls)
        bases = [mirrors] if isinstance(mirrors, str | os.PathLike) else mirrors
        return [_on_mirror(os.fspath(base), remote.name) for base in bases]

    def _fetch(self, remote: RemoteFile) -> Path:
        target = self.root / remote.name
        by_hand = f'Get {remote.name} by hand and put it in {self.root.absolute()}.'
        if not self.download:
            raise MissingFileError(
                f'{target} is missing and download=False. Check data_root, or allow the '
                f'download. Or: {by_hand}'
            )
        if not files.is_writable(self.root):
            raise DownloadError(
                f'{target} is missing and {self.root} cannot be written to. Choose another '
                f'data_root. Or: {by_hand}'
            )
        with files.lock(target):
            if found := self._find(remote):
                return found
            part = target.with_name(f'.{target.name}.part')
            tried = []
            for location in self._locations(remote):
                inform(f'Fetching {location}')
                try:
                    with files.reporting_full_disk(target):
                        self._transfer_verified(location, part, remote)
                except MirrorError as error:
                    warn(f'{location}: {error}')
                    tried.append(f'  {location}: {error}\n')
                else:
                    os.replace(part, target)
                    if self.verify and remote.checksum:
                        _remember(target, remote.checksum)
                    return target
        advice = ' Or name a mirror with mirrors=[...] or MMDATA_MIRROR.' if self.public else ''
        raise DownloadError(
            f'Could not download {remote.name}. Tried:\n{"".join(tried) or "  (no mirrors)"}'
            f'{by_hand}{advice}'
        )

    def _transfer_verified(self, location: str, part: Path, remote: RemoteFile) -> None:
        expected = remote.checksum if self.verify else None
        if not expected:
            part.unlink(missing_ok=True)  # nothing could tell whose bytes these are
        resumed = part.exists()
        transfer(location, part, remote.max_bytes)
        if expected and (actual := _checksum_of(part, expected)) != expected:
            part.unlink()
            if resumed:
                return self._transfer_verified(location, part, remote)
            raise MirrorError(f'wrong checksum: got {actual}, expected {expected}')

    def _unpack(self, archive: Path, remote: RemoteFile) -> Path:
        target = archive.with_name(remote.unpacked_name)
        occupied = target.exists() and (
            target == archive or target.is_dir() != (remote.unpack == 'extract')
        )
        if occupied or not files.is_writable(archive.parent):
            identity = files.digest(archive.resolve(), stamp_of([archive]))
            target = files.cache_dir('unpacked', identity) / remote.unpacked_name
        content_checksum = remote.content_checksum if self.verify else None

        def build(temporary: Path) -> None:
            if not content_checksum and not self._matches(archive, remote.checksum):
                raise _wrong_checksum(archive, remote.checksum)
            if remote.unpack == 'extract':
                archives.extract(archive, temporary, remote.max_bytes, top=target.name)
            else:
                archives.decompress(archive, temporary, remote.max_bytes)
            if content_checksum and _checksum_of(temporary, content_checksum) != content_checksum:
                raise _wrong_checksum(archive, content_checksum)

        files.build_once(target, build, Path)
        self._require(target, content_checksum)
        return target

    def _matches(self, path: Path, checksum: str | None) -> bool:
        if not self.verify or not checksum or os.path.exists(_receipt(path, checksum)):
            return True
        if _checksum_of(path, checksum) != checksum:
            return False
        _remember(path, checksum)
        return True

    def _require(self, path: Path, checksum: str | None) -> None:
        if not self._matches(path, checksum):
            raise _wrong_checksum(path, checksum)


def _on_mirror(base: str, name: str) -> str:
    if '://' not in base:
        return os.path.join(base, name)
    folder, mark, signature = base.partition('?')
    return f'{folder.rstrip("/")}/{quote(name)}{mark}{signature}'


def _checksum_of(path: Path, like: str) -> str:
    algorithm = like.partition(':')[0]
    state = hashlib.new(algorithm, usedforsecurity=False)
    with path.open('rb') as file:
        while block := file.read(archives.BLOCK):
            state.update(block)
    return f'{algorithm}:{state.hexdigest()}'


def _wrong_checksum(path: Path, expected: str | None) -> DataError:
    return DataError(
        f'{path} has the wrong checksum: its content should be {expected}. Move it away to fetch '
        'it again, or pass skip_integrity_check=True if it differs on purpose.'
    )


def _receipt(path: Path, checksum: str) -> Path:
    """An empty file whose presence says that ``path``, as it is now, had this checksum."""
    name = files.digest(path.resolve(), stamp_of([path]), checksum)
    return files.cache_root() / 'verified' / name


def _remember(path: Path, checksum: str) -> None:
    try:
        files.cache_dir('verified')
        _receipt(path, checksum).touch()
    except (DataError, OSError) as error:
        warn(f'{path} will be verified again at each start: {error}')
