import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from mmdata_ext.errors import ConfigError, DataError, MissingFileError
from mmdata_ext.models import Classifier, HubBackbone, ReIDModel, ResNet, portable_config
from mmdata_ext.models.backbones import input_size_of
from mmdata_ext.models.base import with_stored_description
from mmdata_ext.registry import MODELS
from tests.photo_support import MEAN, SIZE, STD, save_backbone, tiny_backbone
from tests.support import run

transformers = pytest.importorskip('transformers')

SMALL = dict(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=8)
VIT = dict(SMALL, image_size=32, patch_size=8)
# The saved class, its config, where the image half lies in it, and the tokens before the patches.
FAMILIES = {
    'ViTForImageClassification': (VIT, 'vit', 1),
    'Dinov2WithRegistersModel': (dict(VIT, num_register_tokens=3), '', 4),
    'CLIPModel': (dict(vision_config=VIT, text_config=SMALL), 'vision_model', 1),
    'SiglipVisionModel': (VIT, '', 0),
    'ResNetForImageClassification': (
        dict(embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1]),
        'resnet',
        None,
    ),
    'ConvNextModel': (dict(num_stages=2, hidden_sizes=[4, 8], depths=[1, 1]), '', None),
    'SwinModel': (dict(embed_dim=4, depths=[1, 1], num_heads=[1, 1], window_size=2), '', 0),
}


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
    return tiny_backbone(tmp_path_factory.mktemp('backbone'))


def loaded(name, **options):
    backbone = HubBackbone(name, **options)
    backbone.init_weights()
    return backbone.eval()


@pytest.mark.parametrize('family', FAMILIES)
def test_it_pools_the_hidden_states_of_the_saved_model(tmp_path, family):
    settings, part, prefix = FAMILIES[family]
    kind = getattr(transformers, family)
    theirs, images = kind(kind.config_class(**settings)).eval(), torch.randn(2, 3, 32, 32)
    ours = loaded(save_backbone(theirs, tmp_path))
    expected = []
    for state in theirs.get_submodule(part)(images, output_hidden_states=True).hidden_states[1:]:
        expected += [state[:, 0]] if prefix else []
        expected.append(state.mean((2, 3)) if prefix is None else state[:, prefix:].mean(1))
    torch.testing.assert_close(ours(images), torch.cat(expected, 1))
    assert ours.block_widths == tuple(block.shape[1] for block in expected)
    assert ours(torch.randn(1, 3, 48, 48)).shape == (1, ours.feature_width)
    stages = [p.requires_grad for p in HubBackbone(tmp_path, frozen_stages=1).parameters()]
    assert stages == sorted(stages) and not stages[0] and stages[-1]


@pytest.mark.parametrize(
    ('layers', 'chosen'), [(1, [4]), (2, [2, 4]), (9, [1, 2, 3, 4]), ([3], [3])]
)
def test_layers_by_count_or_by_number(folder, layers, chosen):
    images = torch.randn(2, 3, 32, 32)
    every = loaded(folder)(images).view(2, 4, 32)
    expected = every[:, [layer - 1 for layer in chosen]].flatten(1)
    torch.testing.assert_close(loaded(folder, layers=layers)(images), expected)


@pytest.mark.parametrize('kind', [Classifier, ReIDModel])
def test_mean_std_and_size_come_with_the_weights(folder, kind):
    backbone = dict(type='HubBackbone', name=folder)
    preprocessor = kind(backbone, 3).data_preprocessor
    assert preprocessor.mean == pytest.approx([255 * x for x in MEAN])
    assert preprocessor.std == pytest.approx([255 * x for x in STD])
    assert kind(backbone, 3, data_preprocessor=dict(mean=1, std=2)).data_preprocessor.mean == (1,)
    assert input_size_of(backbone) == (SIZE, SIZE)
    assert input_size_of({**backbone, 'input_size': [64, 32]}) == (64, 32)


def test_a_folder_that_does_not_say_its_mean_needs_one(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / 'preprocessor_config.json').unlink()
    with pytest.raises(ConfigError, match=r'model\.data_preprocessor\.mean'):
        Classifier(dict(type='HubBackbone', name=tmp_path), 2)


def test_a_portable_config_needs_neither_folder_nor_hub(tmp_path):
    backbone = dict(type='HubBackbone', name=tiny_backbone(tmp_path / 'gone'), layers=2)
    config = dict(type='Classifier', backbone=backbone, num_classes=3)
    model = MODELS.build(config)
    model.init_weights()
    text = json.dumps(portable_config(config, model))
    shutil.rmtree(tmp_path / 'gone')
    again = MODELS.build(json.loads(text))
    again.load_state_dict(model.state_dict())
    MODELS.build(with_stored_description(config, json.loads(text)))
    other = {**config, 'backbone': {**backbone, 'name': 'other'}}
    assert with_stored_description(other, json.loads(text)) == other
    batch = {'inputs': torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)}
    first, second = (m.eval()(**m.data_preprocessor(batch)) for m in (model, again))
    assert torch.equal(first, second)


def test_a_config_cannot_ask_for_code_or_kernels(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / 'own.py').write_text('raise SystemExit("it ran")')
    config = json.loads((tmp_path / 'config.json').read_text())
    config |= {'auto_map': {'AutoModel': 'own.Net'}, 'attn_implementation': 'no_such_kernel'}
    (tmp_path / 'config.json').write_text(json.dumps(config))
    images = torch.randn(1, 3, 32, 32)
    assert torch.equal(loaded(tmp_path)(images), loaded(folder)(images))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-999])


