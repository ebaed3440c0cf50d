import json

from tests.audio_support import RATE, write_tone_songs
from tests.support import mmdata, run

# In a process of its own, since importing bytesep takes placeholder modules.
COMPARE = """
import argparse, pickle
import numpy as np
from benchmarks.peers import make_bytesep_importable
from mmdata_ext.datasets import StemDataset

make_bytesep_importable()
from bytesep.data.data_modules import Dataset
from bytesep.dataset_creation.create_indexes.create_indexes import create_indexes

create_indexes(argparse.Namespace(workspace='.', config_yaml='index.yaml'))
with open('index.pkl', 'rb') as file:
    index = pickle.load(file)
assert len({entry['hdf5_path'] for entry in index['low']}) == 3
request = {
    name: [dict(entry, end_sample=entry['begin_sample'] + 8000) for entry in entries[1::4]]
    for name, entries in index.items()
}
theirs = Dataset(list(index), ['low'], False, 2, None, 8000)[request]
ours = StemDataset('packed', 'train', segment_seconds=1)[request]
for name in index:
    assert theirs[name].any()
    np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6)
"""


def test_bytesep_indexes_our_packs_and_reads_the_same_examples(tmp_path):
    songs = write_tone_songs(tmp_path / 'songs')
    assert mmdata('pack', songs, '--out', tmp_path / 'packed') == 0
    sources = {
        name: {'tones': dict(hdf5s_directory='packed/train', key_in_hdf5=name, hop_seconds=0.7)}
        for name in ('low', 'high')
    }
    train = dict(indexes='index.pkl', source_types=sources)
    config = dict(sample_rate=RATE, segment_seconds=1, train=train)
    (tmp_path / 'index.yaml').write_text(json.dumps(config))
    run('-c', COMPARE, cwd=tmp_path)
