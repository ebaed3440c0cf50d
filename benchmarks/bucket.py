"""A real S3 server on loopback, behind a proxy that adds delay and faults and counts bytes."""

from __future__ import annotations

import contextlib
import http.client
import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

KEY, SECRET = 'made-up-key', 'made-up-secret-0123456789'
BUCKET = 'data'


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return probe.getsockname()[1]


def client_environment(endpoint: str) -> dict[str, str]:
    """Leaves a client nowhere to go but ``endpoint``."""
    return {
        'AWS_ENDPOINT_URL': endpoint,
        'AWS_ENDPOINT_URL_S3': endpoint,
        'AWS_ACCESS_KEY_ID': KEY,
        'AWS_SECRET_ACCESS_KEY': SECRET,
        'AWS_DEFAULT_REGION': 'us-east-1',
        'AWS_EC2_METADATA_DISABLED': 'true',
        'AWS_CONFIG_FILE': os.devnull,
        'AWS_SHARED_CREDENTIALS_FILE': os.devnull,
        'NO_PROXY': '127.0.0.1',
        'no_proxy': '127.0.0.1',
    }


class Server:
    """MinIO if it is installed, else moto. ``files`` reaches it past any proxy."""

    def __init__(self, folder: Path) -> None:
        import s3fs

        self.port = _free_port()
        self.name = 'MinIO' if shutil.which('minio') else 'moto'
        command = (
            ['minio', 'server', '--quiet', '--address', f'127.0.0.1:{self.port}', str(folder)]
            if self.name == 'MinIO'
            else [sys.executable, '-m', 'moto.server', '-H', '127.0.0.1', '-p', str(self.port)]
        )
        settings = {
            'HOME': str(folder.parent),
            'MINIO_ROOT_USER': KEY,
            'MINIO_ROOT_PASSWORD': SECRET,
            'MINIO_UPDATE': 'off',
            'MINIO_BROWSER': 'off',
            'MINIO_CALLHOME_ENABLE': 'off',
        }
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(
            command, env=os.environ | settings, stdout=quiet, stderr=quiet
        )
        self.files = s3fs.S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=f'http://127.0.0.1:{self.port}',
            client_kwargs={'region_name': 'us-east-1'},
            use_listings_cache=False,
        )
        deadline = time.monotonic() + 120
        while True:
            try:
                socket.create_connection(('127.0.0.1', self.port)).close()
                self.files.call_s3('create_bucket', Bucket=BUCKET)
                return
            except OSError:
                if time.monotonic() > deadline or self._process.poll() is not None:
                    self.close()
                    raise
                time.sleep(0.1)

    def upload(self, source: Path, name: str) -> str:
        """Copy a file or folder, and return its URL."""
        url = f's3://{BUCKET}/{name}'
        found = [source] if source.is_file() else [p for p in source.rglob('*') if p.is_file()]
        targets = [url + path.as_posix()[len(source.as_posix()) :] for path in found]
        self.files.pipe(dict(zip(targets, map(Path.read_bytes, found))), batch_size=8)
        return url

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class Proxy(http.server.ThreadingHTTPServer):
    """Passes requests on to a port.

    Attributes:
        delay: Seconds added to each request.
        fault: Given a request's number and line, returns None or what goes wrong: ``'403'``,
            ``'503'``, ``'drop'`` (before the answer), ``'cut'`` (half way) or ``'silence'``.
        requests: The line of each request.
        sent: Bytes of all answers' bodies.
    """

    request_queue_size = 256
    block_on_close = False

    def __init__(self, upstream_port: int) -> None:
        super().__init__(('127.0.0.1', 0), _Forward)
        self.upstream_port, self.counting = upstream_port, threading.Lock()
        self.endpoint = f'http://127.0.0.1:{self.server_port}'
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self) -> None:
        self.delay, self.sent = 0.0, 0
        self.fault: Callable[[int, str], str | None] = lambda number, line: None
        self.requests: list[str] = []

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # clients may hang up
            super().handle_error(request, client_address)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Forward(http.server.BaseHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        self.upstream = http.client.HTTPConnection('127.0.0.1', self.server.upstream_port)
        with contextlib.closing(self.upstream):
            super().handle()

    def do_GET(self) -> None:
        proxy, line = self.server, f'{self.command} {self.path}'
        with proxy.counting:
            proxy.requests.append(line)
            fault = proxy.fault(len(proxy.requests), line)
        time.sleep(proxy.delay)
        if fault == 'silence':
            self.rfile.read(1)  # until the client gives up
        if fault in ('drop', 'silence'):
            self.close_connection = True
        elif fault in ('403', '503'):
            self.send_error(int(fault))
        else:
            self._pass_on(cut=fault == 'cut')

    do_HEAD = do_GET

    def _pass_on(self, cut: bool) -> None:
        self.upstream.request(self.command, self.path, headers=dict(self.headers))
        answer = self.upstream.getresponse()
        body = answer.read()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ('transfer-encoding', 'connection'):
                self.send_header(name, value)
        if answer.getheader('Content-Length') is None:
            self.send_header('Content-Length', str(len(body)))
        self.end_headers()
        if cut:
            body, self.close_connection = body[: len(body) // 2], True
        with self.server.counting:
            self.server.sent += len(body)
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[tuple[Server, Proxy]]:
    with (
        contextlib.closing(Server(folder)) as server,
        contextlib.closing(Proxy(server.port)) as proxy,
    ):
        yield server, proxy
