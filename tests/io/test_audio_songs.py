import pytest

from mmdata_ext.errors import DataError, MissingFileError
from mmdata_ext.io.audio_songs import StemInfo, find_songs, survey_songs
from tests.audio_support import RATE, noise, sine, write_h5, write_stem


def test_the_survey_lists_stems_and_every_problem(tmp_path):
    for name in (
        'band/good/a.wav',
        'band/good/b.wav',
        'lacking/a.wav',
        'twice/a.wav',
        'twice/a.ogg',
    ):
        write_stem(tmp_path / name, sine(0, 1))
    (tmp_path / 'broken.stem.mp4').write_bytes(b'not a container')
    packed = write_h5(tmp_path / 'packed.h5', a=noise(0), b=noise(1))
    (tmp_path / 'cut.h5').write_bytes(packed.read_bytes()[:5000])
    reports = {report.name: report for report in survey_songs(tmp_path, ['a', 'b'])}
    assert reports['band/good'].stems == dict.fromkeys('ab', StemInfo(RATE, 2, RATE, 0))
    assert reports['packed'].stems['a'].peak == pytest.approx(9000 / 32767, abs=1e-3)
    problems = dict(lacking='no stem "b"', twice='Keep one', broken='as audio', cut='as HDF5')
    assert {name for name, report in reports.items() if report.errors} == set(problems)
    for name, text in problems.items():
        assert text in reports[name].errors[0]


def test_no_songs_or_one_song_twice(tmp_path):
    with pytest.raises(MissingFileError, match='holds no songs'):
        find_songs(tmp_path)
    write_h5(tmp_path / 'song.h5', a=noise(0))
    write_stem(tmp_path / 'song/a.wav', sine(100))
    with pytest.raises(DataError, match='the same song'):
        find_songs(tmp_path)
