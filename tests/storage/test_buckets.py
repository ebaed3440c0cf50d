import concurrent.futures
import contextlib
import functools
import http.server
import json
import multiprocessing
import pickle
import socket
import sys
import threading
import urllib.parse

import numpy as np
import pytest

from benchmarks.bucket import KEY, SECRET
from mmdata_ext.core.table import Table
from mmdata_ext.errors import ConfigError, DownloadError, MissingExtraError, MissingFileError
from mmdata_ext.storage import stores
from mmdata_ext.storage.storage import Storage, locate
from tests.storage.files import archived, read, read_all, write_files
from tests.support import free_port


@pytest.fixture
def files(tmp_path):
    return write_files(tmp_path / 'set')


def source(tmp_path, kind):
    return tmp_path / 'set' if kind == 'folder' else archived(tmp_path / 'set', kind)


def fetch_all(storage, url, files):
    return dict(zip(files, storage.fetch([f'{url}/{name}' for name in files])))


@pytest.mark.parametrize('kind', ['folder', 'zip', 'tar'])
def test_a_bucket_reads_as_the_folder_and_then_from_the_cache(
    tmp_path, files, upload, proxy, kind, monkeypatch
):
    monkeypatch.setattr('mmdata_ext.storage.remote.BLOCK_BYTES', 2**13)
    url = upload(source(tmp_path, kind))
    storage = Storage([url + '/'])
    assert fetch_all(storage, url, files) == files
    assert sum('list-type' in line for line in proxy.requests) <= 1 + (kind != 'folder')
    proxy.reset()
    assert fetch_all(storage, url, files) == read_all(url) == files
    assert list(stores.walk_files(url)) == list(stores.walk_files(tmp_path / 'set'))
    assert proxy.requests == []


@pytest.mark.parametrize('kind', ['folder', 'zip'])
def test_urls_read_without_a_dataset(tmp_path, files, upload, kind):
    url = upload(source(tmp_path, kind))
    assert read_all(f'{url}/a') == {k[2:]: v for k, v in files.items() if k.startswith('a/')}
    with pytest.raises(MissingFileError, match='does not exist'):
        stores.require_folder(f'{url}/none')


@pytest.mark.parametrize('kind', ['folder', 'tar'])
def test_another_fsspec_file_system(tmp_path, files, kind):
    url = f'file://{source(tmp_path, kind)}'
    assert read_all(url) == files
    assert fetch_all(Storage([url]), url, files) == files


def test_a_long_listing_serves_the_next_dataset(tmp_path, files, upload, proxy, monkeypatch):
    monkeypatch.setattr('mmdata_ext.storage.remote._LONG_LISTING', len(files))
    url = upload(tmp_path / 'set')
    Storage([url]), Storage([url])
    assert len(proxy.requests) == 1
    monkeypatch.setattr('mmdata_ext.storage.remote._RECENT_SECONDS', 0)
    Storage([url])
    assert len(proxy.requests) == 2


def test_a_folder_in_an_archive_in_a_bucket(tmp_path, files, upload):
    url = upload(source(tmp_path, 'zip'))
    assert Storage([f'{url}/a']).fetch([f'{url}/a/0.jpg']) == [files['a/0.jpg']]


def test_the_files_of_a_batch_are_asked_for_together(tmp_path, files, upload, proxy):
    url = upload(tmp_path / 'set')
    storage, names = Storage([url]), [name for name in files if files[name]]
    everyone = threading.Barrier(len(names), timeout=60)
    proxy.counting = threading.Semaphore(len(names))
    proxy.fault = lambda number, line: everyone.wait() and None
    try:
        assert fetch_all(storage, url, names) == {name: files[name] for name in names}
    finally:
        proxy.counting = threading.Lock()


def test_announced_rows_are_fetched_once(tmp_path, files, upload, proxy):
    url = upload(tmp_path / 'set')
    storage, table = Storage([url]), Table({'img_path': [f'{url}/{name}' for name in files]})
    proxy.reset()
    asked = threading.Event()
    proxy.fault = lambda number, line: asked.set()
    storage.expect_rows(table, np.arange(len(table)))
    assert asked.wait(60)
    assert fetch_all(storage, url, files) == files
    assert proxy.sent == sum(map(len, files.values()))


@pytest.mark.parametrize('kind', ['folder', 'tar'])
def test_faults_change_nothing(tmp_path, files, upload, proxy, kind):
    url, faults = upload(source(tmp_path, kind)), {}

    def fail_at_first(number, line):
        return next(faults.setdefault(line, iter(['503', 'drop', 'cut'])), None)

    proxy.fault = fail_at_first
    assert fetch_all(Storage([url]), url, files) == files
    assert faults and not any(list(left) for line, left in faults.items() if 'GET' in line)


