"""A gallery of each version, enrolled once with ``iter_2.pth``. They must keep opening."""

import shutil
from pathlib import Path

import pytest

from mmdata_ext.engine import load_config
from mmdata_ext.inference import Embedder, Gallery
from tests.support import write_identities

V1 = Path(__file__).with_name('v1')


@pytest.fixture(scope='module')
def embedder():
    cfg = load_config(V1 / 'job.py')
    cfg.test_dataloader = cfg.train_dataloader
    return Embedder(V1 / 'iter_2.pth', cfg)


def test_a_gallery_names_the_photographs_that_it_was_made_from(embedder, tmp_path):
    assert embedder.weights_hash == '3152544153582e34e54b'  # as in the release's embeddings files
    gallery = Gallery(V1 / 'gallery.npz', embedder)
    assert gallery.counts() == {'Rex': 2, 'Zoë': 2}
    found = gallery.identify(write_identities(tmp_path, 2, 2))
    assert [result.name for result in found] == ['Rex', 'Rex', 'Zoë', 'Zoë']
    assert [result.similarity for result in found] == pytest.approx([1] * 4, abs=1e-5)
    assert found[3].nearest_path == '/people/person01/1.png'


@pytest.mark.parametrize(
    ('version', 'counts'),
    [('v1', {'Rex': 2, 'Zoë': 2, 'person02': 2}), ('v2', {'Rex': 2, 'Zoë': 1})],
)
def test_enrolling_again_keeps_the_corrections(embedder, tmp_path, version, counts):
    """Version 2 is version 1 with ``person02`` and one of Zoë's photographs removed."""
    gallery = Gallery(shutil.copy(V1.with_name(version) / 'gallery.npz', tmp_path), embedder)
    gallery.enroll(write_identities(tmp_path / 'people', 3, 2))
    assert gallery.counts() == counts
