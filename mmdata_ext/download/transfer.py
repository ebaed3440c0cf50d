"""Copy one file from one mirror, resuming and retrying."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
import urllib3

from ..errors import inform
from .archives import progress_bar

ATTEMPTS = 3
TIMEOUT_SECONDS = (10, 30)
MAX_WAIT_SECONDS = 300
USER_AGENT = f'mmdata_ext (dataset downloader) {requests.utils.default_user_agent()}'

_BLOCK = 2**16
_PAGE = re.compile(rb'(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)', re.IGNORECASE)


class MirrorError(Exception):
    """This mirror cannot give the file."""


class _TemporaryError(MirrorError):
    """Another try may work, after the ``seconds`` that the server has asked for."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


def is_web_page(head: bytes) -> bool:
    return bool(_PAGE.match(head))


def transfer(location: str, part: Path, max_bytes: int) -> None:
    """Complete the file ``part`` from a URL or a local path."""
    if location.startswith('file://'):
        location = url2pathname(urlsplit(location).path)
    if '://' not in location:
        return _copy(Path(location).expanduser(), part, max_bytes)
    failures, furthest = 0, _size(part)
    with requests.Session() as session:
        session.headers['User-Agent'] = USER_AGENT
        while True:
            try:
                return _request(session, location, part, max_bytes)
            except (requests.RequestException, _TemporaryError) as error:
                # A try that got further is not counted, so a flaky line still finishes.
                failures = 0 if _size(part) > furthest else failures + 1
                furthest = max(furthest, _size(part))
                if failures == ATTEMPTS:
                    raise MirrorError(f'{_explain(error)} ({ATTEMPTS} tries)') from error
                if asked := getattr(error, 'seconds', 0):
                    inform(f'{error}: waiting {asked:.0f} s, as the server asks.')
                time.sleep(max(asked, 0.5 * failures))


def _copy(source: Path, part: Path, max_bytes: int) -> None:
    if not os.path.isfile(source):
        raise MirrorError('no such file')
    if not os.access(source, os.R_OK):
        raise MirrorError('cannot be read')
    with source.open('rb') as file:
        _append(part, 0, iter(lambda: file.read(_BLOCK), b''), _size(source), max_bytes)


def _append(part: Path, have: int, blocks: Iterator[bytes], total: int | None, limit: int) -> None:
    block = next(blocks, b'')
    if not have and is_web_page(block):
        raise MirrorError(
            'gave an HTML page in place of the file (a login, quota or confirmation page; '
            'for Google Drive, add "&confirm=t" to the URL)'
        )
    name = part.stem.removeprefix('.')
    with part.open('ab' if have else 'wb') as file, progress_bar(name, total, have) as bar:
        while block:
            if file.tell() + len(block) > limit:
                part.unlink()
                raise MirrorError(f'gave more than the limit of {limit:,} bytes')
            bar.update(file.write(block))
            file.flush()
            block = next(blocks, b'')


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def _explain(error: Exception) -> str:
    for kind, words in (
        (requests.exceptions.ProxyError, 'cannot reach the proxy'),
        (requests.exceptions.SSLError, 'the TLS certificate or handshake was refused'),
        (requests.Timeout, 'timed out'),
        (requests.exceptions.ChunkedEncodingError, 'the connection was cut'),
        (requests.ConnectionError, 'the connection failed'),
    ):
        if isinstance(error, kind):
            return words
    return str(error)


def _refusal(response: requests.Response) -> MirrorError:
    reason = f'HTTP {response.status_code} {response.reason}'
    if response.status_code < 500 and response.status_code not in (408, 429):
        return MirrorError(reason)
    try:
        seconds = urllib3.Retry().get_retry_after(response.raw) or 0
    except urllib3.exceptions.InvalidHeader:
        seconds = 0
    if seconds > MAX_WAIT_SECONDS:
        return MirrorError(f'{reason}; the server asks to try again in {seconds / 60:.0f} minutes')
    return _TemporaryError(reason, seconds)


def _request(session: requests.Session, url: str, part: Path, max_bytes: int) -> None:
    have = _size(part)
    headers = {'Accept-Encoding': 'identity'} | ({'Range': f'bytes={have}-'} if have else {})
    with session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        status = response.status_code
        if status == 416 and have:
            return  # nothing is left to send; the checksum decides
        if status >= 400:
            raise _refusal(response)
        if status != 206:
            have = 0
        elif not response.headers.get('Content-Range', '').startswith(f'bytes {have}-'):
            part.unlink(missing_ok=True)
            raise _TemporaryError('the server sent another range than was asked for')
        if part.stem.endswith(('.gz', '.tgz')):
            # Some servers label a .gz file as transport encoding; the checksum is of the .gz.
            response.raw.headers.discard('Content-Encoding')
        # Checked below. urllib3's own check throws away the last bytes before a cut.
        response.raw.enforce_content_length = False
        length = response.headers.get('Content-Length', '')
        total = have + int(length) if length.isdigit() else None
        _append(part, have, response.iter_content(_BLOCK), total, max_bytes)
        if total and _size(part) < total:
            raise _TemporaryError('the connection was cut')
