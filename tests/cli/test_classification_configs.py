import numpy as np
import pytest

from mmdata_ext.engine import load_config, load_model
from mmdata_ext.engine.loaders import build_loader
from tests.datasets.pcam_files import write_pcam
from tests.support import ROOT, mmdata, read_metrics, run


def test_pcam_learns_generated_patches(tmp_path):
    for stem, count in (('train', 192), ('valid', 33), ('test', 21)):
        write_pcam(tmp_path, stem, count)
    options = [
        f'{p}_dataloader.dataset.skip_integrity_check=True' for p in ('train', 'val', 'test')
    ]
    # Small batches give batch norm's running statistics enough steps to settle.
    options += ['train_dataloader.global_batch_size=8', 'train_cfg.max_epochs=3']
    command = ['train', ROOT / 'configs/pcam.py', '--data-root', tmp_path, '--work-dir', tmp_path]
    assert mmdata(*command, '--cfg-options', *options) == 0
    metrics = read_metrics(tmp_path)
    assert metrics['accuracy'] > 0.9 and metrics['auc'] > 0.95 and metrics['nll'] < 0.5


@pytest.mark.parametrize(
    ('name', 'folder'), [('mnist', 'mnist'), ('fashion_mnist', 'fashion-mnist')]
)
@pytest.mark.slow
def test_two_ranks_count_each_test_image_once(real_data, tmp_path, name, folder):
    for path in (real_data / folder).iterdir():
        (tmp_path / path.name).symlink_to(path)
    path, work_dir = ROOT / f'configs/{name}.py', tmp_path / 'work'
    # An odd count, which a padding sampler would round up.
    options = {
        'train_cfg.max_epochs': 1,
        'train_dataloader.dataset.indices': 128 * 60,
        'val_dataloader.dataset.indices': 1001,
    }
    flags = ['--data-root', tmp_path, '--work-dir', work_dir, '--cfg-options']
    run(ROOT / 'tools/train.py', path, *flags, *(f'{k}={v}' for k, v in options.items()), ranks=2)

    config = load_config(path, str(tmp_path), options)
    model = load_model(config, work_dir).cpu()
    loader = build_loader(config.val_dataloader, 0, False)
    samples = [sample for batch in loader for sample in model.test_step(batch)]
    truth = np.array([sample['pred_score'][sample['gt_label']] for sample in samples])
    right = sum(sample['pred_label'] == sample['gt_label'] for sample in samples)
    assert len(samples) == 1001 and right > 500
    assert read_metrics(work_dir)['accuracy'] == pytest.approx(right / 1001, abs=1e-9)
    assert read_metrics(work_dir)['nll'] == pytest.approx(-np.log(truth).mean(), rel=1e-5)
