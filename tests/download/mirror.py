"""A loopback mirror that can misbehave, and small files to put on it."""

import contextlib
import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np

from mmdata_ext.download import RemoteFile

CONTENT = np.random.default_rng(0).bytes(300_000)
PACKED = gzip.compress(CONTENT, mtime=0)
PAGE = b'<!DOCTYPE html><html><body>Quota exceeded</body></html>'


def sha256(data):
    return f'sha256:{hashlib.sha256(data).hexdigest()}'


BLOB = RemoteFile('blob.gz', (), sha256(PACKED), 'decompress', sha256(CONTENT))


def idx_bytes(array, code=8):
    return (
        bytes([0, 0, code, array.ndim]) + np.array(array.shape, '>u4').tobytes() + array.tobytes()
    )


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, body=b'', sent=None, **headers):
        self.send_response(status)
        for name, value in {'Content_Length': len(body), **headers}.items():
            self.send_header(name.replace('_', '-'), str(value))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body[:sent])

    def do_GET(self):
        mirror, url = self.server, urlsplit(self.path)
        name = url.path.rpartition('/')[2]
        start = int(self.headers.get('Range', 'bytes=0-')[6:-1])
        mirror.requests.append((name, start))
        mirror.agents.add(self.headers['User-Agent'])
        mirror.credentials.add((self.headers['Authorization'], url.query))
        fault = mirror.faults.pop(0) if mirror.faults else mirror.always
        data = mirror.files.get(name)
        if isinstance(fault, tuple):
            return self.reply(fault[0], Retry_After=fault[1])
        if isinstance(fault, int) or data is None:
            return self.reply(fault or 404)
        if fault == 'page':
            return self.reply(200, PAGE)
        if fault == 'wrong':
            data = data[:-1] + bytes([data[-1] ^ 1])
        if fault == 'slow':
            mirror.release.wait(mirror.delay)
        if fault == 'no ranges':
            start = 0
        if start >= len(data):
            return self.reply(416)
        headers = {'Content_Range': f'bytes {start}-{len(data) - 1}/{len(data)}'} if start else {}
        if fault == 'encoded':
            headers['Content_Encoding'] = 'gzip'
        sent = len(data) // 3 if fault in ('cut', 'stall') else None
        self.reply(206 if start else 200, data[start:], sent, **headers)
        if fault == 'stall':
            mirror.release.wait(120)


@contextlib.contextmanager
def serve(files, faults=(), always=None, delay=0):
    """``faults`` meet the first requests in turn; ``always`` meets the rest."""
    with ThreadingHTTPServer(('127.0.0.1', 0), _Handler) as mirror:
        mirror.files, mirror.faults, mirror.always = files, list(faults), always
        mirror.requests, mirror.release, mirror.delay = [], threading.Event(), delay
        mirror.agents, mirror.credentials = set(), set()
        mirror.url = f'http://127.0.0.1:{mirror.server_port}'
        threading.Thread(target=mirror.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mirror
        finally:
            mirror.release.set()
            mirror.shutdown()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
