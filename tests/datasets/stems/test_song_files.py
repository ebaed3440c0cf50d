import pytest

from mmdata_ext.datasets import StemDataset
from mmdata_ext.errors import DataError, MissingFileError
from tests.audio_support import RATE, noise, sine, write_h5, write_stem


def find_songs(root):
    return StemDataset(root, lazy_init=True).list_songs(str(root), None)


def test_songs_are_found_at_any_depth_and_bad_ones_say_why(tmp_path):
    for name in ('band/good/a.wav', 'twice/a.wav', 'twice/a.ogg', 'preview.wav'):
        write_stem(tmp_path / name, sine(100))
    (tmp_path / 'broken.stem.mp4').write_bytes(b'not a container')
    packed = write_h5(tmp_path / 'packed.h5', a=noise(0))
    (tmp_path / 'cut.h5').write_bytes(packed.read_bytes()[:5000])
    songs = {song.name: song for song in find_songs(tmp_path)}
    for name, text in dict(twice='Keep one', broken='as audio', cut='as HDF5').items():
        with pytest.raises(DataError, match=f'{name}.*{text}'):
            songs.pop(name).formats()
    assert list(songs) == ['band/good', 'packed']
    assert all(song.formats() == {'a': (RATE, 2)} for song in songs.values())


def test_no_songs_or_one_song_twice(tmp_path):
    with pytest.raises(MissingFileError, match='holds no songs'):
        find_songs(tmp_path)
    write_h5(tmp_path / 'song.h5', a=noise(0))
    write_stem(tmp_path / 'song/a.wav', sine(100))
    with pytest.raises(DataError, match='the same song'):
        find_songs(tmp_path)
