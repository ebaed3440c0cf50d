"""``reid_patterns`` on generated animals, which a tiny random backbone cannot tell apart."""

import json

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.errors import ConfigError
from mmdata_ext.inference import Embedder, Embeddings, Gallery, cluster, export_onnx
from tests.inference.support import read_csv
from tests.pattern_support import write_herd
from tests.photo_support import TINY
from tests.support import mmdata, write_identities

pytest.importorskip('transformers')
pytestmark = pytest.mark.slow

LAYOUT = '{split}/{identity}/{encounter}_*'
FEW = 'model.channel=gray', 'model.cell=5', 'model.upright=True'


@pytest.fixture(scope='module')
def herd(tmp_path_factory):
    root = tmp_path_factory.mktemp('herd')
    write_herd(root / 'data/train', 8)
    write_herd(root / 'data/test', 6, first=8)
    options = *TINY(root / 'backbone'), f'train_dataloader.dataset.layout={LAYOUT}'
    for name, more in (('reid_photos', ()), ('reid_patterns', FEW)):
        job = name, '--data-root', root / 'data', '--work-dir', root / name
        assert mmdata('train', *job, '--cfg-options', *options, *more) == 0
    return root


@pytest.fixture(scope='module')
def gallery(herd):
    """The first sighting of four of the six unseen animals."""
    gallery = Gallery(herd / 'known.npz', Embedder(herd / 'reid_patterns'))
    gallery.enroll(sorted(herd.glob('data/test/a[89]/*s0_*')))
    gallery.enroll(sorted(herd.glob('data/test/a1[01]/*s0_*')))
    return gallery


def test_spots_tell_unseen_animals_apart_where_the_embedding_cannot(herd):
    plain, patterned = (
        json.loads((herd / name / 'metrics.json').read_text())
        for name in ('reid_photos', 'reid_patterns')
    )
    assert plain['rank1'] < 0.6 and patterned['rank1'] == patterned['rank1_encounter'] == 1
    job = '--data-root', herd / 'data', '--work-dir', herd / 'again', '--report'
    assert mmdata('test', herd / 'reid_patterns', *job) == 0
    assert json.loads((herd / 'again/metrics.json').read_text())['mAP'] == patterned['mAP']


def test_identify_names_the_enrolled_and_draws_their_points(herd, gallery, tmp_path):
    files = sorted(herd.glob('data/test/*/*s[12]_*'))
    outputs = '--csv', tmp_path / 'who.csv', '--out', tmp_path / 'who.png'
    arguments = herd / 'reid_patterns', *files, '--gallery', gallery.path, '--top', 2, *outputs
    assert mmdata('identify', *arguments) == 0
    rows, enrolled = read_csv(tmp_path / 'who.csv'), gallery.counts()
    known = [
        row['name'] == f.parent.name for row, f in zip(rows, files) if f.parent.name in enrolled
    ]
    strangers = [bool(row['name']) for row, f in zip(rows, files) if f.parent.name not in enrolled]
    assert all(known) and sum(strangers) <= 2
    pixels = np.asarray(Image.open(tmp_path / 'who.png')).astype(int)
    assert ((pixels[..., 2] == 255) & (pixels[..., :2].min(2) == 0)).sum() > 500, 'blue dots'


def test_a_gallery_keeps_each_pattern_with_its_photograph(herd, gallery, tmp_path):
    gallery.entries.save(tmp_path / 'copy.npz')
    copy = Gallery(tmp_path / 'copy.npz', gallery.embedder)
    copy.remove('a8')
    entries = Embeddings.load(copy.path)
    assert (entries.patterns['place'] == copy.embedder.embed(entries.paths).patterns['place']).all()


def test_search_and_cluster_use_the_patterns(herd, gallery):
    embedder = gallery.embedder
    everyone = embedder.embed(herd / 'data/test')
    assert cluster(everyone).tolist() == np.arange(6).repeat(6).tolist()
    [found] = embedder.search(everyone.paths[0], everyone, top=5).values()
    assert {match.path for match in found} == set(everyone.paths[1:6])
    with pytest.raises(ConfigError, match='not re-ranked'):
        embedder.search(everyone.paths[0], everyone, rerank=True)
    with pytest.raises(ConfigError, match='matches patterns'):
        export_onnx(embedder, herd / 'model.onnx')


def test_patterns_that_do_not_help_are_left_out(tmp_path):
    people = write_identities(tmp_path / 'people', 16, 4)
    job = 'reid_patterns', '--data-root', people, '--work-dir', tmp_path / 'run'
    assert mmdata('train', *job, '--cfg-options', *TINY(tmp_path / 'backbone'), *FEW) == 0
    assert Embedder(tmp_path / 'run').embed(people / 'person00').patterns is None
