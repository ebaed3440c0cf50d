import io
import os
import types

import av
import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

from mmdata_ext.codecs import audio_files
from mmdata_ext.codecs.audio import resample, resample_blocks, write_wav, writing_wav
from mmdata_ext.errors import DataError
from tests.audio_support import RATE, loudest_hertz, noise, read_audio, sine, write_stem

# The first frame is large, so a length that is guessed from it falls short.
SONG = np.hstack([noise(0, 44100) / np.float32(32767), sine(300, 4, 44100)])


def mp3(audio, xing, variable=True):
    with av.open(data := io.BytesIO(), 'w', 'mp3', {'write_xing': str(int(xing))}) as container:
        stream = container.add_stream('libmp3lame', 44100, layout='stereo')
        if variable:
            stream.codec_context.options = {'flags': '+qscale', 'global_quality': '236'}
        frame = av.AudioFrame.from_ndarray(audio, 'fltp', 'stereo')
        frame.rate = 44100
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return data.getvalue()


def test_a_variable_rate_mp3_with_no_header_is_read_to_its_end(tmp_path):
    (path := tmp_path / 'song.mp3').write_bytes(mp3(SONG, xing=False))
    assert soundfile.info(path).frames < SONG.shape[1] / 2
    audio, rate = read_audio(path)
    delay = 1105  # of LAME, which only the header would declare
    assert rate == 44100 and 0 <= audio.shape[1] - delay - SONG.shape[1] <= 1152
    np.testing.assert_allclose(audio[:, delay:][:, 50000:220000], SONG[:, 50000:220000], atol=0.02)


def test_joined_mp3_files_are_read_to_their_end(tmp_path):
    (path := tmp_path / 'song.mp3').write_bytes(mp3(SONG, xing=True) * 2)
    assert read_audio(path)[0].shape[1] == pytest.approx(2 * SONG.shape[1], abs=5000)


def test_joined_ogg_files_are_read_to_their_end(tmp_path):
    parts = []
    for hertz in (300, 700):
        write_stem(path := tmp_path / 'song.ogg', sine(hertz))
        parts.append(path.read_bytes())
    path.write_bytes(b''.join(parts))
    audio, rate = read_audio(path)
    assert rate == RATE and audio.shape[1] == pytest.approx(4 * RATE, abs=1024)
    assert [loudest_hertz(part) for part in (audio[:, :RATE], audio[:, -RATE:])] == [300, 700]


@pytest.mark.parametrize(('xing', 'variable'), [(True, True), (True, False), (False, False)])
def test_an_mp3_has_no_clicks_between_blocks(tmp_path, xing, variable):
    (path := tmp_path / 'song.mp3').write_bytes(mp3(SONG, xing, variable))
    whole = soundfile.read(path, dtype='float32')[0].T
    np.testing.assert_allclose(read_audio(path)[0], whole, atol=1e-5, rtol=0)


def encoded(form, codec, seekable=True, **options):
    """SONG as FFmpeg writes it to a file, or to a pipe, where it cannot go back to the header."""
    data = io.BytesIO()
    target = data if seekable else types.SimpleNamespace(write=data.write)
    with av.open(target, 'w', form, options) as container:
        stream = container.add_stream(codec, 48000, layout='stereo')
        frame = av.AudioFrame.from_ndarray(SONG, 'fltp', 'stereo')
        frame.rate = 48000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return data.getvalue()


WHOLE = {
    'a.wav': lambda: encoded('wav', 'pcm_s16le'),
    'rf64.wav': lambda: encoded('wav', 'pcm_s16le', rf64='always'),
    'a.aiff': lambda: encoded('aiff', 'pcm_s16be'),
    'a.opus': lambda: encoded('ogg', 'libopus'),
    'a.mp3': lambda: mp3(SONG, xing=True),
}
OF_UNSTATED_LENGTH = {
    'pipe.wav': lambda: encoded('wav', 'pcm_s16le', seekable=False),
    'pipe.flac': lambda: encoded('flac', 'flac', seekable=False),
    'constant.mp3': lambda: mp3(SONG, xing=False, variable=False),
    'quiet start.mp3': lambda: mp3(SONG[:, ::-1].copy(), xing=False),
}