@pytest.mark.parametrize('fault', ['503', 'drop', 'silence'])
def test_a_bucket_that_stays_down_is_not_a_missing_file(
    tmp_path, files, upload, proxy, impatient, fault, monkeypatch
):
    url = upload(tmp_path / 'set')
    if fault == 'silence':
        monkeypatch.setattr('mmdata_ext.storage.connections.SILENCE_SECONDS', 0.2)
    proxy.fault = lambda number, line: fault
    with pytest.raises(DownloadError, match=f'Cannot reach {url}'):
        Storage([url])
    with pytest.raises(DownloadError, match='Cannot reach'):
        read(f'{url}/a/0.jpg')


@pytest.mark.parametrize('fault', ['503', 'drop', 'cut'])
@pytest.mark.slow
def test_a_listing_goes_on_from_the_page_that_failed(s3, proxy, fault):
    names = [f'{number:04}.jpg' for number in range(1001)]
    if not s3[0].files.exists(f'data/pages/{names[-1]}'):
        s3[0].files.pipe({f'data/pages/{name}': b'1' for name in names}, batch_size=8)
    proxy.fault = lambda number, line: fault if number == 2 else None
    held = Storage(['s3://data/pages'])
    assert stores.list_folder('s3://data/pages') == ([], names) and held.is_remote
    assert ['continuation-token' in line for line in proxy.requests] == [False, True, True]


def test_an_object_that_goes_or_changes_after_the_listing(tmp_path, files, upload, s3):
    url = upload(tmp_path / 'set')
    storage = Storage([url])
    s3[0].files.rm(f'{url}/a/0.jpg')
    s3[0].files.pipe(f'{url}/a/4.jpg', bytes(9000))
    assert storage.fetch([f'{url}/a/0.jpg', f'{url}/a/4.jpg']) == [None, None]
    with pytest.raises(MissingFileError, match=r'a/0\.jpg does not exist'):
        read(f'{url}/a/0.jpg')
    with pytest.raises(ValueError, match='changed while it was in use'):
        read(f'{url}/a/4.jpg')


def test_a_replaced_object_is_not_served_from_the_cache(tmp_path, files, upload, s3):
    path = upload(tmp_path / 'set') + '/a/0.jpg'
    assert read(path) == files['a/0.jpg']
    s3[0].files.pipe(path, files['a/0.jpg'][::-1])
    assert read(path) == files['a/0.jpg'][::-1]


@pytest.mark.parametrize('limit', [0, 10_000])
def test_the_cache_keeps_to_its_limit(tmp_path, files, upload, own_cache, monkeypatch, limit):
    monkeypatch.setenv('MMDATA_CACHE_LIMIT', f'{limit}B')
    url = upload(tmp_path / 'set')
    assert fetch_all(Storage([url]), url, files) == files
    assert limit / 2 <= sum(path.stat().st_size for path in own_cache.glob('[!.]*')) <= limit


def test_damage_in_the_cache_is_mended(tmp_path, files, upload, own_cache):
    url = upload(source(tmp_path, 'tar'))
    storage = Storage([url])
    for path in own_cache.glob('*-*'):
        path.write_bytes(bytes(path.stat().st_size))
    assert fetch_all(storage, url, files) == files


@pytest.mark.parametrize('method', ['fork', pytest.param('spawn', marks=pytest.mark.slow)])
def test_workers_connect_anew_and_share_the_cache(tmp_path, files, upload, proxy, method):
    url = upload(tmp_path / 'set')
    storage = Storage([url], {'endpoint_url': proxy.endpoint})
    paths = [f'{url}/{name}' for name in files]
    proxy.reset()
    context = multiprocessing.get_context(method)
    with concurrent.futures.ProcessPoolExecutor(2, context) as pool:
        assert list(pool.map(storage.fetch, [paths] * 2)) == [list(files.values())] * 2
    assert storage.fetch(paths) == list(files.values())
    assert proxy.sent == sum(map(len, files.values()))
    assert read(upload(tmp_path / 'set/list.txt')) == files['list.txt']


def test_mmengine_backend_args_map_paths_and_carry_options(
    tmp_path, files, upload, proxy, monkeypatch
):
    url = upload(tmp_path / 'set')
    for name in ('AWS_ENDPOINT_URL', 'AWS_ENDPOINT_URL_S3'):
        monkeypatch.setenv(name, 'http://127.0.0.1:9')
    args = {
        'backend': 'petrel',
        'path_mapping': {'./data/set/': f'{url}/', 'data/set/': f'{url}/'},
        'endpoint_url': proxy.endpoint,
    }
    assert locate('data/set', args) == locate('./data/set/', args) == f'{url}/'
    assert locate('data/settle', args) == 'data/settle'
    storage = pickle.loads(pickle.dumps(Storage([locate('data/set', args)], args)))
    assert fetch_all(storage, url, files) == files
    for unread in ({'backend': 'lmdb'}, {'backend': 'petrel', 'conf_path': 'petrel.conf'}):
        with pytest.raises(ConfigError, match='backend_args'):
            Storage([url], unread)


