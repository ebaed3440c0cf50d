"""Epochs from a bucket beside ``webdataset`` and ``litdata``, and opening a very large index.

    python -m benchmarks.storage [--only epochs index]

Needs Linux and the interop environment. The S3 server and the proxy run on the same cores.
"""

from __future__ import annotations

import os

os.environ.update(OMP_NUM_THREADS='1', OPENBLAS_NUM_THREADS='1', LITDATA_DISABLE_VERSION_CHECK='1')

import argparse
import functools
import gc
import multiprocessing
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg
import torch
from mmengine.logging import MMLogger

from mmdata_ext.annotations.spec import DatasetSpec, Part
from mmdata_ext.core.columns import Categorical
from mmdata_ext.core.table import Table
from mmdata_ext.core.threads import usable_cores
from mmdata_ext.datasets import ClassificationDataset
from mmdata_ext.datasets.packing import pack_images
from mmdata_ext.opening.pack_tables import table_chunks, table_key
from mmdata_ext.storage.shard_writing import finish
from mmdata_ext.storage.tree import Tree
from mmdata_ext.stream import Stream, StreamLoader

from . import bucket, report
from .measure import Row, cost

DELAY = 0.03
BATCH, HEIGHT, WIDTH, CLASSES = 64, 120, 160, 100
SHARD_BYTES = 8_000_000


def _write_photos(folder: Path, count: int) -> list[tuple[bytes, int]]:
    """Generated 320×240 JPEGs of about 25 kB, in a shuffled order."""
    random, samples = np.random.default_rng(0), []
    for number in random.permutation(count).tolist():
        pixels = cv2.resize(random.integers(0, 256, (40, 54, 3), np.uint8), (320, 240))
        path = folder / f'train/class{number % CLASSES:03d}/{number}.jpg'
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data := simplejpeg.encode_jpeg(pixels, 80, colorsubsampling='420'))
        samples.append((data, number % CLASSES))
    return samples


def _write_peers(scratch: Path, samples: list[tuple[bytes, int]]) -> None:
    import webdataset
    from litdata.streaming import Cache

    (scratch / 'webdataset').mkdir()
    pattern = str(scratch / 'webdataset/%06d.tar')
    chunks = Cache(str(scratch / 'litdata'), chunk_bytes=SHARD_BYTES)
    with webdataset.ShardWriter(pattern, maxsize=SHARD_BYTES, verbose=0, mtime=0) as shards:
        for number, (data, label) in enumerate(samples):
            shards.write({'__key__': str(number), 'jpg': data, 'cls': label})
            chunks[number] = {'jpg': data, 'cls': label}
    chunks.done()
    chunks.merge()


