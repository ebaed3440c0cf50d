import json

import numpy as np
import pytest
import soundfile
import torch

from mmdata_ext.engine import load_config, load_model
from tests.audio_support import sine, write_stem, write_tone_songs
from tests.support import ROOT, mmdata, run

CONFIG = ROOT / 'configs/separation_stems.py'
SMALL = [
    '--cfg-options',
    'train_cfg.max_iters=60',
    'train_dataloader.dataset.segment_seconds=0.5',
    'default_hooks.checkpoint.interval=30',
    'model.n_fft=256',
    'model.bands=32',
    'model.widths=[8,8]',
    'optim_wrapper.optimizer.lr=0.05',
]


@pytest.fixture(scope='module')
def songs(tmp_path_factory):
    return write_tone_songs(tmp_path_factory.mktemp('songs'))


@pytest.fixture(scope='module')
def work_dir(songs, tmp_path_factory):
    folder = tmp_path_factory.mktemp('work')
    assert mmdata('train', CONFIG, '--data-root', songs, '--work-dir', folder, *SMALL) == 0
    return folder


@pytest.mark.parametrize(('rate', 'channels', 'seconds'), [(8000, 2, 21.3), (22050, 1, 1.1)])
def test_stems_have_the_format_of_the_song(work_dir, tmp_path, rate, channels, seconds):
    low, high = (sine(hertz, seconds, rate, channels=channels) for hertz in (140, 2200))
    write_stem(tmp_path / 'song.wav', low + high, rate)
    arguments = [CONFIG, work_dir, tmp_path / 'song.wav', '--out', tmp_path / 'out']
    assert mmdata('separate', *arguments, *SMALL) == 0
    total = 0
    for name, truth in dict(low=low, high=high).items():
        stem, stem_rate = soundfile.read(tmp_path / f'out/{name}.wav', always_2d=True)
        assert (stem.T.shape, stem_rate) == (truth.shape, rate)
        assert (stem.T - truth).std() < 0.3 * truth.std()
        total += stem.T
    np.testing.assert_allclose(total[:, 300:-300], (low + high)[:, 300:-300], atol=2e-3)


def test_the_song_is_never_overwritten(work_dir, tmp_path):
    write_stem(tmp_path / 'low.wav', sine(100))
    assert mmdata('separate', CONFIG, work_dir, tmp_path / 'low.wav', '--out', tmp_path, *SMALL)
    assert [path.name for path in tmp_path.iterdir()] == ['low.wav']


def test_stems_replace_only_those_of_their_own_song(work_dir, tmp_path):
    def separate(name):
        return mmdata('separate', CONFIG, work_dir, tmp_path / name, '--out', tmp_path, *SMALL)

    write_stem(tmp_path / 'a.wav', sine(100))
    write_stem(tmp_path / 'b.wav', sine(200))
    assert separate('a.wav') == 0 and separate('a.wav') == 0
    before = (tmp_path / 'low.wav').read_bytes()
    assert separate('b.wav') == 1
    (tmp_path / 'b.wav').replace(tmp_path / 'a.wav')
    assert separate('a.wav') == 1 and (tmp_path / 'low.wav').read_bytes() == before


def test_browse_replaces_only_its_own_sounds(songs, tmp_path):
    browse = 'browse', CONFIG, '--data-root', songs, '--out', tmp_path / 'b.png', *SMALL
    assert mmdata(*browse) == 0 and mmdata(*browse) == 0
    write_stem(tmp_path / 'b/01_low.wav', sine(100))
    before = (tmp_path / 'b/01_low.wav').read_bytes()
    assert mmdata(*browse) == 1 and (tmp_path / 'b/01_low.wav').read_bytes() == before


def test_resuming_is_exact(songs, work_dir, tmp_path):
    (middle,) = work_dir.glob('iter_30.pth')
    arguments = ['--data-root', songs, '--work-dir', tmp_path, '--resume', middle]
    assert mmdata('train', CONFIG, *arguments, *SMALL) == 0
    cfg = load_config(
        CONFIG, options={'model.n_fft': 256, 'model.bands': 32, 'model.widths': [8, 8]}
    )
    straight, resumed = (load_model(cfg, folder).state_dict() for folder in (work_dir, tmp_path))
    torch.testing.assert_close(straight, resumed, rtol=0, atol=0)


@pytest.mark.slow
def test_two_ranks_share_their_packs_and_score_as_one_does(songs, tmp_path):
    flags = ['--data-root', songs, *SMALL, 'train_cfg.max_iters=4']
    flags += [f'{split}_dataloader.dataset.segment_seconds=1' for split in ('val', 'test')]
    job = [ROOT / 'tools/train.py', CONFIG, '--work-dir', tmp_path / 'two', *flags]
    run(*job, ranks=2, env={'MMDATA_CACHE': str(tmp_path / 'cache')})
    assert len(list((tmp_path / 'cache/stems').glob('*.h5'))) == 4
    assert mmdata('test', CONFIG, tmp_path / 'two', '--work-dir', tmp_path / 'one', *flags) == 0
    one, two = (
        json.loads((tmp_path / name / 'metrics.json').read_text()) for name in ('one', 'two')
    )
    assert one['sdr/low'] == pytest.approx(two['sdr/low'], abs=1e-4)


def test_the_musdb18_config_trains_on_the_real_sample(real_data, tmp_path):
    (song,) = (real_data / 'musdb18-sample/train').glob('*.stem.mp4')
    for name in ('train/Any - Song', 'train/Leaf - Summerghost', 'test/Third - Song'):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        padding = (8 + len(name)).to_bytes(4, 'big') + b'free' + name.encode()  # so it is no copy
        (tmp_path / f'{name}.stem.mp4').write_bytes(song.read_bytes() + padding)
    config, work = ROOT / 'configs/separation_musdb18.py', tmp_path / 'work'
    options = ['train_cfg.max_iters=1', 'model.bands=32', 'train_dataloader.batch_size=1']
    options = ['--cfg-options', *options, 'train_dataloader.num_workers=0']
    assert mmdata('train', config, '--data-root', tmp_path, '--work-dir', work, *options) == 0
    assert 'museval_sdr/vocals' in json.loads((work / 'metrics.json').read_text())
    assert mmdata('separate', config, work, song, '--out', tmp_path / 'out', *options) == 0
    assert soundfile.info(tmp_path / 'out/accompaniment.wav').duration == pytest.approx(6, abs=0.1)
