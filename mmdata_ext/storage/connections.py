"""Requests to a bucket or server through fsspec. Its client does the retrying."""

from __future__ import annotations

import dataclasses
import os
import threading
import time
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import fsspec

from ..errors import ConfigError, DownloadError, MissingExtraError, import_extra, suggest
from .blobs import no_such_file
from .byte_cache import FETCH_THREADS, LARGE_FETCHES
from .secrets import hide_secrets

_Result = TypeVar('_Result')

ATTEMPTS = 5
SILENCE_SECONDS = 10.0

_S3 = ('s3', 's3a')
_HTTP = ('http', 'https')
_MISSING_KEYS = ('credentials', 'could not be found')  # botocore's, for keys and profiles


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
    """The user's options, with timeouts: clients would wait for minutes."""
    options = {**fsspec.config.conf.get(protocol, {}), **access.options}
    if protocol in _S3:
        options['config_kwargs'] = {
            'connect_timeout': SILENCE_SECONDS,
            'read_timeout': SILENCE_SECONDS,
            'retries': {'mode': 'standard', 'total_max_attempts': ATTEMPTS},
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
        defaults = {'timeout': timeout, 'trust_env': True}  # the latter for HTTPS_PROXY
        options['client_kwargs'] = defaults | options.get('client_kwargs', {})
    # Without its listings, the hub's client asks its rationed API about a file before each read.
    return {**options, 'skip_instance_cache': True, 'use_listings_cache': protocol == 'hf'}


class Connection:
    """The file system of one bucket or host, made anew in each process that uses it."""

    def __init__(self, origin: str, access: Access) -> None:
        self.origin, self.access = origin, access
        self._protocol = origin.partition('://')[0]
        # A parent's client stays referenced after a fork: closing it would close shared sockets.
        self._clients: dict[int, fsspec.AbstractFileSystem] = {}
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple:
        return Connection, (self.origin, self.access)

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
                    client.retries = 2  # for an answer that breaks off, which botocore does not see
                self._clients[process] = client
            return self._clients[process]

    def request(
        self, url: str, call: Callable[[fsspec.AbstractFileSystem, str], _Result]
    ) -> _Result:
        """``call(file system, path)``. A missing file is a ``FileNotFoundError``.

        Anything else is a ``DownloadError``, which no reader takes for a fault of one file.
        """
        attempts_left = ATTEMPTS
        while True:
            try:
                client = self._client()
                return call(client, client._strip_protocol(self._address(url)))
            except (ConfigError, MissingExtraError):
                raise
            except Exception as error:
                problem, attempts_left = self._explain(url, error), attempts_left - 1
                # The clients try again by themselves, but not HTTP's, and hardly for a cut answer.
                is_left_to_us = self._protocol in _HTTP or 'PayloadError' in type(error).__name__
                if type(problem) is not DownloadError or not (is_left_to_us and attempts_left):
                    raise problem from None
                time.sleep(SILENCE_SECONDS / 2**attempts_left)

    def _explain(self, url: str, error: BaseException) -> Exception:
        if self._protocol in _HTTP and isinstance(error, FileNotFoundError):
            error = error.__cause__ or error  # that client calls every failure a missing file
        response = getattr(error, 'response', None)  # the hub's client; aiohttp has a status
        status = getattr(error, 'status', None) or getattr(response, 'status_code', None)
        if isinstance(error, FileNotFoundError | NotADirectoryError) or status in (404, 410):
            return no_such_file(url)
        options = {'backend_args': self.access.options}
        reason = hide_secrets(str(error) or type(error).__name__, options).rstrip('.')
        if lacks_keys := any(text in reason for text in _MISSING_KEYS):
            self._clients.pop(os.getpid(), None)  # a new client looks for credentials again
        if lacks_keys or isinstance(error, PermissionError) or status in (401, 403):
            return AccessDenied(
                f'Access to {url} was refused: {reason}. Check the credentials in the environment '
                'or in backend_args; a public S3 bucket needs backend_args=dict(anon=True).'
            )
        return DownloadError(
            f'Cannot reach {url}: {reason}. Check the network, the address and backend_args.'
        )


class AccessDenied(DownloadError):
    """The server answered, and wants other credentials."""