def _prepare(sample: dict[str, Any]) -> tuple[torch.Tensor, int]:
    """The peers get the decoder and the resizing that we use."""
    pixels = simplejpeg.decode_jpeg(sample['jpg'], 'BGR')
    pixels = cv2.resize(pixels, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(pixels).permute(2, 0, 1), int(sample['cls'])


def _ours(root: str, workers: int, cache: str) -> Iterable:
    os.environ['MMDATA_CACHE'] = cache
    pipeline = [
        dict(type='mmdata_ext.LoadImages'),
        dict(type='mmdata_ext.ResizeImages', height=HEIGHT, width=WIDTH),
        dict(type='mmdata_ext.PackBatch'),
    ]
    dataset = ClassificationDataset(root, 'train', pipeline=pipeline, val_share=0, test_share=0)
    return StreamLoader(Stream(dataset, BATCH), num_workers=workers)


def _webdataset(urls: list[str], workers: int, cache: str) -> Iterable:
    import webdataset

    shards = webdataset.WebDataset(urls, shardshuffle=100, cache_dir=cache, empty_check=False)
    batches = shards.shuffle(1000).map(_prepare).batched(BATCH)
    return torch.utils.data.DataLoader(
        batches, batch_size=None, num_workers=workers, persistent_workers=workers > 0
    )


def _litdata(url: str, workers: int, cache: str) -> Iterable:
    import litdata

    # Its quickest client has no setting for a server without TLS, which ours on loopback is.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS['allow_http'] = 'true'
    options = {'endpoint_url': os.environ['AWS_ENDPOINT_URL']}
    dataset = litdata.StreamingDataset(
        url, cache_dir=cache, shuffle=True, transform=_prepare, storage_options=options
    )
    return litdata.StreamingDataLoader(
        dataset, batch_size=BATCH, num_workers=workers, persistent_workers=workers > 0
    )


def _two_epochs(build: Callable[..., Iterable], workers: int, count: int) -> list[float]:
    """Samples a second. The first epoch starts with an empty cache, and includes opening."""
    rates = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        start = time.perf_counter()
        loader = build(workers, cache)
        for _ in range(2):
            seen = sum(len(b['inputs'] if isinstance(b, dict) else b[0]) for b in loader)
            assert seen == count, (seen, count)
            rates.append(count / (time.perf_counter() - start))
            start = time.perf_counter()
        del loader
    return rates


def _alone(function: Callable, *args: Any) -> Any:
    gc.freeze()  # or the child's first collection would copy this process's heap
    with ProcessPoolExecutor(1, multiprocessing.get_context('fork')) as pool:
        return pool.submit(function, *args).result()


def epochs(scratch: Path, args: argparse.Namespace) -> Iterator[Row]:
    _write_peers(scratch, _write_photos(scratch / 'photos', args.images))
    print(pack_images(str(scratch / 'photos'), scratch / 'shards', None, SHARD_BYTES / 1e6))
    _ours(str(scratch / 'photos'), 0, str(scratch / 'cache'))  # imports, as the peers' are done
    with bucket.serving(scratch / 'server') as (server, proxy):
        os.environ.update(bucket.client_environment(proxy.endpoint))
        urls = {n: server.upload(scratch / n, n) for n in ('shards', 'webdataset', 'litdata')}
        # webdataset fetches with curl, which needs signed addresses.
        signer = type(server.files)(endpoint_url=proxy.endpoint)
        signed = [signer.url(path) for path in server.files.ls(urls['webdataset'])]
        builders = {
            'local': functools.partial(_ours, str(scratch / 'photos')),
            'ours': functools.partial(_ours, urls['shards']),
            'webdataset': functools.partial(_webdataset, signed),
            'litdata': functools.partial(_litdata, urls['litdata']),
        }
        proxy.delay = DELAY
        runs: dict[str, dict[int, list]] = {name: {} for name in builders}
        for _ in range(args.repeats):
            for workers in args.workers:
                for name, build in builders.items():
                    rates = _alone(_two_epochs, build, workers, args.images)
                    runs[name].setdefault(workers, []).append(rates)
                    print(name, workers, 'workers:', *map(round, rates), file=sys.stderr)
    for epoch, (label, share) in enumerate((('First epoch', 0.5), ('Second epoch', 0.9))):
        best = {
            name: max(statistics.median(rates[epoch] for rates in own) for own in found.values())
            for name, found in runs.items()
        }
        where = f'{label} from {server.name}, {DELAY * 1000:.0f} ms a request'
        yield Row(where, 'samples/s', best, 'local', at_least=share)
        peer = max(('webdataset', 'litdata'), key=best.__getitem__)
        yield Row(f'{label}, beside the quicker peer', 'samples/s', best, peer, at_least=1)


def _write_index(out: Path, count: int) -> None:
    """A true index of ``count`` generated names, in front of shards that are only holes."""
    rows, each = np.arange(count), 10_000
    names = [f'train/class{row // each:04d}/{row:09d}.jpg' for row in range(count)]
    columns = {
        'part': (rows % (count // each)).astype(np.uint32),
        'offset': rows // (count // each) * 8192,
        'size': np.full(count, 5000, np.uint32),
        'crc': np.ones(count, np.uint32),
    }
    shards = [{'name': f'train-{n:06d}.tar', 'size': each * 8192} for n in range(count // each)]
    out.mkdir()
    for shard in shards:
        with (out / shard['name']).open('wb') as file:
            file.truncate(shard['size'])
    spec = DatasetSpec('classification', (Part('pattern', patterns=('{split}/{label}/*',)),))
    labels = Categorical(rows // each, [f'class{number:04d}' for number in range(count // each)])
    splits = dict.fromkeys(('split', 'given_split'), Categorical.filled('train', count))
    table = Table(dict(path=Categorical.each(names), label=labels, shard=columns['part'], **splits))
    facts = {'max_side': None, 'shards': shards, 'specs': {spec.task: spec.to_dict()}}
    tables = {(table_key(spec),): table_chunks(spec, table)}
    finish(out, facts, Tree.chunks(names, columns), tables)


def _open_index(root: Path, count: int, trains: bool) -> tuple[float, float]:
    def job() -> None:
        dataset = ClassificationDataset(str(root), 'train')
        assert len(dataset) == count
        assert dataset.storage.shards.stat(dataset.annotations_of(count // 3)['img_path']).size
        if trains:
            StreamLoader(stream := Stream(dataset, BATCH, shuffle_window=32)).signature()
            stream.plan(0)

    start = time.perf_counter()
    megabytes = cost(job)[1]
    return time.perf_counter() - start, megabytes


def index(scratch: Path, args: argparse.Namespace) -> Iterator[Row]:
    _alone(_write_index, scratch / 'large', args.samples)
    opening = f'Open {args.samples:,} packed samples'
    for label, trains in ((opening, False), ('Also fingerprint them, and plan an epoch', True)):
        seconds, megabytes = _alone(_open_index, scratch / 'large', args.samples, trains)
        yield Row(label, 's', {'ours': seconds}, at_most=None if trains else 5)
        yield Row(label, 'MB added', {'ours': megabytes}, at_most=None if trains else 500)


def main() -> None:
    benchmarks = {'epochs': epochs, 'index': index}
    parser = argparse.ArgumentParser('python -m benchmarks.storage', description=__doc__)
    parser.add_argument('--only', nargs='+', choices=benchmarks, default=list(benchmarks))
    parser.add_argument('--images', type=int, default=12_800)
    parser.add_argument('--samples', type=int, default=10_000_000)
    parser.add_argument('--repeats', type=int, default=3)
    cores = usable_cores()
    parser.add_argument('--workers', type=int, nargs='+', default=[cores, 2 * cores])
    args = parser.parse_args()
    warnings.simplefilter('ignore')
    MMLogger.get_instance('benchmarks', log_level='ERROR')
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory(prefix='mmdata-bench-') as scratch:
        os.environ['MMDATA_CACHE'] = os.path.join(scratch, 'cache')
        rows = [row for name in args.only for row in benchmarks[name](Path(scratch), args)]
    print(report.table(rows))


if __name__ == '__main__':
    main()
