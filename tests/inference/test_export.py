import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.inference import Gallery, Predictor, export_onnx
from tests.support import ROOT, mmdata

runtime = pytest.importorskip('onnxruntime')
pytest.importorskip('onnxscript')


def open_onnx(path):
    session = runtime.InferenceSession(str(path))
    return session, session.get_modelmeta().custom_metadata_map


def test_a_file_with_a_gallery_names_as_identify_does(model, people, tmp_path):
    gallery, out = Gallery(tmp_path / 'known', model), tmp_path / 'out/m.onnx'
    gallery.enroll(sorted(people.glob('person0[0-4]/[01].png'), reverse=True))
    assert mmdata('export', model.path, '--out', out, '--gallery', gallery.path) == 0
    assert list(out.parent.iterdir()) == [out] and str(ROOT).encode() not in out.read_bytes()
    session, metadata = open_onnx(out)
    [resize], files = json.loads(metadata['resize']), sorted(people.glob('*/2.png'))
    size = resize['width'], resize['height']
    pixels = np.float32([cv2.resize(np.array(Image.open(path)), size) for path in files])
    embeddings, similarity, name = session.run(None, {'images': pixels.transpose(0, 3, 1, 2)})
    assert (embeddings * model.embed(files).features).sum(1).min() > 0.99999
    expected = gallery.identify(files)
    assert [json.loads(metadata['names'])[at] for at in name] == [r.nearest_name for r in expected]
    np.testing.assert_allclose(similarity, [result.similarity for result in expected], atol=1e-5)
    assert float(metadata['threshold']) == gallery.threshold()


def test_a_classifier_keeps_its_names_and_calibration(digits, tmp_path):
    predictor, images = Predictor(digits / 'run'), np.load(digits / 'test_images.npy')
    predictor.calibrate(digits / 'photos')
    export_onnx(predictor, tmp_path / 'm.onnx')
    session, metadata = open_onnx(tmp_path / 'm.onnx')
    [found] = session.run(['probabilities'], {'images': np.float32(images[:, None])})
    expected = [result.probabilities for result in predictor.predict(list(images))]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert json.loads(metadata['names'])[3] == '3 - three' and metadata['calibrated'] == 'true'
    with pytest.raises(ConfigError, match=r'\.onnx'):
        export_onnx(predictor, predictor.path)


def test_a_file_that_computes_something_else_is_not_written(digits, tmp_path):
    predictor = Predictor(digits / 'run')
    predictor.model.head.register_forward_hook(
        lambda _, __, logits: -logits if torch.compiler.is_exporting() else logits
    )
    (tmp_path / 'm.onnx').write_text('the earlier one')
    with pytest.raises(DataError, match='is off by'):
        export_onnx(predictor, tmp_path / 'm.onnx')
    assert [path.read_text() for path in tmp_path.iterdir()] == ['the earlier one']
