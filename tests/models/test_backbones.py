import pytest
import torch
from mmengine.logging import HistoryBuffer
from safetensors.torch import save_file
from torch import nn

from mmdata_ext.errors import ConfigError, DataError, MissingFileError
from mmdata_ext.models import ConvNet, ReIDModel, ResNet
from mmdata_ext.models.backbones.base import feature_width
from mmdata_ext.models.backbones.pooling import average_to_grid, pool_features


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


@pytest.mark.parametrize('size', [(8, 4), (6, 6), (7, 5), (2, 9), (1, 1)])
@pytest.mark.parametrize('grid', [(1, 1), (4, 1), (3, 3), (5, 5)])
def test_averaging_to_a_grid_equals_adaptive_pooling_and_does_not_use_it(size, grid):
    maps, scale = torch.randn(2, 3, *size, requires_grad=True), torch.randn(2, 3, *grid)
    ours, theirs = average_to_grid(maps, *grid), nn.functional.adaptive_avg_pool2d(maps, grid)
    gradients = [torch.autograd.grad((pooled * scale).sum(), maps) for pooled in (ours, theirs)]
    exact = {'rtol': 0, 'atol': 0} if (size, grid) == ((8, 4), (4, 1)) else {}  # reid_triplet's
    torch.testing.assert_close((ours, gradients[0]), (theirs, gradients[1]), **exact)
    assert 'Adaptive' not in str(ours.grad_fn)


def test_frozen_stages_keep_their_weights_and_statistics():
    net = ResNet(18, frozen_stages=2).train()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    net(torch.rand(2, 3, 64, 64)).square().sum().backward()
    torch.optim.SGD(net.parameters(), 0.1).step()
    changed = [name for name, value in net.state_dict().items() if not value.equal(before[name])]
    assert {name.partition('.')[0] for name in changed} == {'layer3', 'layer4'}


def test_a_released_backbone_brings_its_mean_only_when_asked():
    backbone, asking = dict(type='ResNet', depth=18), dict(mean='pretrained', std='pretrained')
    assert ReIDModel(backbone, 3).data_preprocessor.std == (255,)
    assert ReIDModel(backbone, 3, data_preprocessor=asking).data_preprocessor.std[0] == 58.395
    with pytest.raises(ConfigError, match='ConvNet does not say'):
        ReIDModel(dict(type='ConvNet'), 3, data_preprocessor=asking)


def test_init_cfg_reads_our_checkpoints_and_runs_no_code(tmp_path):
    def started(whole=None, part=None):
        model = ReIDModel(dict(type='ConvNet', widths=[4], init_cfg=part), 3, init_cfg=whole)
        model.init_weights()
        return model

    saved, path = started(), str(tmp_path / 'iter_1.pth')
    logs = {'log_scalars': {'loss': HistoryBuffer([1.0], [1])}}
    torch.save({'state_dict': saved.state_dict(), 'message_hub': logs}, path)
    start = dict(type='Pretrained', checkpoint=path)
    torch.testing.assert_close(started(start).state_dict(), saved.state_dict(), rtol=0, atol=0)
    partly = started(part={**start, 'prefix': 'backbone'})
    torch.testing.assert_close(partly.backbone.state_dict(), saved.backbone.state_dict())
    assert not partly.classifier.weight.equal(saved.classifier.weight)
    with pytest.raises(ConfigError, match='prefix'):
        started(part=start)
    torch.save({'state_dict': saved.state_dict(), 'hook': print}, path)
    with pytest.raises(DataError, match='could run code'):
        started(start)
