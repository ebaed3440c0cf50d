"""Helpers that several test modules use."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mmdata_ext.cli import main

ROOT = Path(__file__).resolve().parents[1]
SCRIPT = '"><img src=x onerror=document.body.remove()>'


def free_port():
    """A port that a server may ask for, and that the system gives to nobody else for a minute.

    Closing a connection leaves it in TIME_WAIT. A port that was only probed could go to a test in
    another process during the seconds in which torchrun starts.
    """
    with socket.create_server(('127.0.0.1', 0)) as probe:
        with socket.create_connection(probe.getsockname()):
            probe.accept()[0].close()
        return probe.getsockname()[1]


def command(*args, ranks=0):
    """Python with these arguments, under torchrun if ``ranks`` is given."""
    torchrun = [
        '-m',
        'torch.distributed.run',
        f'--nproc_per_node={ranks}',
        '--master_addr=127.0.0.1',
        f'--master_port={free_port()}',
    ]
    return [sys.executable, *(torchrun if ranks else []), *map(str, args)]


def environment(extra=None):
    return {**os.environ, 'OMP_NUM_THREADS': '1', 'PYTHONPATH': str(ROOT), **(extra or {})}


def run(*args, ranks=0, env=None, check=True, cwd=None):
    done = subprocess.run(
        command(*args, ranks=ranks),
        env=environment(env),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def mmdata(*args):
    return main([str(arg) for arg in args])


def read_metrics(work_dir):
    return json.loads((work_dir / 'metrics.json').read_text())


def write_identities(folder, identities=12, images=6):
    """One folder for each identity, which has a colour of its own under noise."""
    random = np.random.default_rng(0)
    for identity in range(identities):
        own = Path(folder, f'person{identity:02d}')
        own.mkdir(parents=True)
        colour = random.integers(30, 225, 3)
        for image in range(images):
            pixels = colour + random.integers(-30, 30, (32, 16, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(own / f'{image}.png')
    return Path(folder)


def assert_batches_equal(left, right):
    assert left.keys() == right.keys()
    for name, column in left.items():
        if isinstance(column, np.ndarray | torch.Tensor):
            np.testing.assert_array_equal(
                np.asarray(column), np.asarray(right[name]), name, strict=True
            )
        else:
            np.testing.assert_equal(column, right[name], name)