def without_a_weight(path):
    save_file({k: v for k, v in load_file(path).items() if 'layer.2.norm1' not in k}, path)


@pytest.mark.parametrize(
    ('name', 'damage', 'error', 'message'),
    [
        ('model.safetensors', Path.unlink, MissingFileError, 'The folder needs'),
        ('model.safetensors', cut_short, DataError, 'damaged'),
        ('model.safetensors', without_a_weight, DataError, 'lacks 2 of the weights'),
        ('config.json', Path.unlink, MissingFileError, 'no config.json'),
        ('config.json', '{"model_', DataError, 'Cannot read'),
        ('config.json', '{"model_type": "own"}', ConfigError, 'not an image encoder'),
        ('config.json', '{"model_type": "gpt2"}', ConfigError, 'not an image model'),
        ('config.json', '{"model_type": "detr"}', ConfigError, 'built on another model'),
        ('config.json', '{"model_type": "vit", "patch_size": "a"}', DataError, 'Cannot build'),
        ('config.json', '{"pretrained_cfg": {}}', ConfigError, 'TimmBackbone'),
    ],
)
def test_a_bad_folder_is_named(folder, tmp_path, name, damage, error, message):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    damage(tmp_path / name) if callable(damage) else (tmp_path / name).write_text(damage)
    with pytest.raises(error, match=message):
        loaded(tmp_path)


@pytest.mark.parametrize(
    'options', [{'layers': [0]}, {'layers': [5]}, {'frozen_stages': 5}, {'input_size': 4}]
)
def test_bad_arguments(folder, options):
    with pytest.raises(ConfigError):
        HubBackbone(folder, **options)


def test_a_masked_autoencoder_sees_every_patch(tmp_path):
    theirs = transformers.ViTMAEModel(transformers.ViTMAEConfig(**VIT)).eval()
    ours, images = loaded(save_backbone(theirs, tmp_path), layers=1), torch.randn(2, 3, 32, 32)
    theirs.config.mask_ratio = 0.0
    state = theirs(images, output_hidden_states=True).hidden_states[-1]
    assert state.shape[1] == 17 and torch.equal(ours(images), ours(images))
    torch.testing.assert_close(ours(images), torch.cat([state[:, 0], state[:, 1:].mean(1)], 1))


def test_swin_takes_the_size_of_the_photo_configs(tmp_path):
    config = transformers.SwinConfig(embed_dim=4, depths=[2] * 4, num_heads=[1] * 4)
    theirs = transformers.SwinModel(config).eval()
    ours = loaded(save_backbone(theirs, tmp_path), layers=[3], input_size=168)
    for side, options in ((168, dict(always_partition=True)), (224, {})):
        images = torch.randn(1, 3, side, side)
        states = theirs(images, output_hidden_states=True, **options).hidden_states
        torch.testing.assert_close(ours(images), states[3].mean(1))


def test_the_mean_may_lie_in_a_processors_config_and_is_never_guessed(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    settings = (tmp_path / 'preprocessor_config.json').read_text()
    (tmp_path / 'preprocessor_config.json').write_text('{"size": 32}')
    assert HubBackbone(tmp_path).expected_input is None
    (tmp_path / 'processor_config.json').write_text(f'{{"image_processor": {settings}}}')
    assert HubBackbone(tmp_path).expected_input.mean == pytest.approx([255 * x for x in MEAN])


def test_a_revision_is_read_and_its_commit_recorded(monkeypatch, tmp_path):
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_OFFLINE', True)
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_CACHE', str(tmp_path))
    home, images = tmp_path / 'models--lab--net', torch.randn(1, 3, 32, 32)
    (home / 'refs').mkdir(parents=True)
    for seed, (ref, revision) in enumerate({'main': None, 'v1': 'v1'}.items()):
        (home / 'refs' / ref).write_text(commit := str(seed) * 40)
        files = tiny_backbone(home / 'snapshots' / commit, seed)
        ours = loaded('lab/net', revision=revision)
        assert torch.equal(ours(images), loaded(files)(images))
        assert ours.portable_arguments()['revision'] == commit
    save_file(ResNet(depth=18).state_dict(), f'{files}/model.safetensors')
    (resnet := ResNet(depth=18, pretrained='hf://lab/net@v1')).init_weights()
    assert resnet.portable_arguments() == {'pretrained': f'hf://lab/net@{commit}'}


class Gated(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(403)
        self.send_header('X-Error-Code', 'GatedRepo')
        self.send_header('Content-Length', '0')
        self.end_headers()

    do_GET = do_HEAD


GATED = """
from mmdata_ext.models import HubBackbone, ResNet
for build in (lambda: HubBackbone('lab/net'), ResNet(18, pretrained='hf://lab/net').init_weights):
    try:
        build()
    except FileNotFoundError as error:
        print(error)
"""


@pytest.mark.slow
def test_a_gated_model_says_to_log_in(tmp_path):
    with ThreadingHTTPServer(('127.0.0.1', 0), Gated) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = dict(HF_ENDPOINT=f'http://127.0.0.1:{server.server_port}', HF_HOME=str(tmp_path))
        printed = run('-c', GATED, env=dict(hub, HF_HUB_OFFLINE='0', HF_TOKEN='')).stdout
        server.shutdown()
    assert printed.count('hf auth login') == 2 and 'no network' not in printed


def test_with_no_network_the_error_says_how_to_bring_the_weights(monkeypatch, tmp_path):
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_OFFLINE', True)
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_CACHE', str(tmp_path))
    with pytest.raises(MissingFileError, match=r'hf download facebook/dinov2-small.*name=DIR'):
        HubBackbone('facebook/dinov2-small')
