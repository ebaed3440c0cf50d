"""The commands on ``reid_photos`` and ``classify_photos``, with a tiny random backbone."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.inference import Embedder, Gallery, Predictor, export_onnx
from tests.photo_support import TINY
from tests.support import ROOT, mmdata, run, write_identities

pytest.importorskip('transformers')


@pytest.fixture(scope='module')
def fitted(tmp_path_factory):
    """A work folder for each config. The backbone's own folder is gone."""
    root = tmp_path_factory.mktemp('fitted')
    people, options = write_identities(root / 'people', 24, 5), TINY(root / 'backbone')
    for name in ('reid_photos', 'classify_photos'):
        job = '--data-root', people, '--work-dir', root / name
        assert mmdata('train', name, *job, '--cfg-options', *options) == 0
    shutil.rmtree(root / 'backbone')
    return root


def test_identify_uses_the_models_calibration_and_the_gallerys_size(fitted, tmp_path, log):
    gallery = Gallery(tmp_path / 'g', fitted / 'reid_photos')
    strangers = gallery.embedder.model.strangers
    gallery.enroll(fitted / 'people/person00')
    few = gallery.threshold()
    gallery.enroll(fitted / 'people')
    assert few == strangers.threshold(0.05, 1, 5) < gallery.threshold() < gallery.threshold(0.01)
    assert gallery.threshold() == strangers.threshold(0.05, 24, 120)
    assert gallery.identify(fitted / 'people/person03/1.png')[0].name == 'person03'
    assert 'no calibration' not in log.text


def test_predict_names_the_folders(fitted, log):
    found = Predictor(fitted / 'classify_photos').predict(fitted / 'people')
    assert np.mean([result.label == result.path.split('/')[-2] for result in found]) > 0.9
    assert 'no calibration' not in log.text


@pytest.mark.slow
def test_the_example_gets_our_embeddings_from_an_exported_transformer(fitted, tmp_path):
    pytest.importorskip('onnxscript')
    embedder = Embedder(fitted / 'reid_photos')
    metadata = export_onnx(embedder, tmp_path / 'm.onnx').metadata
    assert float(metadata['threshold']) == json.loads(metadata['threshold_by_names'])['100']
    files = sorted(fitted.glob('people/*/0.png'))
    for side in (100, 111, 130, 230, 301, 700):  # some are decoded at a reduced scale
        files.append(tmp_path / f'{side}.jpg')
        noise = np.random.default_rng(side).integers(0, 256, (side, side + 37, 3), np.uint8)
        Image.fromarray(noise).save(files[-1])
    files.append(tmp_path / 'clear.png')
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 4), 'u1')).save(files[-1])
    ours = embedder.embed(files)
    run(ROOT / 'examples/onnx_embed.py', tmp_path / 'm.onnx', tmp_path / 'e.npy', *ours.paths)
    assert (np.load(tmp_path / 'e.npy') * ours.features).sum(1).min() > 0.99999
