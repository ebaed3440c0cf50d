import contextlib
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import threading
import time
import types
from multiprocessing import resource_tracker, spawn
from pathlib import Path

import numpy as np
import pytest
import torch

from mmdata_ext import Stream
from mmdata_ext.errors import ConfigError
from mmdata_ext.stream import StreamLoader, WorkerError, workers
from mmdata_ext.stream.shared_buffers import Receiver, Sender
from tests.stream.parts import Pictures, Rows
from tests.support import command, environment


def blocks():
    return {line.split()[4] for line in open('/proc/self/maps') if 'mmdata-batch' in line}


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f'/proc/{pid}/stat').read_text().rpartition(') ')[2][0] != 'Z'
    return False


def test_a_few_blocks_of_memory_serve_every_batch_and_go_with_the_workers():
    before, seen = blocks(), set()
    batches = StreamLoader(Stream(Pictures(), 4), 2).batches()
    for _ in range(60):
        batch = next(batches)
        seen |= blocks() - before
    assert 2 <= len(seen) <= 10
    batches.close()
    assert batch['img'][:, 0, 0, 0].tolist() == batch['index'].tolist()
    del batch
    assert blocks() <= before
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    'keep', [lambda batch: batch['img'], lambda batch: batch['img'][2, 5].numpy()]
)
def test_a_kept_batch_is_never_overwritten(keep):
    stream, before = Stream(Pictures(), 4), blocks()
    batches = StreamLoader(stream, 2).batches()
    kept = [keep(next(batches)) for _ in range(60)]
    assert len(blocks() - before) <= 20
    for step, images in enumerate(kept):
        np.testing.assert_array_equal(images, keep(stream[step]))


def test_any_value_is_handed_over_as_it_is():
    ours, theirs = multiprocessing.Pipe()
    sender, receiver, wide = Sender(theirs), Receiver(ours), torch.rand(8, 64, 64, 3)
    tensors = [
        *(wide.permute(0, 3, 1, 2), wide[..., :1].contiguous().permute(0, 3, 1, 2), wide[3]),
        *(wide[:, ::2], wide[0].expand(2, -1, -1, -1), wide.bfloat16(), wide > 0.5, wide[:0]),
        *(torch.tensor(3), torch.eye(3).to_sparse(), torch.ones(2, requires_grad=True)),
    ]
    others = [wide.numpy().T, wide.numpy()[::2], np.array(['a', 'bc'] * 9000), 'x' * 10**5, None]
    for value in (*tensors, *others):  # of changing sizes, so that blocks must grow
        sender.take_back(receiver.returned())
        sender.send({'value': [value]})
        (got,) = receiver.receive()['value']
        if torch.is_tensor(value):
            torch.testing.assert_close(got, value, rtol=0, atol=0)
        else:
            np.testing.assert_equal(got, value)
    for value in tensors[:3]:
        sender.send(value)
        assert receiver.receive().add_(1).stride() == value.stride()


@pytest.mark.parametrize(
    ('trouble', 'options', 'error', 'message'),
    [
        ('die', {}, WorkerError, 'ended by SIGKILL before it had read step'),
        ('stall', dict(timeout=0.1), WorkerError, 'within timeout=0.1'),
        ('raise', {}, KeyError, 'no such picture'),
    ],
)
def test_a_worker_in_trouble_is_an_error(trouble, options, error, message):
    with pytest.raises(error, match=message):
        list(StreamLoader(Stream(Pictures(trouble=trouble), 4, shuffle=False), 2, **options))
    assert not multiprocessing.active_children()


def test_a_spawned_worker_that_dies_while_starting_is_an_error(monkeypatch):
    resource_tracker.ensure_running()
    monkeypatch.setattr(spawn, '_python_exe', shutil.which('false').encode())
    loader = StreamLoader(Stream(Rows(x=np.arange(10**6)), 4), 1, multiprocessing_context='spawn')
    with pytest.raises(WorkerError, match='exited with 1'):
        next(iter(loader))


class Locking(Rows):
    """As a library does that has one lock for all its files."""

    reads_on_threads, lock = True, threading.Lock()

    def read_rows(self, rows, keys):
        with self.lock:
            time.sleep(0.02)
            return super().read_rows(rows, keys)


def test_a_fork_inherits_no_lock_from_the_threads_of_another_loader():
    stream = Stream(Locking(x=range(8)), 4)
    training = StreamLoader(stream, 2, worker_type='threads').batches()
    next(training)
    assert len(list(StreamLoader(stream, 1, timeout=60))) == 2


JOB = """
import multiprocessing, signal, sys
from mmdata_ext.stream import Stream, StreamLoader
from tests.stream.parts import Pictures

signal.signal(signal.SIGTERM, lambda *_: None)
healthy = StreamLoader(Stream(Pictures(), 4), 2, multiprocessing_context=sys.argv[1]).batches()
stalled = StreamLoader(Stream(Pictures(trouble='stall'), 20, shuffle=False), 1).batches()
next(healthy), next(healthy), next(stalled)
print(*(child.pid for child in multiprocessing.active_children()), flush=True)
input()
print(len([next(healthy) for _ in range(20)]), flush=True)
input()
"""


