"""Real process groups. The ranks are forked, which spares each of them the imports."""

import datetime
import gzip
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch.distributed as dist
from torch.utils.data import DataLoader

from mmdata_ext.core import ranks
from mmdata_ext.datasets import MNIST
from mmdata_ext.download import Downloader
from mmdata_ext.errors import DownloadError, MMDataError
from tests.download.mirror import BLOB, CONTENT, PACKED, files_in, idx_bytes, serve
from tests.support import free_port, run

FILES = {'blob.gz': PACKED}
DIGITS = {
    't10k-images-idx3-ubyte.gz': gzip.compress(idx_bytes(np.zeros((3, 28, 28), np.uint8))),
    't10k-labels-idx1-ubyte.gz': gzip.compress(idx_bytes(np.arange(3, dtype=np.uint8))),
}


def be_rank(rank, local_ranks, port, timeout, job, arguments):
    os.environ['LOCAL_RANK'] = str(local_ranks[rank])
    timeout = datetime.timedelta(seconds=timeout)
    store = dist.TCPStore('127.0.0.1', port, len(local_ranks), rank == 0)
    store.set_timeout(timeout)
    dist.init_process_group(
        'gloo', store=store, rank=rank, world_size=len(local_ranks), timeout=timeout
    )
    try:
        outcome = job(rank, *arguments)
    except MMDataError as error:
        outcome = error
    dist.barrier()
    return outcome


def launch(job, *arguments, local_ranks=(0, 1), timeout=60):
    port, count = free_port(), len(local_ranks)
    with ProcessPoolExecutor(count, multiprocessing.get_context('fork')) as pool:
        futures = [
            pool.submit(be_rank, rank, local_ranks, port, timeout, job, arguments)
            for rank in range(count)
        ]
        return [future.result(120) for future in futures]


def fetch(rank, roots, url):
    return Downloader(roots[rank], mirrors=url).provide([BLOB])[0].read_bytes() == CONTENT


def test_two_nodes_each_fetch_once(tmp_path):
    roots = [tmp_path / node for node in 'aabb']
    with serve(FILES) as mirror:
        assert launch(fetch, roots, mirror.url, local_ranks=(0, 1, 0, 1)) == [True] * 4
    assert len(mirror.requests) == 2


@pytest.mark.slow
def test_a_download_outlasts_the_groups_timeout(tmp_path):
    with serve(FILES, always='slow', delay=6) as mirror:
        assert launch(fetch, [tmp_path] * 2, mirror.url, timeout=4) == [True] * 2
    assert len(mirror.requests) == 1


@pytest.mark.parametrize('faults', [['page'], [None, 'page']], ids=['rank 0', 'second node'])
def test_every_rank_raises_the_same_error(tmp_path, faults):
    roots = [tmp_path / node for node in 'aab']
    with serve(FILES, faults) as mirror:
        outcomes = launch(fetch, roots, mirror.url, local_ranks=(0, 1, 0))
    assert {type(outcome) for outcome in outcomes} == {DownloadError}
    assert len(set(map(str, outcomes))) == 1 and 'HTML page' in str(outcomes[0])
    assert len(mirror.requests) == len(faults)


def fail_alone_then_fetch_together(rank, lone_rank, root, url):
    ranks.ARRIVAL_SECONDS = 0.5
    if rank == lone_rank:
        with pytest.raises(DownloadError):
            fetch(rank, [root] * 2, [])
    dist.barrier()
    return fetch(rank, [root] * 2, url)


@pytest.mark.parametrize('lone_rank', [0, 1])
def test_one_rank_alone_neither_hangs_nor_spoils_the_next_build(tmp_path, lone_rank):
    with serve(FILES) as mirror:
        assert launch(fail_alone_then_fetch_together, lone_rank, tmp_path, mirror.url) == [True] * 2


def read_in_a_worker(rank, root, url):
    digits = MNIST(root, 'test', mirrors=url, skip_integrity_check=True, lazy_init=True)
    loader = DataLoader(digits, batch_size=None, sampler=[rank + 1], num_workers=1)
    return int(next(iter(loader))['gt_label'])


def test_built_lazily_in_workers(tmp_path):
    with serve(DIGITS) as mirror:
        assert launch(read_in_a_worker, tmp_path, mirror.url) == [1, 2]
    assert len(mirror.requests) == 2


SCRIPT = """
import sys
from pathlib import Path
import torch.distributed as dist
from mmdata_ext.datasets import FashionMNIST, Omniglot
from mmdata_ext.io.download import Downloader

dist.init_process_group('gloo')
labels = [files[1] for files in FashionMNIST.FILES.values()]
paths = Downloader(Path(sys.argv[1])).provide(labels)
assert [path.stat().st_size for path in paths] == [60_008, 10_008]
assert len(Omniglot(data_root=sys.argv[1], subset='images_background_small1')) == 2720
dist.destroy_process_group()
"""


def test_two_torchrun_ranks_fetch_each_real_file_once(tmp_path, real_data):
    files = files_in(real_data / 'fashion-mnist-labels') | files_in(real_data / 'omniglot')
    (tmp_path / 'job.py').write_text(SCRIPT)
    with serve(files) as mirror:
        run(tmp_path / 'job.py', tmp_path / 'data', ranks=2, env={'MMDATA_MIRROR': mirror.url})
    del files['images_background_small2.zip']
    assert sorted(mirror.requests) == [(name, 0) for name in sorted(files)]
