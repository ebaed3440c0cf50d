import os
import threading
from concurrent.futures import Future

import pytest

from mmdata_ext.core import threads


@pytest.mark.parametrize(
    ('membership', 'files', 'expected'),
    [
        ('0::/', {'cpu.max': '250000 100000'}, [3]),
        ('0::/', {'cpu.max': 'max 100000'}, []),
        ('0::/job/step', {'job/cpu.max': '200000 100000', 'job/step/cpu.max': 'max 100000'}, [2]),
        (
            '4:memory:/a\n3:cpu,cpuacct:/docker/of-the-host',
            {'cpu,cpuacct/cpu.cfs_quota_us': '50000', 'cpu,cpuacct/cpu.cfs_period_us': '100000'},
            [1],
        ),
        ('1:cpu:/', {'cpu/cpu.cfs_quota_us': '-1', 'cpu/cpu.cfs_period_us': '100000'}, []),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, expected):
    files = {f'sys/fs/cgroup/{name}': text for name, text in files.items()}
    for name, text in {'proc/self/cgroup': membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + '\n')
    assert list(threads._quotas(tmp_path)) == expected


@pytest.mark.parametrize(
    ('quotas', 'ranks', 'expected'), [([], 1, 16), ([12, 20], 1, 12), ([12], 4, 3), ([2], 4, 1)]
)
def test_the_ranks_of_a_node_share_its_cores(monkeypatch, quotas, ranks, expected):
    monkeypatch.setattr(os, 'sched_getaffinity', lambda pid: range(16))
    monkeypatch.setattr(threads, '_quotas', lambda root: quotas)
    monkeypatch.setenv('LOCAL_WORLD_SIZE', str(ranks))
    assert threads.usable_cores() == threads.usable_cores(ranks=8) == expected
    monkeypatch.delenv('LOCAL_WORLD_SIZE')
    assert threads.usable_cores(ranks) == expected


def test_a_map_may_be_closed_on_one_of_its_own_threads():
    abandoned, closed = threading.Event(), Future()

    def work(number):
        if number == 1:
            abandoned.wait()
            try:
                closed.set_result(results.close())
            except RuntimeError as error:
                closed.set_exception(error)

    results = threads.map_in_threads(work, range(9), threads=1)
    next(results)
    abandoned.set()
    assert closed.result(60) is None
