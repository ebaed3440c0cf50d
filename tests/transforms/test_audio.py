import numpy as np
import pytest

from mmdata_ext.datasets import StemDataset
from mmdata_ext.errors import ConfigError
from mmdata_ext.stream import Stream
from tests.audio_support import loudest_hertz, noise, sine, write_h5


@pytest.fixture
def batch(tmp_path):
    write_h5(tmp_path / 'song.h5', tone=sine(440, 3, level=9000).astype(np.int16), hiss=noise(0))

    def draw(*pipeline, **kwargs):
        settings = dict(segment_seconds=0.5, num_segments=40, pipeline=list(pipeline), **kwargs)
        return Stream(StemDataset(tmp_path, **settings), 40)[0]

    return draw


@pytest.mark.parametrize(('semitones', 'hertz'), [(12, 880), (-12, 220)])
def test_an_octave_doubles_or_halves_the_frequency(batch, semitones, hertz):
    shifted = batch(dict(type='RandomPitchShift', semitones=dict(tone=(semitones, semitones))))
    assert {loudest_hertz(audio) for audio in shifted['tone']} == {hertz}
    assert np.abs(shifted['tone'][..., -40:]).max(-1).min() > 0.2
    np.testing.assert_array_equal(shifted['hiss'], batch()['hiss'])


def test_gain_spans_its_range_and_is_drawn_for_each_segment(batch):
    gain = dict(type='RandomGain', db=dict(hiss=(-12, 0)))
    decibels = 20 * np.log10(batch(gain)['hiss'].std((1, 2)) / batch()['hiss'].std((1, 2)))
    assert -12 <= decibels.min() < -10 and -2 < decibels.max() <= 0
    first, both = batch()['hiss'][0].ravel(), batch(mix_audio=2)['hiss'][0].ravel()
    mixed = batch(gain, mix_audio=2)['hiss'][0].ravel()
    weights = np.linalg.lstsq(np.stack([first, both - first], 1), mixed, rcond=None)[0]
    assert abs(weights[0] - weights[1]) > 0.01


def test_stereo_width_scales_the_side_and_keeps_the_mid(batch):
    plain, narrow = batch()['hiss'], batch(dict(type='RandomStereoWidth'))['hiss']
    np.testing.assert_allclose(narrow.sum(1), plain.sum(1), atol=1e-6)
    widths = np.diff(narrow, axis=1).std(2) / np.diff(plain, axis=1).std(2)
    assert widths.min() < 0.2 and 10 < (widths == 1).sum() < 30


def test_channel_swap(batch):
    swapped = batch(dict(type='RandomChannelSwap', prob=1))['hiss']
    np.testing.assert_array_equal(swapped, batch()['hiss'][:, ::-1])


@pytest.mark.parametrize(('per_channel', 'patterns'), [(True, 4), (False, 2)])
def test_sign_flip(batch, per_channel, patterns):
    plain = batch()['hiss']
    flipped = batch(dict(type='RandomSignFlip', per_channel=per_channel))['hiss']
    signs = np.sign((plain * flipped).sum(-1, keepdims=True))
    np.testing.assert_array_equal(flipped, plain * signs)
    assert len(np.unique(signs, axis=0)) == patterns


def test_a_misspelt_source_is_an_error(batch):
    with pytest.raises(ConfigError, match='Did you mean "tone"'):
        batch(dict(type='RandomGain', db=dict(tones=3)))
