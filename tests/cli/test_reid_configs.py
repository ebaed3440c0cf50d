import json
import shutil

import pytest
import torch

from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.datasets.pedestrians import generated_root
from mmdata_ext.engine.checkpoints import find_checkpoint
from mmdata_ext.models import ResNet
from tests.support import mmdata, write_identities


def train(config, work_dir, *options, data_root=None):
    source = ['--data-root', data_root] if data_root else []
    assert mmdata('train', config, '--work-dir', work_dir, *source, '--cfg-options', *options) == 0
    return json.loads((work_dir / 'metrics.json').read_text())


@pytest.mark.slow
def test_the_main_config_gains_30_points_on_the_generated_set(tmp_path):
    frozen = 'optim_wrapper.optimizer.lr=0'
    untrained = train('reid_triplet', tmp_path / 'before', 'train_cfg.max_iters=2', frozen)
    trained = train('reid_triplet', tmp_path / 'after', 'train_cfg.max_iters=120')
    assert trained['mAP'] > untrained['mAP'] + 0.3


def test_the_main_config_takes_a_small_folder_of_identities(tmp_path):
    folder = write_identities(tmp_path / 'people', identities=12, images=3)
    metrics = train('reid_triplet', tmp_path / 'run', 'train_cfg.max_iters=3', data_root=folder)
    assert {'rank1', 'rank5', 'rank10', 'mAP', 'mINP'} <= metrics.keys()


@pytest.mark.slow
def test_the_omniglot_config_soon_beats_raw_pixels(tmp_path, real_data):
    folder = shutil.copytree(real_data / 'omniglot', tmp_path / 'omniglot')
    options = 'train_cfg.max_iters=120', 'train_dataloader.dataset.cache=False'
    metrics = train('reid_omniglot', tmp_path / 'run', *options, data_root=folder)
    assert metrics['rank1'] > 0.5 and metrics['mAP'] > 0.25  # raw pixels: 0.35 and 0.09


@pytest.mark.slow
def test_the_resnet50_recipe_runs_a_few_steps_from_a_weights_file(tmp_path):
    root = tmp_path / 'market'
    for folder, stride in (('bounding_box_train', 3), ('query', 2), ('bounding_box_test', 2)):
        (root / folder).mkdir(parents=True)
        identities = '000[12]' if 'train' in folder else '0201'
        for path in sorted((generated_root() / folder).glob(f'{identities}_*'))[::stride]:
            shutil.copy(path, root / folder)
    weights = ResNet(50).state_dict()
    torch.save(weights, tmp_path / 'imagenet.pth')
    metrics = train(
        'reid_market1501_resnet50',
        tmp_path / 'run',
        f'model.backbone.pretrained={tmp_path / "imagenet.pth"}',
        'train_dataloader.dataset.triplet_sampler.num_ids=2',
        'train_dataloader.dataset.triplet_sampler.ins_per_id=2',
        'train_dataloader.num_workers=0',
        'val_dataloader.num_workers=0',
        'train_cfg.max_epochs=1',
        data_root=root,
    )
    assert 'mAP' in metrics
    trained = load_checkpoint(find_checkpoint(tmp_path / 'run'))['state_dict']
    assert 0 < (trained['backbone.conv1.weight'] - weights['conv1.weight']).abs().max() < 1e-3
