import uuid

import pytest

from benchmarks.bucket import client_environment, serving


@pytest.fixture(scope='session')
def s3(tmp_path_factory):
    pytest.importorskip('s3fs')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('AWS_EC2_METADATA_DISABLED', 'true')
        with serving(tmp_path_factory.mktemp('s3') / 'disk') as both:
            yield both


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp('cache')
    monkeypatch.setenv('MMDATA_CACHE', str(folder))
    return folder / 'remote'


@pytest.fixture
def proxy(s3, monkeypatch):
    """The way to the bucket, and the only one that a client knows of."""
    proxy = s3[1]
    proxy.reset()
    for name, value in client_environment(proxy.endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr('mmdata_ext.storage.remote._stores', {})
    yield proxy
    proxy.reset()


@pytest.fixture
def upload(s3, proxy):
    """Copies a file or folder to a new place in the bucket, and gives its URL."""
    return lambda path: s3[0].upload(path, f'{uuid.uuid4().hex[:8]}/{path.name}')


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr('mmdata_ext.storage.connections.ATTEMPTS', 1)
