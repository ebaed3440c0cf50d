import pytest
import timm
import torch

from mmdata_ext.errors import ConfigError
from mmdata_ext.models import portable_config
from mmdata_ext.models.backbones import input_size_of
from mmdata_ext.models.base import with_stored_description
from mmdata_ext.registry import MODELS

BACKBONES = {
    'mmpretrain.ResNet': dict(depth=18),
    'mmpretrain.MobileNetV3': dict(arch='small'),
    'mmpretrain.VisionTransformer': dict(
        arch=dict(embed_dims=16, num_layers=1, num_heads=2, feedforward_channels=16), img_size=32
    ),
    'TimmBackbone': dict(model_name='mobilenetv3_small_050'),
}


@pytest.mark.parametrize('backbone', BACKBONES)
@pytest.mark.parametrize('kind', ['Classifier', 'ReIDModel'])
def test_our_models_train_and_predict_on_them(kind, backbone):
    torch.manual_seed(0)
    config = dict(type=backbone, **BACKBONES[backbone])
    model = MODELS.build(dict(type=kind, backbone=config, num_classes=2))
    model.init_weights()
    labels = torch.tensor([0, 0, 1, 1])
    images = torch.randint(0, 256, (4, 3, 32, 32), dtype=torch.uint8)
    batch = dict(inputs=images, gt_label=labels, class_index=labels, sample_idx=torch.arange(4))
    loss, _ = model.parse_losses(model(**model.data_preprocessor(batch, True), mode='loss'))
    loss.backward()
    first = next(m for m in model.backbone.modules() if isinstance(m, torch.nn.Conv2d))
    assert first.weight.grad.abs().sum() > 0
    assert [row['sample_idx'] for row in model.eval().test_step(batch)] == [0, 1, 2, 3]


def test_timm_weights_give_timms_features(tmp_path):
    theirs = timm.create_model('resnet18').eval()
    torch.save(theirs.state_dict(), tmp_path / 'weights.pth')
    images = torch.rand(2, 3, 64, 64)
    maps = theirs.forward_features(images)
    for config, expected in [
        (dict(type='TimmBackbone', model_name='resnet18'), maps.mean((2, 3))),
        (dict(type='ResNet', depth=18), maps),
    ]:
        ours = MODELS.build(dict(config, pretrained=str(tmp_path / 'weights.pth')))
        ours.init_weights()
        torch.testing.assert_close(ours.eval()(images), expected)


def test_an_unknown_timm_model():
    with pytest.raises(ConfigError, match='timm cannot build'):
        MODELS.build(dict(type='TimmBackbone', model_name='no_such_net'))


@pytest.mark.parametrize(
    ('name', 'options'), [('test_convnext', {}), ('test_vit', {'img_size': 96}), ('test_vit', {})]
)
def test_a_file_gives_what_timms_own_loader_does(tmp_path, name, options):
    state = timm.create_model(name).state_dict()
    torch.save(state, tmp_path / 'weights.pth')
    source = dict(pretrained=True, pretrained_cfg_overlay={'state_dict': state})
    theirs = timm.create_model(name, num_classes=0, **source, **options).eval()
    config = dict(type='TimmBackbone', model_name=name, **options)
    ours = MODELS.build(dict(config, pretrained=str(tmp_path / 'weights.pth')))
    ours.init_weights()
    images = torch.rand(2, 3, *input_size_of(config))
    assert images.shape[2] == options.get('img_size', 160)
    torch.testing.assert_close(ours.eval()(images), theirs(images))


@pytest.mark.parametrize(('name', 'blocks'), [('test_convnext', 2), ('test_vit', 4)])
def test_a_photo_model_pools_timms_layers_with_timms_mean(name, blocks):
    backbone = dict(type='TimmBackbone', model_name=name, layers=2, frozen_stages=1)
    model = MODELS.build(dict(type='PhotoReID', backbone=backbone))
    mean = timm.get_pretrained_cfg(name).mean
    assert model.data_preprocessor.mean == pytest.approx([255 * x for x in mean])
    assert len(model.block_widths) == blocks
    assert model(torch.rand(2, 3, 160, 160)).shape == (2, sum(model.block_widths))
    learns = [parameter.requires_grad for parameter in model.backbone.parameters()]
    assert learns == sorted(learns) and not learns[0] and learns[-1]


def test_a_weight_tag_brings_its_own_mean_and_a_checkpoint_keeps_what_it_had(tmp_path):
    name = 'vit_tiny_patch16_224'
    backbone = dict(type='TimmBackbone')
    differing = 0
    for tag in timm.list_pretrained('convnext_tiny.*') + timm.list_pretrained('resnet50d.*'):
        known, architecture = timm.get_pretrained_cfg(tag), tag.partition('.')[0]
        backbone = dict(backbone, model_name=architecture, pretrained=f'hf://timm/{tag}')
        assert input_size_of(backbone) == known.input_size[1:]
        if known.mean != timm.get_pretrained_cfg(architecture).mean:
            differing += 1
            mean = MODELS.build(backbone).expected_input.mean
            assert mean == pytest.approx([255 * x for x in known.mean])
    assert differing

    (tmp_path / 'config.json').write_text('{"pretrained_cfg": {"mean": [0.2, 0.4, 0.6]}}')
    backbone = dict(backbone, model_name=name, pretrained=f'{tmp_path}/model.safetensors')
    model = MODELS.build(config := dict(type='PhotoReID', backbone=backbone))
    assert model.data_preprocessor.mean == pytest.approx([51, 102, 153])
    earlier = MODELS.build(with_stored_description(config, config))  # it recorded no mean
    assert earlier.data_preprocessor.mean == pytest.approx([127.5] * 3)
    (tmp_path / 'config.json').unlink()
    again = MODELS.build(with_stored_description(config, portable_config(config, model)))
    assert again.data_preprocessor.mean == model.data_preprocessor.mean
