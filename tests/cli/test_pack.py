import re

import av
import h5py
import numpy as np

from mmdata_ext.datasets import MUSDB18, StemDataset
from mmdata_ext.storage.stores import stamp_of
from tests.audio_support import RATE, noise, sine, write_h5, write_stem, write_tone_songs
from tests.support import mmdata


def test_packs_have_bytesep_layout_and_are_not_clipped(tmp_path):
    for stem in ('a', 'b'):
        write_stem(tmp_path / f'in/train/Ünï {"x" * 120}/{stem}.wav', sine(100, level=0.8))
    assert mmdata('pack', tmp_path / 'in', '--out', tmp_path / 'out', '--sum', 'ab=a+b') == 0
    (path,) = (tmp_path / 'out/train').iterdir()  # bytesep opens whatever lies there
    with h5py.File(path) as file:
        assert set(file) == {'a', 'b', 'ab', 'mixture'}
        assert (file.attrs['audio_name'].decode(), file.attrs['sample_rate']) == (path.stem, RATE)
        assert file['a'].dtype == np.int16
        np.testing.assert_allclose(file['a'][:] / 32767, sine(100, level=0.5), atol=1e-4)
        np.testing.assert_allclose(file['mixture'][:] / 32767, sine(100, level=1), atol=1e-4)
    item = StemDataset(tmp_path / 'out', segment_seconds=2)[0]
    np.testing.assert_allclose(item['mixture'], sine(100, level=1.6), atol=2e-4)


def test_datasets_use_the_cache_that_pack_filled(tmp_path, monkeypatch):
    monkeypatch.setenv('MMDATA_CACHE', str(tmp_path / 'cache'))
    root = write_tone_songs(tmp_path / 'songs')
    assert mmdata('pack', root) == 0
    packs = sorted((tmp_path / 'cache').rglob('*.h5'))
    before = stamp_of(packs)
    assert len(StemDataset(root, 'train')) and len(StemDataset(root, 'test'))
    assert stamp_of(sorted((tmp_path / 'cache').rglob('*.h5'))) == before
    packs[0].write_bytes(packs[0].read_bytes()[:9000])
    assert mmdata('pack', root) == 0
    assert packs[0].stat().st_size == packs[1].stat().st_size


def test_out_replaces_our_own_packs_only(tmp_path, capsys):
    root, out = write_tone_songs(tmp_path / 'songs'), tmp_path / 'out'
    assert mmdata('pack', root, '--out', out) == 0
    assert mmdata('pack', root, '--out', out, '--channels', '1') == 0
    assert StemDataset(out, 'test')[0]['low'].shape[0] == 1
    assert mmdata('pack', write_tone_songs(tmp_path / 'others'), '--out', out) == 1
    assert StemDataset(out, 'test')[0]['low'].shape[0] == 1
    theirs = write_h5(out / 'test/song 3.h5', vocals=noise(0))
    before = theirs.read_bytes()
    assert mmdata('pack', root, '--out', out) != 0
    assert 'song 3.h5 is not a pack of' in capsys.readouterr().err
    assert theirs.read_bytes() == before


def test_bad_flags_are_refused(tmp_path):
    root, out = write_tone_songs(tmp_path / 'songs'), tmp_path / 'out'
    for flags in (
        ['--out', root / 'packed'],
        ['--out', out, '--sum', 'both'],
        ['--out', out, '--sum', 'both=low+none'],
        ['--sample-rate', '0'],
    ):
        assert mmdata('pack', root, *flags) != 0
    assert not list(tmp_path.rglob('*.h5'))


def test_the_real_musdb18_sample_has_its_streams_under_the_right_names(real_data, tmp_path):
    assert mmdata('pack', real_data / 'musdb18-sample', '--out', tmp_path) == 0
    with h5py.File(tmp_path / 'train/The Easton Ellises - Falcon 69.h5') as file:
        audio = {name: file[name][:] / 32767 / file.attrs['mmdata_gain'] for name in file}
    assert set(audio) == {'mixture', 'drums', 'bass', 'other', 'vocals', 'accompaniment'}
    total = audio['vocals'] + audio['accompaniment']
    assert np.corrcoef(total.ravel(), audio['mixture'].ravel())[0, 1] > 0.95
    # The file names its own streams, in a box that the packer does not read.
    (source,) = (real_data / 'musdb18-sample/train').glob('*.stem.mp4')
    names = re.findall(rb'"name": "(\w+)"', source.read_bytes())
    assert len(names) == 4
    for index, name in enumerate(names, 1):
        with av.open(source) as container:
            stream = np.hstack([frame.to_ndarray() for frame in container.decode(audio=index)])
        stem = name.decode().lower().replace('vox', 'vocals')
        np.testing.assert_allclose(audio[stem], stream, atol=1e-4)
    item = MUSDB18(real_data / 'musdb18-sample', segment_seconds=total.shape[1] / 44100)[0]
    np.testing.assert_allclose(item['mixture'], total, atol=2e-4)
