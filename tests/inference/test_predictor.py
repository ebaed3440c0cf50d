import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from mmdata_ext.engine import load_config, load_model
from mmdata_ext.errors import DataError
from mmdata_ext.inference import Embedder, Predictor
from tests.inference.support import as_released, edited_checkpoint, read_csv
from tests.support import mmdata

NAMES = ['0 - zero', '1 - one', '2 - two', '3 - three']


def test_files_get_the_scores_of_the_datasets_arrays(digits, tmp_path, log):
    images = torch.tensor(np.load(digits / 'test_images.npy'))[:, None]
    network = load_model(load_config('mnist'), digits / 'run').cpu()
    expected = network((images.float() - 33) / 78).softmax(1).detach().numpy()
    files = sorted(digits.glob('photos/*/*.png'), key=lambda path: path.name)
    assert mmdata('predict', digits / 'run', *files, '--csv', tmp_path / 'p.csv') == 0
    rows = read_csv(tmp_path / 'p.csv')
    assert list(rows[0]) == ['path', 'label', 'confidence']
    assert [row['label'] for row in rows] == NAMES * 10
    np.testing.assert_allclose([float(r['confidence']) for r in rows], expected.max(1), atol=1e-4)
    assert 'no calibration of its own' in log.text
    found = Predictor(digits / 'run').predict(list(images[:, 0].numpy()))
    np.testing.assert_allclose([result.probabilities for result in found], expected, atol=1e-5)


def test_a_released_checkpoint_takes_the_image_size_from_its_dataset(digits, tmp_path, capsys):
    old = edited_checkpoint(Predictor(digits / 'run').path, tmp_path / 'old.pth', as_released)
    command = 'predict', old, digits / 'photos/2', '--config', 'mnist'
    unchecked = '--cfg-options', 'test_dataloader.dataset.skip_integrity_check=True'
    assert mmdata(*command, '--data-root', tmp_path / 'none') == 1
    assert '--data-root' in capsys.readouterr().err
    assert mmdata(*command, '--data-root', digits / 'data', *unchecked) == 0
    assert capsys.readouterr().out.count('2 - two') == 10


def test_calibrating_lowers_the_confidence_to_the_accuracy(digits, log):
    predictor, files = Predictor(digits / 'run'), sorted(digits.glob('photos/*/*.png'))
    labels = [(int(path.parent.name) + (at % 5 < 2)) % 4 for at, path in enumerate(files)]

    def scores():
        return np.array([result.probabilities for result in predictor.predict(files)])

    before = scores()
    temperature = predictor.calibrate(files, labels)
    log.clear()
    after = scores()
    assert not log.text and (before.argmax(1) == after.argmax(1)).all()
    assert before.max(1).mean() > 0.8 and after.max(1).mean() == pytest.approx(0.6, abs=0.12)
    assert log_loss(labels, after, labels=range(10)) < log_loss(labels, before, labels=range(10))
    assert predictor.calibrate(files, labels) == pytest.approx(temperature, rel=1e-3)
    predictor.calibrate(digits / 'photos')
    assert 0.9 < scores().max(1).mean() < 0.99  # no mistake among 40 is no certainty
    with pytest.raises(DataError, match='no class "cat"'):
        predictor.calibrate(files, ['cat'] * 40)
    with pytest.raises(DataError, match='at least 20'):
        predictor.calibrate(digits / 'photos/0')


def test_a_classifier_embeds_by_its_last_layers_input(digits):
    features = Embedder(digits / 'run').embed(digits / 'photos').features
    cosines = features @ features.T - 2 * np.eye(40)
    assert features.shape == (40, 84) and (cosines.argmax(1) // 10 == np.arange(40) // 10).all()
