"""Requests to a bucket or server through fsspec, retried with backoff."""

from __future__ import annotations

import dataclasses
import os
import random
import threading
import time
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import fsspec

from ..errors import ConfigError, DownloadError, MissingExtraError, import_extra, suggest
from .byte_cache import FETCH_THREADS, LARGE_FETCHES
from .secrets import hide_secrets

_Result = TypeVar('_Result')

PATIENCE_SECONDS = 20.0
"""How long failures are retried. With the wait for a silent server, it stays under a minute."""
SILENCE_SECONDS = 10.0

_S3 = ('s3', 's3a')
_HTTP = ('http', 'https')
_LASTING = (
    *(PermissionError, NotADirectoryError, IsADirectoryError),
    *(NotImplementedError, TypeError, ValueError, ImportError),
)
_REFUSALS = ('credentials', 'could not be found')  # botocore's, for keys and profiles


@dataclasses.dataclass(frozen=True)
class Access:
    """How to reach a host: fsspec's options, and what was taken out of its URLs.

    ``queries`` has the signature of each URL, which also goes with the files below it.
    """

    options: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    login: str = dataclasses.field(default='', repr=False)
    queries: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)


def _file_system_class(protocol: str) -> type:
    if protocol not in fsspec.available_protocols() and protocol not in fsspec.registry:
        raise ConfigError(
            f'"{protocol}://" is no known kind of storage. '
            + suggest(protocol.lower(), ('s3', 'gs', 'az', 'hf', 'https', 'sftp', 'hdfs'))
        )
    if protocol in _S3:
        import_extra('s3fs', 's3')
    try:
        return fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        raise MissingExtraError(f'{protocol}:// needs another package. {error}') from error


def _with_defaults(protocol: str, access: Access) -> dict[str, Any]:
    """Clients wait for minutes and retry by themselves, unless told not to."""
    options = {**fsspec.config.conf.get(protocol, {}), **access.options}
    if protocol in _S3:
        options['config_kwargs'] = {
            'connect_timeout': SILENCE_SECONDS,
            'read_timeout': SILENCE_SECONDS,
            'retries': {'total_max_attempts': 1},
            'max_pool_connections': 4 * (FETCH_THREADS + LARGE_FETCHES),
            **options.get('config_kwargs', {}),
        }
        if access.login:
            key, _, secret = map(urllib.parse.unquote, access.login.partition(':'))
            options |= {'key': key, 'secret': secret}
    elif protocol in _HTTP:
        timeout = import_extra('aiohttp', None).ClientTimeout(
            sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS
        )
        options['client_kwargs'] = {'timeout': timeout, **options.get('client_kwargs', {})}
    return {**options, 'skip_instance_cache': True, 'use_listings_cache': False}


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error of aiohttp, botocore, gcsfs or the hub's client."""
    for cause in (error, error.__cause__):
        response = getattr(cause, 'response', None)
        if isinstance(response, Mapping):
            return response.get('ResponseMetadata', {}).get('HTTPStatusCode')
        for status in (getattr(cause, 'status', None), getattr(response, 'status_code', None)):
            if isinstance(status, int):
                return status
    return None


def _is_passing(error: Exception) -> bool:
    if (status := _status(error)) is not None and status >= 400:
        return status >= 500 or status in (408, 429)
    if isinstance(error, FileNotFoundError):
        # fsspec's HTTP client reports a lost connection so.
        cause = error.__cause__
        return isinstance(cause, Exception) and not _status(cause) and _is_lost(cause)
    return not isinstance(error, _LASTING) and not any(text in str(error) for text in _REFUSALS)


def _is_lost(error: Exception) -> bool:
    is_aiohttp = any(kind.__name__ == 'ClientError' for kind in type(error).__mro__)
    return is_aiohttp or isinstance(error, ConnectionError | TimeoutError)


class Connection:
    """The file system of one bucket or host, made anew in each process that uses it."""

    def __init__(self, origin: str, access: Access) -> None:
        self.origin, self.access = origin, access
        self._protocol = origin.partition('://')[0]
        # A parent's client stays referenced after a fork: closing it would close shared sockets.
        self._clients: dict[int, fsspec.AbstractFileSystem] = {}
        self._locks: dict[int, threading.Lock] = {}
        self._failing_since: float | None = None
        self._last_failure = 0.0

    def _address(self, url: str) -> str:
        protocol, _, rest = url.partition('://')
        if protocol in _HTTP:
            rest = rest.replace('#', '%23').replace('?', '%3F')
        login = self.access.login + '@' if self.access.login and protocol not in _S3 else ''
        signed = [root for root in self.access.queries if f'{url}/'.startswith(f'{root}/')]
        query = '?' + self.access.queries[max(signed)] if signed else ''
        return f'{protocol}://{login}{rest}{query}'

    def _client(self) -> fsspec.AbstractFileSystem:
        process = os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            if process not in self._clients:
                _file_system_class(self._protocol)
                options = _with_defaults(self._protocol, self.access)
                client = fsspec.core.url_to_fs(self._address(self.origin), **options)[0]
                if self._protocol in _S3:
                    client.retries = 1
                self._clients[process] = client
            return self._clients[process]

    def request(
        self, url: str, call: Callable[[fsspec.AbstractFileSystem, str], _Result]
    ) -> _Result:
        """``call(file system, path)``. A missing file is a ``FileNotFoundError``.

        Anything else is a ``DownloadError``, which no reader takes for a fault of one file.
        """
        # Requests that stood in a queue during an outage do not each wait anew.
        is_down = time.monotonic() - self._last_failure < SILENCE_SECONDS
        since, pause = self._failing_since if is_down else None, 0.05
        while True:
            try:
                client = self._client()
                result = call(client, client._strip_protocol(self._address(url)))
            except (ConfigError, MissingExtraError):
                raise
            except Exception as error:
                if not _is_passing(error):
                    self._failing_since = None
                    raise self._lasting(url, error) from None
                self._last_failure = now = time.monotonic()
                self._failing_since = since = since or now
                if now + pause > since + PATIENCE_SECONDS:
                    raise DownloadError(
                        f'Cannot reach {url}: {self._describe(error)}. Gave up after '
                        f'{now - since:.0f} s of tries. Check the network and the '
                        'endpoint, then start again.'
                    ) from None
                # Not the global generator, which seeded transforms may be drawing from.
                time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
                pause = min(2 * pause, 3.0)
            else:
                self._failing_since = None
                return result

    def _describe(self, error: Exception) -> str:
        cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
        text = str(cause or error) or type(cause or error).__name__
        return hide_secrets(text, {'backend_args': self.access.options}).rstrip('.')

    def _lasting(self, url: str, error: Exception) -> Exception:
        refused = isinstance(error, PermissionError) or _status(error) in (401, 403)
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not refused:
            return FileNotFoundError(2, 'it does not exist', url)
        if refused or any(text in str(error) for text in _REFUSALS):
            if not refused:  # a new client looks for credentials again
                self._clients.pop(os.getpid(), None)
            return AccessDenied(
                f'Access to {url} was refused: {self._describe(error)}. Check the credentials in '
                'the environment or in backend_args; a public S3 bucket needs '
                'backend_args=dict(anon=True).'
            )
        return DownloadError(
            f'Cannot read {url}: {self._describe(error)}. Check the address and backend_args.'
        )


class AccessDenied(DownloadError):
    """The server answered, and wants other credentials."""
