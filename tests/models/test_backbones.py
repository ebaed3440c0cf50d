import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from mmdata_ext.errors import ConfigError, DataError, MissingFileError
from mmdata_ext.models import ConvNet, ReIDModel, ResNet
from mmdata_ext.models.backbones import feature_width, pool_features


@pytest.mark.parametrize('size', [(1, 1), (28, 28), (65, 33)])
@pytest.mark.parametrize(('options', 'width'), [({'grid': (3, 2)}, 48), ({'embedding': 5}, 5)])
def test_convnet_gives_its_stated_width_for_any_image_size(size, options, width):
    net = ConvNet(widths=(4, 8), **options)
    assert net(torch.rand(2, 3, *size)).shape == (2, width) == (2, feature_width(net))


def test_convnet_names_the_channels_it_needs():
    with pytest.raises(ConfigError, match='in_channels=1'):
        ConvNet()(torch.rand(2, 1, 8, 8))


def test_finding_a_foreign_backbones_width_leaves_it_as_it_was():
    net = nn.Sequential(nn.Conv2d(1, 7, 9, 9), nn.BatchNorm2d(7))
    assert feature_width(net) == 7
    assert net.training and net[1].num_batches_tracked == 0
    assert pool_features((None, torch.arange(8.0).view(1, 2, 2, 2))).tolist() == [[1.5, 5.5]]


@pytest.mark.parametrize(('last_stride', 'size'), [(1, (4, 2)), (2, (2, 1))])
def test_resnet_last_stride_and_batch_norm(last_stride, size):
    net = ResNet(18, last_stride).train()
    assert net(torch.rand(2, 3, 64, 32)).shape == (2, 512, *size)
    assert net.layer4[1].bn2.num_batches_tracked == 1


@pytest.mark.parametrize('kind', ['plain.pth', 'mmengine.pth', 'model.safetensors'])
def test_pretrained_weights_survive_the_models_initialisation(tmp_path, kind):
    weights, path = ResNet(18).state_dict(), tmp_path / kind
    saved = {**weights, 'fc.weight': torch.zeros(1000, 512)}
    if kind == 'mmengine.pth':
        saved = {'state_dict': {f'backbone.{name}': value for name, value in weights.items()}}
    (save_file if kind.endswith('safetensors') else torch.save)(saved, path)
    model = ReIDModel(dict(type='ResNet', depth=18, last_stride=1, pretrained=str(path)), 3)
    model.init_weights()
    torch.testing.assert_close(model.backbone.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize(('saved', 'built'), [(18, 34), (34, 18)])
def test_weights_of_another_depth_are_refused(tmp_path, saved, built):
    net = ResNet(built, pretrained=str(tmp_path / 'weights.pth'))
    with pytest.raises(MissingFileError):
        net.init_weights()
    torch.save(ResNet(saved).state_dict(), net.pretrained)
    with pytest.raises(DataError, match='Check the depth'):
        net.init_weights()
