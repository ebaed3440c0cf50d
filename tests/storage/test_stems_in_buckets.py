import pickle
import shutil

import h5py
import numpy as np
import pytest

from mmdata_ext.codecs.hdf5 import HDF5Array
from mmdata_ext.datasets import StemDataset
from mmdata_ext.datasets.stems.packing import pack_stems
from mmdata_ext.errors import DataError
from mmdata_ext.stream import Stream
from tests.audio_support import noise, write_h5, write_tone_songs
from tests.support import assert_batches_equal


def test_songs_in_a_bucket_give_the_batches_of_their_folder(tmp_path, upload):
    root = write_tone_songs(tmp_path / 'songs')
    write_h5(root / 'train/packed.h5', low=noise(0), high=noise(1))
    url = upload(root)
    local, remote = (StemDataset(place, 'train', segment_seconds=0.5) for place in (root, url))
    assert_batches_equal(Stream(local, 8)[0], pickle.loads(pickle.dumps(Stream(remote, 8)))[0])
    assert local.fingerprint() == remote.fingerprint()
    for place, out in ((root, 'local'), (url, 'remote')):
        pack_stems(place, tmp_path / out)
    packs = (StemDataset(tmp_path / out, 'test') for out in ('local', 'remote'))
    assert_batches_equal(*(Stream(songs, 1)[0] for songs in packs))


def test_hdf5_in_an_archive_follows_no_link_to_another_file(tmp_path):
    with h5py.File(write_h5(tmp_path / 'set/a.h5', x=noise(0)), 'a') as file:
        file['linked'] = h5py.ExternalLink('b.h5', 'x')
    write_h5(tmp_path / 'set/b.h5', x=noise(1))
    path = shutil.make_archive(tmp_path / 'set', 'zip', tmp_path / 'set') + '/a.h5'
    np.testing.assert_array_equal(HDF5Array.open(path, 'x')[:], noise(0))
    with pytest.raises(DataError, match='only on a local disk'):
        HDF5Array.open(path, 'linked')