@pytest.mark.parametrize('name', WHOLE)
@pytest.mark.parametrize('share', [0.6, 0.97])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, share):
    (path := tmp_path / name).write_bytes(data := WHOLE[name]())
    assert read_audio(path)[0].shape[1] >= SONG.shape[1]
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(DataError, match=rf'{name} is cut short: it breaks off after [1-4]\.\d s'):
        read_audio(path)


@pytest.mark.parametrize('name', OF_UNSTATED_LENGTH)
def test_a_whole_file_that_states_no_length_is_read(tmp_path, name):
    (path := tmp_path / name).write_bytes(OF_UNSTATED_LENGTH[name]())
    assert read_audio(path)[0].shape[1] >= SONG.shape[1]


@pytest.mark.parametrize(('form', 'codec'), [('flac', 'flac'), ('mp4', 'aac')])
def test_a_cut_between_two_frames_is_refused(tmp_path, form, codec):
    path = tmp_path / f'a.{form}'
    with av.open(path, 'w', form, {'movflags': 'faststart'} if form == 'mp4' else {}) as container:
        stream = container.add_stream(codec, 44100, layout='stereo')
        frame = av.AudioFrame.from_ndarray(SONG, 'fltp', 'stereo')
        frame.rate = 44100
        container.mux([*stream.encode(frame), *stream.encode(None)])
    read_audio(path)
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    path.write_bytes(path.read_bytes()[: starts[len(starts) // 2]])
    with pytest.raises(DataError, match=r'is cut short: it breaks off after 2\.[45] s'):
        read_audio(path)


def test_a_failed_read_from_a_store_is_not_taken_for_the_end(tmp_path, monkeypatch):
    class Failing(io.BytesIO):
        def readinto(self, buffer):
            if 30000 < self.tell() < 60000:
                raise ConnectionResetError(104, 'Connection reset')
            return super().readinto(buffer)

    write_stem(path := tmp_path / 'song.wav', noise(0))
    monkeypatch.setattr(audio_files, 'is_local', lambda path: False)
    monkeypatch.setattr(audio_files, 'open_file', lambda _: Failing(path.read_bytes()))
    with pytest.raises(DataError, match=r'song\.wav.*Connection reset'):
        read_audio(path)


@pytest.mark.parametrize('name', ['Björk 歌.wav', os.fsdecode(b'latin \xe9.wav')])
def test_names_that_are_not_ascii(tmp_path, name):
    write_wav(tmp_path / name, sine(100), RATE)
    np.testing.assert_array_equal(read_audio(tmp_path / name)[0], sine(100))


def test_on_windows_libsndfile_gets_the_name_as_text(tmp_path, monkeypatch):
    write_wav(path := str(tmp_path / '歌.wav'), sine(100), RATE)
    names, real = [], soundfile.SoundFile
    monkeypatch.setattr(soundfile, 'SoundFile', lambda name: names.append(name) or real(name))
    monkeypatch.setattr(audio_files, 'ON_WINDOWS', True)
    read_audio(path)
    assert names == [path]  # soundfile opens only text with the wide-character call


@pytest.mark.parametrize('channels', [1, 2, 6])
def test_other_libraries_read_our_wav_files(tmp_path, channels):
    audio, path = noise(0, 1001, channels) / np.float32(3000), tmp_path / 'out.wav'
    with writing_wav(path, RATE, channels) as append:
        for block in np.split(audio, [0, 300], axis=1):
            append(block)
    assert path.read_bytes().startswith(b'RIFF') and soundfile.info(path).samplerate == RATE
    np.testing.assert_array_equal(soundfile.read(path, always_2d=True)[0].T, audio)
    np.testing.assert_array_equal(wavfile.read(path)[1].reshape(-1, channels).T, audio)


@pytest.mark.parametrize('rates', [(44100, 8000), (22050, 48000)])
def test_resampling_in_blocks_equals_resampling_whole(rates):
    blocks = resample_blocks(np.split(SONG, [0, 1, 700, 99999], axis=1), 2, *rates)
    np.testing.assert_array_equal(np.hstack(list(blocks)), resample(SONG, *rates))
