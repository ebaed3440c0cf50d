import bz2
import dataclasses
import email.utils
import gzip
import lzma
import multiprocessing
import os
import resource
import signal
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import pytest

from mmdata_ext.datasets import FashionMNIST
from mmdata_ext.download import Downloader, RemoteFile, transfer
from mmdata_ext.errors import DataError, DownloadError, MissingFileError
from tests.download.mirror import BLOB, CONTENT, PACKED, PAGE, files_in, serve
from tests.support import free_port

FORK = multiprocessing.get_context('fork')
FILES = {'blob.gz': PACKED}


def fetch(root, mirrors=None, remote=BLOB, **options):
    return Downloader(root, mirrors=mirrors, **options).provide([remote])[0]


def visible(folder):
    return sorted(path.name for path in folder.glob('[!.]*'))


@pytest.fixture(params=['generated', 'fashion labels', 'omniglot'])
def published(request):
    """A declared file, its bytes, and a check of what it unpacks to."""
    if request.param == 'generated':
        return BLOB, PACKED, lambda path: path.read_bytes() == CONTENT
    real = request.getfixturevalue('real_data')
    if request.param == 'fashion labels':
        remote = FashionMNIST.FILES['train'][1]
        data = (real / 'fashion-mnist-labels' / remote.name).read_bytes()
        return remote, data, lambda path: path.read_bytes() == gzip.decompress(data)
    name = 'images_background_small1.zip'
    remote = RemoteFile(name, (), 'md5:e704a628b5459e08445c13499850abc4', 'extract')
    data = (real / 'omniglot' / name).read_bytes()
    return remote, data, lambda path: len(list(path.glob('*/*/*.png'))) == 2720


def test_gets_past_a_dead_mirror_a_page_a_wrong_file_a_503_and_cuts(tmp_path, published):
    remote, data, is_right = published
    files = {remote.name: data}
    with serve(files, ['page', 'wrong']) as bad, serve(files, [503, 'cut', 'cut']) as flaky:
        mirrors = [f'http://127.0.0.1:{free_port()}', bad.url, bad.url, flaky.url]
        assert is_right(fetch(tmp_path, mirrors, remote))
        assert is_right(fetch(tmp_path, mirrors, remote))
    third = len(data) // 3
    assert [start for _, start in flaky.requests] == [0, 0, third, 2 * third]


def test_when_every_mirror_fails_each_has_its_reason(tmp_path, published):
    remote, data, _ = published
    with serve({remote.name: data}, ['page', 'wrong', 404], always=503) as mirror:
        secret = mirror.url.replace('//', '//user:secret@')
        with pytest.raises(DownloadError) as caught:
            fetch(tmp_path / 'data', [mirror.url] * 3 + [secret, tmp_path], remote)
    *tried, advice = str(caught.value).splitlines()[1:]
    reasons = ['HTML page', 'wrong checksum', 'HTTP 404', 'HTTP 503', 'no such file']
    assert all(reason in line for reason, line in zip(reasons, tried, strict=True))
    assert str(tmp_path / 'data') in advice and 'secret' not in str(caught.value)
    assert visible(tmp_path / 'data') == []


@pytest.mark.parametrize('faults', [['encoded'], ['cut', 'no ranges']])
def test_odd_servers(tmp_path, faults):
    with serve(FILES, faults) as mirror:
        assert fetch(tmp_path, mirror.url).read_bytes() == CONTENT
    assert len(mirror.requests) == len(faults)


def test_says_who_asks_and_waits_as_long_as_it_is_told(tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr(transfer.time, 'sleep', pauses.append)
    later = email.utils.formatdate(time.time() + 200, usegmt=True)
    with serve(FILES, [(429, 60), (503, later), 'cut', (503, 'soon')]) as mirror:
        assert fetch(tmp_path, mirror.url).read_bytes() == CONTENT
    assert pauses[0] == 60 and 100 < pauses[1] <= 200 and max(pauses[2:]) < 1
    (agent,) = mirror.agents
    assert agent.startswith('mmdata_ext ')


def test_a_long_wait_goes_to_the_next_mirror(tmp_path, log):
    with serve(FILES, always=(429, 3600)) as busy, serve(FILES) as free:
        assert fetch(tmp_path, [busy.url, free.url]).read_bytes() == CONTENT
    assert len(busy.requests) == 1 and 'again in 60 minutes' in log.text


def test_the_mirror_variable_does_not_replace_a_url_of_the_users(tmp_path, monkeypatch):
    with serve({'w.pth': b'mine'}) as mine, serve({'w.pth': b'other'}) as mirror:
        monkeypatch.setenv('MMDATA_MIRROR', mirror.url)
        remote = RemoteFile('w.pth', [f'{mine.url}/w.pth'])
        assert fetch(tmp_path / 'a', remote=remote, public=False).read_bytes() == b'mine'
        assert fetch(tmp_path / 'b', remote=remote).read_bytes() == b'other'


def test_a_silent_mirror_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, 'TIMEOUT_SECONDS', (5, 0.1))
    silent = serve(FILES, always='slow', delay=60)
    with silent as mirror, pytest.raises(DownloadError, match='timed out'):
        fetch(tmp_path, mirror.url)


