import json

import numpy as np
import pytest

from mmdata_ext.codecs.audio import write_wav
from tests.support import mmdata


@pytest.fixture
def songs(tmp_path):
    """Four training songs and two test songs of noise, two seconds each."""
    random = np.random.default_rng(0)
    for song in ('train/a', 'train/b', 'train/c', 'train/d', 'test/<b>e', 'test/=1+1'):
        for stem in ('bass', 'voice'):
            write_wav(
                tmp_path / 'songs' / song / f'{stem}.wav',
                random.uniform(-0.3, 0.3, (2, 16000)),
                8000,
            )
    return tmp_path / 'songs'


@pytest.fixture
def digits(tmp_path):
    """A function that writes IDX files, and returns the arguments of a command that reads them."""

    def write(train, train_labels, test, test_labels):
        for stem, *arrays in (('train', train, train_labels), ('t10k', test, test_labels)):
            for kind, array in zip(('images-idx3', 'labels-idx1'), map(np.uint8, arrays)):
                header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, '>u4').tobytes()
                (tmp_path / f'{stem}-{kind}-ubyte').write_bytes(header + array.tobytes())
        options = [
            f'{s}_dataloader.dataset.skip_integrity_check=True' for s in ('train', 'val', 'test')
        ]
        return ['mnist', '--data-root', tmp_path, '--cfg-options', *options]

    return write


@pytest.fixture
def check(capsys):
    def call(*args):
        """The exit status, the splits, and the faults by (severity, split, kind)."""
        capsys.readouterr()
        status = mmdata('check', '--json', *args)
        report = json.loads(capsys.readouterr().out)
        assert report['ok'] == (status == 0)
        faults = [f for f in report['findings'] if f['severity'] != 'note']
        return (
            status,
            report['splits'],
            {(f['severity'], f['split'], f['kind']): f['items'] for f in faults},
        )

    return call
