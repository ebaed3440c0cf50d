"""torchreid's weights: imported, tested with no config, fine-tuned and exported for a tracker."""

import json
import os

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.engine import load_config
from mmdata_ext.engine.checkpoints import find_checkpoint
from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.inference import Embedder, TrainedModel, export_onnx
from mmdata_ext.models import OSNet
from tests.support import mmdata, write_identities

FILES = ['osnet_x0_25_market1501.pth', 'osnet_x0_25_msmt17.pth']


@pytest.mark.parametrize('name', FILES)
def test_published_weights_give_the_original_networks_output(name, real_data, tmp_path):
    expected = json.loads((real_data / 'osnet/expected.json').read_text())[name]
    assert mmdata('import', real_data / 'osnet' / name, '--out', tmp_path / 'model.pth') == 0
    model = TrainedModel(tmp_path / 'model.pth').model
    inputs = torch.tensor(np.sin(np.arange(3 * 256 * 128) / 37).reshape(1, 3, 256, 128)).float()
    [result] = model(inputs, mode='predict')
    assert result['embedding_norm'] == pytest.approx(expected['norm'], abs=1e-3)
    first = result['embedding'][:16] * expected['norm']
    np.testing.assert_allclose(first, expected['first'], atol=1e-4)
    assert model.data_preprocessor.mean == pytest.approx(np.array([0.485, 0.456, 0.406]) * 255)


@pytest.mark.parametrize(('width', 'millions'), [(0.25, 0.2), (0.5, 0.6), (0.75, 1.3), (1, 2.2)])
def test_each_width_has_the_papers_size(width, millions):
    assert round(sum(map(torch.numel, OSNet(width).parameters())) / 1e6, 1) == millions


@pytest.mark.parametrize(
    ('width', 'ibn', 'key'), [(0.5, True, 'state_dict'), (0.75, False, 'model'), (0.25, True, None)]
)
def test_the_network_is_recognised_in_any_wrapping(width, ibn, key, tmp_path):
    net, inputs = OSNet(width, ibn).eval(), torch.randn(2, 3, 64, 32)
    weights = {f'module.{name}': value for name, value in net.state_dict().items()}
    assert ('module.conv2.1.IN.bias' in weights) == ibn
    assert ('module.conv1.bn.running_var' in weights) != ibn
    weights['module.classifier.weight'] = torch.zeros(751, 512)
    progress = {'epoch': 9, 'rank1': np.float32(0.9), 'optimizer': {'state': {0: {}}}}
    source, out = tmp_path / 'model.pth.tar-9', tmp_path / 'new/model.pth'
    torch.save({key: weights, **progress} if key else weights, source)
    assert mmdata('import', source, '--out', out, '--input-size', 64, 32) == 0
    torch.testing.assert_close(TrainedModel(out).model.embed(inputs), net(inputs))
    for file in (source, out):
        again = OSNet(width, ibn, pretrained=str(file)).eval()
        again.init_weights()
        torch.testing.assert_close(again(inputs), net(inputs))
    with pytest.raises(DataError, match=f'backbone.width={width} model.backbone.ibn={ibn}'):
        OSNet(1, pretrained=str(source)).init_weights()


class RunsCode:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_other_files_are_refused(tmp_path, capsys):
    weights, source, out = OSNet().state_dict(), tmp_path / 'w.pth', tmp_path / 'out.pth'
    cases = {
        'could run code': {'state_dict': weights, 'hook': RunsCode(tmp_path / 'ran')},
        'is not an OSNet': {'conv1.weight': torch.zeros(1)},
        'conv5.conv.weight': {k: v for k, v in weights.items() if k != 'conv5.conv.weight'},
        'NaN': {**weights, 'fc.0.bias': torch.full((512,), torch.nan)},
    }
    for message, content in cases.items():
        torch.save(content, source)
        assert mmdata('import', source, '--out', out) == 1
        assert message in capsys.readouterr().err
    assert mmdata('import', source, '--out', source) == 1
    assert mmdata('test', source, '--data-root', tmp_path) == 1
    assert f'mmdata import {source}' in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source]


@pytest.fixture(scope='module')
def tuned(tmp_path_factory):
    root = tmp_path_factory.mktemp('osnet')
    torch.save(OSNet().state_dict(), root / 'start.pth')
    options = 'train_cfg.max_iters=3', 'model.backbone.input_size=(64,32)'
    people = write_identities(root / 'people', identities=24, images=3)
    job = 'reid_osnet', '--data-root', people, '--work-dir', root / 'run', '--cfg-options'
    assert mmdata('train', *job, *options, f'model.backbone.pretrained={root}/start.pth') == 0
    return root


def test_the_recipe_tunes_the_later_stages_on_data_with_no_cameras(tuned):
    start = torch.load(tuned / 'start.pth')
    end = load_checkpoint(find_checkpoint(tuned / 'run'))['state_dict']
    moved = {name[:5] for name in start if not end[f'backbone.{name}'].equal(start[name])}
    assert moved == {'conv3', 'conv4', 'conv5', 'fc.0.', 'fc.1.'}


def as_a_tracker_feeds(files, height, width):
    """What boxmot and StrongSORT do with a box of a frame."""
    crops = [cv2.resize(cv2.imread(str(file)), (width, height))[..., ::-1] for file in files]
    normalised = (np.array(crops) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return normalised.transpose(0, 3, 1, 2).astype(np.float32)


def test_a_model_that_crops_is_not_exported_for_trackers(trained, tmp_path):
    pytest.importorskip('onnxscript')
    cfg = load_config('reid_triplet')
    crop = dict(type='CenterCropImages', height=32, width=32)
    cfg.test_dataloader.dataset.pipeline.insert(-1, crop)
    with pytest.raises(ConfigError, match='only stretches'):
        export_onnx(trained / 'run', tmp_path / 'm.onnx', cfg, for_tracker=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize('run', ['trained', 'tuned'])
def test_the_export_for_trackers_gives_our_embeddings(run, request, tmp_path):
    runtime = pytest.importorskip('onnxruntime')
    pytest.importorskip('onnxscript')
    model, random = request.getfixturevalue(run) / 'run', np.random.default_rng(0)
    sizes = [(50, 20), (30, 30), (300, 100) if run == 'tuned' else (100, 40)]
    files = [tmp_path / f'{number}.png' for number in range(3)]
    for file, size in zip(files, sizes):
        Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)).save(file)
    assert mmdata('export', model, '--for-tracker', '--out', tmp_path / 'm.onnx') == 0
    session = runtime.InferenceSession(str(tmp_path / 'm.onnx'))
    [port] = session.get_inputs()
    [embeddings] = session.run(None, {port.name: as_a_tracker_feeds(files, *port.shape[2:])})
    np.testing.assert_allclose(embeddings, Embedder(model).embed(files).features, atol=1e-5)