def test_goes_through_a_proxy(tmp_path, monkeypatch):
    for name in ('no_proxy', 'NO_PROXY'):
        monkeypatch.delenv(name, raising=False)
    with serve(FILES) as proxy:
        monkeypatch.setenv('http_proxy', proxy.url)
        assert fetch(tmp_path, f'http://127.0.0.1:{free_port()}').read_bytes() == CONTENT


def test_own_mirrors_replace_the_public_ones(tmp_path, monkeypatch):
    (tmp_path / 'blob.gz').write_bytes(PACKED)
    with serve(FILES) as public:
        remote = dataclasses.replace(BLOB, urls=[f'{public.url}/blob.gz'])
        monkeypatch.setenv('MMDATA_MIRROR', f'{tmp_path}/empty, {tmp_path.as_uri()}')
        assert fetch(tmp_path / 'a', None, remote).read_bytes() == CONTENT
        with pytest.raises(DownloadError):
            fetch(tmp_path / 'b', [tmp_path / 'empty'], remote)
        monkeypatch.delenv('MMDATA_MIRROR')
        with pytest.raises(MissingFileError, match='download=False'):
            fetch(tmp_path / 'c', None, remote, download=False)
        assert public.requests == []
        assert fetch(tmp_path / 'c', None, remote).read_bytes() == CONTENT


@pytest.mark.parametrize('left', [b'bytes of something else', PACKED])
def test_a_left_over_part_is_verified(tmp_path, left):
    (tmp_path / '.blob.gz.part').write_bytes(left)
    with serve(FILES) as mirror:
        assert fetch(tmp_path, mirror.url).read_bytes() == CONTENT


def test_an_endless_file_is_refused(tmp_path):
    with serve(FILES) as mirror, pytest.raises(DownloadError, match='limit of 1,000 bytes'):
        fetch(tmp_path, mirror.url, dataclasses.replace(BLOB, max_bytes=1000))


@pytest.mark.parametrize(
    ('name', 'pack'),
    [
        ('blob', bytes),
        ('blob', gzip.compress),
        ('blob.gz', bytes),
        ('blob.gz', lambda data: gzip.compress(data, 1)),
        ('blob.xz', lzma.compress),
        ('raw/blob.bz2', bz2.compress),
        ('blob/blob', bytes),
    ],
)
def test_held_files_are_used_and_kept(tmp_path, name, pack):
    held, data = tmp_path / name, pack(CONTENT)
    held.parent.mkdir(exist_ok=True)
    held.write_bytes(data)
    assert fetch(tmp_path, download=False, subfolders=['raw']).read_bytes() == CONTENT
    assert held.read_bytes() == data


