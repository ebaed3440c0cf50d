"""Run the benchmarks, print the tables, and write results.json and chart.png. Needs Linux."""

from __future__ import annotations

import os

# Before numpy and torch load, since they size their thread pools then.
os.environ.update(OMP_NUM_THREADS='1', OPENBLAS_NUM_THREADS='1', MKL_NUM_THREADS='1')

import argparse
import contextlib
import dataclasses
import gc
import importlib.metadata
import json
import multiprocessing
import re
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
from mmengine.logging import MMLogger

from mmdata_ext.storage.files import write_text

from . import growth, loaders, measure, photographs, report, stock
from .measure import Row, Skipped

BENCHMARKS = {
    function.__name__: function
    for function in (
        *(photographs.crops, photographs.jitter, photographs.web, photographs.camera),
        photographs.reduced,
        *(stock.stock_reid, stock.stock_imagenet, stock.stock_small),
        *(
            loaders.fashion,
            loaders.pcam,
            loaders.reid,
            loaders.workers,
            loaders.audio,
        ),
        *(
            growth.metric,
            growth.identities,
            growth.resume,
            growth.million,
            growth.mnist,
            growth.msmt17,
        ),
    )
}
_PACKAGES = (
    r'torch(vision|reid)?|numpy|opencv.*|mm\w+(-lite)?|grain|bytesep|simplejpeg|albumentations'
    r'|tensorflow.*|nvidia-dali.*|spdl|ffcv'
)
_PAGE = Path(__file__).parents[1] / 'docs' / 'performance.md'


def _run(name: str, scratch: Path) -> list[Row]:
    MMLogger.get_instance('benchmarks', log_level='ERROR')
    cv2.setNumThreads(0)
    gc.freeze()
    return list(BENCHMARKS[name](scratch))


def _import_incumbents() -> None:
    """Once, not in each process."""
    with contextlib.suppress(ImportError):
        for module in ('mmpretrain.datasets', 'mmpretrain.models', 'mmdet.models'):
            importlib.import_module(module)


def _machine() -> dict:
    cpu = re.search(r'model name\s*: (.*)', Path('/proc/cpuinfo').read_text())
    installed = importlib.metadata.distributions()
    versions = {d.name: d.version for d in installed if re.fullmatch(_PACKAGES, d.name)}
    return {'cpu': cpu and cpu[1], 'cores': os.cpu_count(), 'packages': versions}


def main() -> int:
    parser = argparse.ArgumentParser('python -m benchmarks', description=__doc__)
    parser.add_argument('--only', nargs='+', action='extend', choices=BENCHMARKS)
    parser.add_argument('--out', type=Path, default=Path(__file__).with_name('results'))
    parser.add_argument('--turn', type=float, default=0.3, help='seconds for each timed turn')
    parser.add_argument(
        '--peers', nargs='*', choices=photographs.PEERS, help='race only these on photographs'
    )
    parser.add_argument('--update-docs', action='store_true', help=f'put the rows in {_PAGE.name}')
    args = parser.parse_args()
    if args.peers is not None:
        photographs.chosen_peers = args.peers
    measure.TURN_SECONDS = args.turn
    warnings.simplefilter('ignore')
    rows: list[Row] = []
    failures = {}
    with tempfile.TemporaryDirectory(prefix='mmdata-bench-') as scratch:
        os.environ['MMDATA_CACHE'] = os.path.join(scratch, 'cache')
        for name in args.only or BENCHMARKS:
            start, skipped = time.perf_counter(), ''
            if BENCHMARKS[name].__module__ != photographs.__name__:
                _import_incumbents()
            # A process for each, so that none inherits another's heap or registry scope.
            with ProcessPoolExecutor(1, multiprocessing.get_context('fork')) as pool:
                try:
                    rows += pool.submit(_run, name, Path(scratch)).result()
                except ModuleNotFoundError as error:
                    skipped = f'skipped: {error}. "make bench" installs it.'
                except Skipped as reason:
                    skipped = f'skipped: {reason}'
                except Exception as error:  # keep the other rows; the exit status reports it
                    traceback.print_exc()
                    failures[name] = f'failed with {error!r}'
            status = failures.get(name, skipped or f'{time.perf_counter() - start:.0f} s')
            print(f'{name}: {status}', file=sys.stderr)
    if rows:
        results = {'version': 1, 'machine': _machine(), 'failures': failures}
        results['rows'] = [dataclasses.asdict(row) for row in rows]
        write_text(args.out / 'results.json', json.dumps(results, indent=1))
        report.chart([row for row in rows if 'samples' in row.unit] or rows, args.out / 'chart.png')
        print(report.table(rows))
        if args.update_docs:
            write_text(_PAGE, report.updated(_PAGE.read_text(encoding='utf-8'), rows))
    return int(bool(failures))


if __name__ == '__main__':
    sys.exit(main())
