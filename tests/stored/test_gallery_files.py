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
    found = gallery.identify(write_identities(tmp_path, 2, 2), threshold=0.9)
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


@pytest.mark.parametrize('version', ['v1', 'v2'])
def test_an_exported_file_embeds_as_its_checkpoint_did(tmp_path, version):
    """Both were exported at 12×7 by area, which was the default when the checkpoint was trained."""
    pytest.importorskip('onnxruntime')
    cfg = load_config(V1 / 'job.py')
    cfg.test_dataloader = cfg.train_dataloader
    cfg.test_dataloader.dataset.pipeline.insert(1, dict(type='ResizeImages', height=12, width=7))
    checkpoint, people = Embedder(V1 / 'iter_2.pth', cfg), write_identities(tmp_path, 2, 2)
    found = Embedder(V1.with_name(version) / 'model.onnx').embed(people)
    assert found.features == pytest.approx(checkpoint.embed(people).features, abs=1e-6)
    assert found.model == checkpoint.weights_hash and 'shrink' not in checkpoint.file.preprocessing


def test_a_gallery_of_patterns_keeps_them():
    """It has one generated entry, whose points lie on a grid and are all alike."""
    entries = Gallery(V1.with_name('v3') / 'gallery.npz').entries
    [pattern] = entries.patterns
    assert (entries.names, entries.pattern_weight) == (['Rex'], 0.75)
    assert pattern['place'][21].tolist() == [8, 8] and pattern['descriptor'].sum(1).min() == 127