@pytest.mark.parametrize(
    ('name', 'data', 'message'),
    [
        ('blob', CONTENT[:-1], 'wrong checksum'),
        ('blob.gz', gzip.compress(b'other'), 'wrong checksum'),
        ('blob.gz', PACKED[:-100], 'cut short'),
        ('blob.gz', PAGE, 'HTML page'),
    ],
    ids=['plain', 'packed', 'cut', 'page'],
)
def test_a_bad_held_file_is_reported_and_kept(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with serve(FILES) as mirror, pytest.raises(DataError, match=message):
        fetch(tmp_path, mirror.url)
    assert visible(tmp_path) == [name] and files_in(tmp_path)[name] == data


def test_skipping_checksums_vouches_for_nothing_later(tmp_path):
    with serve({'blob.gz': gzip.compress(b'other')}) as mirror:
        assert fetch(tmp_path, mirror.url, verify=False).read_bytes() == b'other'
    with pytest.raises(DataError, match='wrong checksum'):
        fetch(tmp_path)


@pytest.mark.skipif(not os.path.exists('/proc/self/io'), reason='needs read counters')
def test_a_warm_start_reads_little_but_sees_an_edit(tmp_path):
    def bytes_read():
        with open('/proc/self/io') as counters:
            return int(counters.readline().split()[1])

    (tmp_path / 'blob').write_bytes(CONTENT)
    fetch(tmp_path)
    before = bytes_read()
    fetch(tmp_path)
    assert bytes_read() - before < len(CONTENT) / 2
    (tmp_path / 'edited').write_bytes(CONTENT[::-1])
    (tmp_path / 'edited').replace(tmp_path / 'blob')
    with pytest.raises(DataError, match='wrong checksum'):
        fetch(tmp_path)


def fetch_without_rights(folder):
    os.chdir(folder)
    if os.geteuid() == 0:  # root may write anywhere
        os.chroot('.')
        os.setuid(65534)
    os.environ['MMDATA_CACHE'] = 'cache'
    return fetch(type(folder)('mount'), download=False).read_bytes()


def test_a_read_only_folder_is_unpacked_into_the_cache(tmp_path):
    (tmp_path / 'mount').mkdir()
    (tmp_path / 'mount/blob.gz').write_bytes(PACKED)
    (tmp_path / 'mount').chmod(0o555)
    tmp_path.chmod(0o777)
    with ProcessPoolExecutor(1, FORK) as pool:
        assert pool.submit(fetch_without_rights, tmp_path).result() == CONTENT
    assert os.listdir(tmp_path / 'mount') == ['blob.gz']


def fetch_onto_a_small_disk(root, url):
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    fetch(root, url)


@pytest.mark.parametrize('held', [[], ['blob.gz']])
def test_a_full_disk(tmp_path, held):
    for name in held:
        (tmp_path / name).write_bytes(PACKED)
    with serve(FILES) as mirror, ProcessPoolExecutor(1, FORK) as pool:
        with pytest.raises(DownloadError, match='The disk is full'):
            pool.submit(fetch_onto_a_small_disk, tmp_path, mirror.url).result()
        assert visible(tmp_path) == held
        assert fetch(tmp_path, mirror.url).read_bytes() == CONTENT


def test_unrelated_jobs_fetch_once(tmp_path):
    with serve(FILES, always='slow', delay=0.5) as mirror, ProcessPoolExecutor(3, FORK) as pool:
        paths = list(pool.map(fetch, [tmp_path] * 3, [mirror.url] * 3))
    assert paths == [tmp_path / 'blob'] * 3 and len(mirror.requests) == 1


def kill_when(started, *arguments):
    process = FORK.Process(target=fetch, args=arguments)
    process.start()
    while process.is_alive() and not started():
        time.sleep(0.001)
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def test_killed_while_downloading(tmp_path, published):
    remote, data, is_right = published
    part = tmp_path / f'.{remote.name}.part'
    with serve({remote.name: data}, ['cut', 'stall']) as mirror:
        kill_when(lambda: len(mirror.requests) == 2, tmp_path, mirror.url, remote)
        assert visible(tmp_path) == [] and part.stat().st_size
        assert is_right(fetch(tmp_path, mirror.url, remote))
    assert mirror.requests[-1][1] > 0 and not part.exists()


@pytest.mark.parametrize('published', ['omniglot'], indirect=True)
def test_killed_while_extracting(tmp_path, published):
    remote, data, is_right = published
    with serve({remote.name: data}) as mirror:
        kill_when(lambda: any(tmp_path.glob('.*.tmp/*')), tmp_path, mirror.url, remote)
        assert visible(tmp_path) == [remote.name]
        assert is_right(fetch(tmp_path, mirror.url, remote))
    assert len(mirror.requests) == 1 and not any(tmp_path.glob('.*.tmp'))


def test_killed_while_decompressing_then_done_in_constant_memory(tmp_path):
    (tmp_path / 'zeros.gz').write_bytes(gzip.compress(bytes(2**20)) * 128)
    remote = RemoteFile('zeros.gz', unpack='decompress')
    kill_when((tmp_path / '.zeros.tmp').exists, tmp_path, [], remote)
    assert visible(tmp_path) == ['zeros.gz']
    tracemalloc.start()
    path = fetch(tmp_path, [], remote)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert path.stat().st_size == 2**27 and peak < 2**24
    path.unlink()


def test_a_login_and_a_signature_are_sent_and_never_shown(tmp_path, log):
    with serve(FILES, always=404) as mirror:
        signed = mirror.url.replace('//', '//ann:p@ssword@') + '/files?sig=abcdef'
        remote = dataclasses.replace(BLOB, urls=[signed.replace('?', '/blob.gz?')])
        shown = ''
        for mirrors in ([signed], [], ['s3://key:ssword@bucket']):
            with pytest.raises(DownloadError) as raised:
                Downloader(tmp_path, mirrors=mirrors or None, public=False).provide([remote])
            shown += str(raised.value)
    assert f'Fetching {mirror.url}/files/blob.gz\n' in log.text
    assert f'{mirror.url}/files/blob.gz: HTTP 404' in shown
    assert not any(secret in shown + log.text for secret in ('ann:', 'ssword', 'abcdef'))
    assert mirror.credentials == {('Basic YW5uOnBAc3N3b3Jk', 'sig=abcdef')}
