import pickle
import struct

import numpy as np
import pytest

from mmdata_ext.codecs.idx import IDXArray, read_idx
from mmdata_ext.errors import DataError
from tests.download.mirror import idx_bytes


@pytest.mark.parametrize(('code', 'letter'), list(zip((8, 9, 11, 12, 13, 14), 'Bbhifd')))
def test_all_six_types(tmp_path, code, letter):
    values = [1, 2, 3, 4, 5, 200 if letter == 'B' else -100]
    (tmp_path / 'a').write_bytes(struct.pack(f'>4B2I6{letter}', 0, 0, code, 2, 2, 3, *values))
    assert read_idx(tmp_path / 'a').tolist() == [values[:3], values[3:]]
    taken = IDXArray(tmp_path / 'a').take(np.array([1]))
    assert taken.tolist() == [values[3:]] and taken.dtype == np.dtype(letter)


def test_every_cut_and_mislabelling_is_refused(tmp_path):
    whole = idx_bytes(np.ones((2, 3), np.uint8))
    huge = struct.pack('>4B3I', 0, 0, 14, 3, *[2**32 - 1] * 3)
    relabelled = [whole[:2] + head + whole[4:] for head in (b'\x0b\2', b'\x0a\2', b'\x08\1')]
    for data in [*(whole[:end] for end in range(len(whole))), whole + b'\0', huge, *relabelled]:
        (tmp_path / 'bad').write_bytes(data)
        with pytest.raises(DataError, match='bad is'):
            read_idx(tmp_path / 'bad')


def test_pickles_without_its_pixels(tmp_path):
    (tmp_path / 'a').write_bytes(idx_bytes(np.full((100, 100), 7, np.uint8)))
    pickled = pickle.dumps(IDXArray(tmp_path / 'a'))
    assert len(pickled) < 1000 and pickle.loads(pickled).take(np.array([99])).sum() == 700
