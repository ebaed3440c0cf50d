import pickle

import h5py
import numpy as np
import pytest

from mmdata_ext.codecs.hdf5 import HDF5Array
from mmdata_ext.errors import DataError, MissingFileError

VALUES = np.random.default_rng(0).integers(0, 2000, (8, 5), np.int16)
ROWS = np.array([7, 0, 3, 3])


@pytest.fixture
def index(tmp_path):
    """A file that holds VALUES under many keys, and mostly in other files."""
    with h5py.File(tmp_path / 'part.h5', 'w', userblock_size=512) as file:
        file['group/x'] = VALUES
        file.create_dataset('zipped', data=VALUES, chunks=(3, 5), compression='gzip')
    with h5py.File(tmp_path / 'index.h5', 'w') as file:
        file['x'], file['tail'] = np.ones((900, 5), np.int16), VALUES[4:]
        file['linked'] = h5py.ExternalLink('part.h5', 'group/x')
        file['linked_zipped'] = h5py.ExternalLink('part.h5', 'zipped')
        file['linked_group'] = h5py.ExternalLink('part.h5', 'group')
        file['soft'] = h5py.SoftLink('/linked')
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[:4] = h5py.VirtualSource('part.h5', 'group/x', VALUES.shape)[:4]
        layout[4:] = h5py.VirtualSource('.', 'tail', (4, 5))
        file.create_virtual_dataset('virtual', layout)
        file['big_endian'] = VALUES.astype('>i2')
        shifted = h5py.h5t.STD_I16LE.copy()
        shifted.set_precision(12)
        shifted.set_offset(4)
        h5py.h5d.create(file.id, b'twelve_bits', shifted, h5py.h5s.create_simple(VALUES.shape))
        file['twelve_bits'][:] = VALUES
    return tmp_path / 'index.h5'


@pytest.mark.parametrize(
    'key',
    ['linked', 'linked_zipped', 'linked_group/x', 'soft', 'big_endian', 'twelve_bits'],
)
def test_values_come_from_the_file_that_holds_them(index, key):
    array = pickle.loads(pickle.dumps(HDF5Array.open(index, key)))
    np.testing.assert_array_equal(array[:], VALUES)
    np.testing.assert_array_equal(array.take(ROWS), VALUES[ROWS])


def test_rows_of_varying_length(tmp_path):
    with h5py.File(tmp_path / 'a.h5', 'w') as file:
        rows = file.create_dataset('x', (3,), h5py.vlen_dtype(np.uint8))
        for row in range(3):
            rows[row] = np.arange(row + 1)
    taken = HDF5Array.open(tmp_path / 'a.h5', 'x').take(np.array([2, 0]))
    assert [row.tolist() for row in taken] == [[0, 1, 2], [0]]


def test_a_missing_part_is_named_and_a_changed_one_noticed(index):
    key = 'linked'
    before = HDF5Array.open(index, key)
    with h5py.File(index.with_name('part.h5'), 'w') as file:
        file['group/x'] = -VALUES
    assert HDF5Array.open(index, key) != before
    with h5py.File(index.with_name('part.h5'), 'w') as file:
        file['other'] = VALUES
    with pytest.raises(MissingFileError, match=r'"/?group/x" of part\.h5'):
        HDF5Array.open(index, key)
    index.with_name('part.h5').unlink()
    with pytest.raises(MissingFileError, match=r'"/?group/x" of part\.h5'):
        HDF5Array.open(index, key)


def test_a_virtual_array_is_refused_with_a_way_out(index):
    with pytest.raises(DataError, match=r'virtual array.*new\["virtual"\]'):
        HDF5Array.open(index, 'virtual')
