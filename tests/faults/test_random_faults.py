"""Kill a job, fill its disk or damage one of its files at a random moment, then run it again.

The seed fixes each round's fault, and its moment as a share of an undisturbed run's time.
"""

import collections
import contextlib
import multiprocessing
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mmdata_ext.errors import MMDataError
from tests.faults import jobs
from tests.support import ROOT, mmdata, write_identities

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != 'linux', reason='needs prlimit')]

ROUNDS = 51  # for each of the four jobs
SEED = int(os.environ.get('MMDATA_FAULT_SEED', 0))


@pytest.fixture(scope='module')
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp('inputs')
    data, model = write_identities(root / 'data'), root / 'model'
    flags = ['--data-root', data, '--work-dir', model, '--cfg-options', 'train_cfg.max_iters=2']
    assert mmdata('train', 'reid_triplet', *flags) == 0
    assert mmdata('enroll', model, data / 'person00', '--gallery', model / 'gallery.npz') == 0
    return data, model


@pytest.fixture(scope='module')
def processes():
    """They fork from one that has imported the package, which would take most of each round."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('PYTHONPATH', str(ROOT))
        patch.setenv('OMP_NUM_THREADS', '1')
        context = multiprocessing.get_context('forkserver')
        context.set_forkserver_preload([jobs.__name__, 'torch.utils.tensorboard', 'torch._dynamo'])
        yield context


def read_all(reader):
    with open(reader.fileno(), errors='replace', closefd=False) as pipe:
        return pipe.read()


def attempt(processes, job, delay=0.0, fault=None):
    """The job's exit status and output. ``fault`` gets its process after ``delay`` seconds."""
    reader, writer = processes.Pipe(duplex=False)
    arguments = job.arguments(), job.folder / 'cache', writer
    child = processes.Process(target=jobs.run_command, args=arguments)
    child.start()
    writer.close()
    with reader, ThreadPoolExecutor(1) as pool:
        output = pool.submit(read_all, reader)
        try:
            child.join(delay)
            if fault:
                fault(child)
            child.join(300)
            assert child.exitcode is not None, 'it hangs'
        finally:
            child.kill()
    return child.exitcode, output.result()


def fill_disk(child, draw):
    import resource

    limit = int(10 ** draw.uniform(1, 6))
    with contextlib.suppress(ProcessLookupError):
        if child.is_alive():
            resource.prlimit(child.pid, resource.RLIMIT_FSIZE, (limit, limit))


def damage_a_file(folder, draw):
    """Cut or overwrite a part of one, chosen by size, as a failing disk would."""
    files = sorted(path for path in folder.rglob('*') if path.is_file() and path.stat().st_size)
    for path in draw.choices(files, [f.stat().st_size ** 0.5 for f in files]) if files else ():
        with path.open('r+b') as file:
            file.seek(draw.randrange(path.stat().st_size))
            file.truncate() if draw.random() < 0.4 else file.write(draw.randbytes(8))
        return path


def assert_plain(status, output, *causes):
    _, is_ours, message = output.rpartition(': error: ')
    assert status == 1 and is_ours and 'Traceback' not in output, output
    assert any(cause in message for cause in causes), output


def one_round(processes, job, kind, delay, draw, expected):
    saved = set()

    def fault(child):
        saved.update(job.saved())
        fill_disk(child, draw) if kind == 'full disk' else child.kill()

    job.reset()
    status, output = attempt(processes, job, delay, fault)
    if kind == 'full disk' and status:
        assert_plain(status, output, 'disk is full', 'File too large')
    assert saved <= job.saved()
    damaged = damage_a_file(job.folder, draw) if kind == 'damage' else None
    was_stopped, (status, output) = bool(status), attempt(processes, job)
    if status and damaged:
        assert_plain(status, output, str(damaged), str(damaged.parent))
        return 'clear error'
    assert status == 0, output
    try:
        assert job.result() == expected, (damaged, output)
    except MMDataError as error:
        assert damaged and str(damaged.parent) in str(error)
        return 'clear error'
    return 'right after a stop' if was_stopped else 'right'


@pytest.mark.parametrize('kind_of_job', [jobs.Train, jobs.Pack, jobs.Enroll, jobs.Cache])
def test_each_fault_ends_in_the_right_result_or_a_clear_error(
    processes, inputs, tmp_path, kind_of_job
):
    job, draw = kind_of_job(tmp_path / 'job', *inputs), random.Random(SEED)
    for _ in range(2):  # the first also waits for the imports
        job.reset()
        start = time.monotonic()
        status, output = attempt(processes, job)
        assert status == 0, output
    seconds, expected = time.monotonic() - start, job.result()
    ends = collections.Counter()
    for number in range(ROUNDS):
        kind = ('kill', 'full disk', 'damage')[number % 3]
        delay = seconds * draw.uniform(0, 1.1)
        ends[one_round(processes, job, kind, delay, random.Random(draw.random()), expected)] += 1
    print(kind_of_job.__name__, dict(ends))
    assert ends['right after a stop'], 'no fault came in time'
