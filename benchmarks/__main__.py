"""Run the benchmarks, print the table, and write results.json and chart.png. Needs Linux."""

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

from mmdata_ext.io.files import write_text

from . import growth, loaders, measure, report
from .measure import Row

BENCHMARKS = {
    function.__name__: function
    for function in (
        *(
            loaders.fashion,
            loaders.pcam,
            loaders.reid,
            loaders.workers,
            loaders.audio,
            loaders.mmcv,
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
_PACKAGES = r'torch(vision|reid)?|numpy|opencv.*|mm\w+(-lite)?|grain|bytesep'


def _run(name: str, scratch: Path) -> list[Row]:
    MMLogger.get_instance('benchmarks', log_level='ERROR')
    cv2.setNumThreads(0)
    gc.freeze()
    return list(BENCHMARKS[name](scratch))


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
    args = parser.parse_args()
    measure.TURN_SECONDS = args.turn
    warnings.simplefilter('ignore')
    with contextlib.suppress(ImportError):  # once, not in each process
        for module in ('mmpretrain.datasets', 'mmpretrain.models', 'mmdet.models'):
            importlib.import_module(module)
    rows: list[Row] = []
    failures = {}
    with tempfile.TemporaryDirectory(prefix='mmdata-bench-') as scratch:
        os.environ['MMDATA_CACHE'] = os.path.join(scratch, 'cache')
        for name in args.only or BENCHMARKS:
            start = time.perf_counter()
            # A process for each, so that none inherits another's heap or registry scope.
            with ProcessPoolExecutor(1, multiprocessing.get_context('fork')) as pool:
                try:
                    rows += pool.submit(_run, name, Path(scratch)).result()
                except ModuleNotFoundError as error:
                    failures[name] = f'{error}. Use the interop environment: make bench'
                except Exception as error:  # keep the other rows; the exit status reports it
                    traceback.print_exc()
                    failures[name] = f'failed with {error!r}'
            status = failures.get(name, f'{time.perf_counter() - start:.0f} s')
            print(f'{name}: {status}', file=sys.stderr)
    if rows:
        results = {'version': 1, 'machine': _machine(), 'failures': failures}
        results['rows'] = [dataclasses.asdict(row) for row in rows]
        write_text(args.out / 'results.json', json.dumps(results, indent=1))
        report.chart([row for row in rows if 'samples' in row.unit] or rows, args.out / 'chart.png')
        print(report.table(rows))
    return int(bool(failures))


if __name__ == '__main__':
    sys.exit(main())