@pytest.mark.parametrize(
    ('start', 'killed'),
    [
        ('fork', True),
        pytest.param('fork', False, marks=pytest.mark.slow),
        pytest.param('forkserver', True, marks=pytest.mark.slow),
    ],
)
def test_workers_outlast_a_signal_to_the_group_and_end_with_their_parent(start, killed):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    arguments = command('-c', JOB, start)
    with subprocess.Popen(arguments, env=environment(), start_new_session=True, **pipes) as job:
        try:
            pids = job.stdout.readline().split()
            assert len(pids) == 3
            assert 'memfd:mmdata-batch (deleted)' in Path(f'/proc/{pids[0]}/maps').read_text()
            os.killpg(job.pid, signal.SIGTERM)
            print(file=job.stdin, flush=True)
            assert job.stdout.readline() == '20\n'
            if not killed:
                print(file=job.stdin, flush=True)
                assert job.wait(120) == 0
        finally:
            job.kill()
    deadline = time.monotonic() + 120
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def draw_everywhere():
    return np.random.rand(), random.random(), torch.rand(1).item()


class Drawing(Rows):
    def get_data_info(self, idx):
        return {'draws': np.array(draw_everywhere())}


@pytest.mark.parametrize(
    ('make', 'kind'),
    [
        (lambda: Stream(Rows(x=range(40)), 4), 'threads'),
        (lambda: Stream(Rows(x=range(40)), 4, sampler=dict(type='RestlessSampler')), 'threads'),
        (lambda: Stream(Rows(x=range(40)), 4, collate_fn=dict(type='blend')), 'processes'),
        (lambda: Stream(Rows(x=range(40), pipeline=[dict]), 4), 'processes'),
        (lambda: Stream(Drawing(x=range(40)), 4), 'processes'),
        (lambda: Stream(Pictures(), 4), 'processes'),
    ],
)
def test_only_safe_code_runs_on_threads_so_the_models_draws_stay(make, kind):
    def run(workers):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        threads, batches = threading.active_count(), StreamLoader(make(), workers).batches()
        next(batches)
        started = (threading.active_count() > threads, bool(multiprocessing.active_children()))
        return started, [(repr(next(batches)), draw_everywhere()) for _ in range(25)]

    assert run(2) == ((kind == 'threads', kind == 'processes'), run(0)[1])
    if kind == 'processes':
        with pytest.raises(ConfigError, match='declare themselves thread-safe'):
            StreamLoader(make(), 2, worker_type='threads')


def test_closing_the_batches_ends_the_threads():
    before = set(threading.enumerate())
    batches = StreamLoader(Stream(Rows(x=range(40)), 4), 2).batches()
    list(itertools.islice(batches, 9))
    assert set(threading.enumerate()) - before
    batches.close()
    assert not set(threading.enumerate()) - before


class Slow(Rows):
    """Each read moves a clock that nothing else moves, and tells where it was done."""

    reads_on_threads, now = True, 0.0

    def read_rows(self, rows, keys):
        Slow.now += self.columns['seconds'][rows[0]]
        place = 'here' if threading.current_thread() is threading.main_thread() else 'thread'
        if multiprocessing.parent_process():
            place = 'process'
        return {'sample_idx': rows, 'place': [place]}


@pytest.mark.parametrize(
    ('cores', 'reads', 'step', 'options', 'expected'),
    [
        (2, [0.1], 0, {}, ['here', 'thread', 'process']),
        (2, [0.1], 0, dict(worker_type='threads'), ['here', 'thread']),
        (2, [0.1], 0, dict(worker_type='processes'), ['here', 'process']),
        (2, [0.1], 0, dict(worker_init_fn=int), ['process']),
        (1, [0.1], 0, {}, ['here']),
        (2, [0.002], 0, {}, ['here']),
        (2, [0.1], 3, {}, ['here']),
        (2, [60] + [0] * 199, 0, {}, ['here']),
    ],
)
def test_auto_moves_on_only_while_the_model_waits(
    monkeypatch, cores, reads, step, options, expected
):
    monkeypatch.setattr(workers, 'usable_cores', lambda ranks: cores)
    monkeypatch.setattr(workers, 'time', types.SimpleNamespace(perf_counter=lambda: Slow.now))
    stream, places = Stream(Slow(seconds=np.resize(reads, 200)), 1, shuffle=False), []
    for row, batch in zip(range(200), StreamLoader(stream, 'auto', **options), strict=True):
        assert batch['sample_idx'] == [row]
        places += batch['place']
        Slow.now += step
    assert [place for place, _ in itertools.groupby(places)] == expected
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ('workers', 'options', 'message'),
    [
        ('all', {}, "num_workers, if not 'auto', must be a whole number"),
        (2, dict(worker_type='thread'), 'Did you mean "threads"'),
        (2, dict(prefetch_factors=4), 'Did you mean "prefetch_factor"'),
    ],
)
def test_bad_options_are_refused(workers, options, message):
    with pytest.raises(ConfigError, match=message):
        StreamLoader(Stream(Pictures(), 4), workers, **options)