def test_keys_in_a_url_are_used_and_dropped(tmp_path, files, upload, monkeypatch):
    url = upload(tmp_path / 'set')
    monkeypatch.delenv('AWS_ACCESS_KEY_ID')
    monkeypatch.delenv('AWS_SECRET_ACCESS_KEY')
    with pytest.raises(DownloadError, match=r'was refused.*anon=True'):
        stores.require_folder(url)
    assert locate(url.replace('://', f'://{KEY}:{SECRET}@')) == url
    assert fetch_all(Storage([url]), url, files) == files


def test_a_missing_package_is_named(proxy, monkeypatch):
    monkeypatch.setitem(sys.modules, 's3fs', None)
    with pytest.raises(MissingExtraError, match='s3fs'):
        Storage(['s3://data/set'])
    monkeypatch.setitem(sys.modules, 'gcsfs', None)
    with pytest.raises(MissingExtraError, match='gcsfs'):
        Storage(['gs://data/set'], {'token': 'anon', 'endpoint_url': proxy.endpoint})
    with pytest.raises(ConfigError, match='no known kind of storage'):
        Storage(['s33://data/set'])


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@contextlib.contextmanager
def web_server(handler, folder):
    handler = functools.partial(handler, directory=folder)
    with http.server.ThreadingHTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f'http://127.0.0.1:{server.server_port}'
        finally:
            server.shutdown()


def test_a_signed_address_on_a_web_server(tmp_path, files, impatient):
    pytest.importorskip('aiohttp')

    class Signed(Quiet):
        def send_head(self):
            return (
                super().send_head() if self.path.endswith('?sig=abcdef') else self.send_error(403)
            )

    archived(tmp_path / 'set', 'zip')
    with web_server(Signed, tmp_path) as address:
        url = locate(f'{address}/set.zip?sig=abcdef')
        assert url.endswith('set.zip')
        assert fetch_all(Storage([url]), url, files) == files
    with pytest.raises(DownloadError, match='Cannot reach') as raised:
        Storage([url])
    assert 'abcdef' not in str(raised.value)


def test_a_web_server_is_reached_through_the_proxy(tmp_path, files, impatient, monkeypatch):
    pytest.importorskip('aiohttp')
    tunnels = []

    class Proxy(Quiet):
        def translate_path(self, path):
            return super().translate_path(urllib.parse.urlsplit(path).path)

        def do_CONNECT(self):
            tunnels.append(self.path)
            self.send_error(502)

    archived(tmp_path / 'set', 'zip')
    nobody = f'127.0.0.1:{free_port()}'
    with web_server(Proxy, tmp_path) as address:
        for name in ('no_proxy', 'NO_PROXY', 'http_proxy', 'https_proxy'):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv('HTTP_PROXY', address)
        monkeypatch.setenv('HTTPS_PROXY', address)
        assert read_all(f'http://{nobody}/set.zip') == files
        with pytest.raises(DownloadError, match='502'):
            read(f'https://{nobody}/set.zip')
    assert set(tunnels) == {nobody}


def test_the_hub_sends_only_the_range_that_is_read(tmp_path, monkeypatch):
    pytest.importorskip('huggingface_hub')
    content, asked = np.random.default_rng(0).bytes(2**22), []

    class Hub(Quiet):
        def do_GET(self):
            asked.append(self.headers['Range'])
            if '/resolve/' in self.path:
                first, last = map(int, self.headers['Range'][6:].split('-'))
                body = content[first : last + 1]
            elif '/tree/' in self.path or '/paths-info/' in self.path:
                self.rfile.read(int(self.headers.get('Content-Length', 0)))
                file = {'type': 'file', 'path': 'rows.bin', 'size': len(content), 'oid': 'a1'}
                body = json.dumps([file]).encode()
            else:
                body = json.dumps({'id': 'lab/set'}).encode()
            self.send_response(200)
            self.send_header('Content-Length', str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    monkeypatch.setattr('mmdata_ext.storage.remote._stores', {})
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_OFFLINE', False)
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY', True)
    with web_server(Hub, tmp_path) as address:
        only = socket.getaddrinfo('127.0.0.1', address.rpartition(':')[2], type=socket.SOCK_STREAM)
        monkeypatch.setattr(socket, 'getaddrinfo', lambda *args, **kwargs: only)  # no other host
        held = Storage(['hf://datasets/lab/set'], {'endpoint': address, 'token': False})
        blob = stores.blob_of('hf://datasets/lab/set/rows.bin')
        asked.clear()
        assert blob.read(1000, 3000) == content[1000:3000] and held.is_remote
        assert asked == ['bytes=1000-2999']
        assert blob.read(blob.size - 10, blob.size) == content[-10:]
