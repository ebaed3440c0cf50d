"""Train a config under both runners, test one checkpoint under both, and write what they did."""

import json
import sys
from pathlib import Path

import mmcv_ops
import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

mmcv_ops.install()

from mmdata_ext.engine import StreamRunner  # noqa: E402
from mmdata_ext.engine.stock import enable_tta  # noqa: E402


class Watch(Hook):
    def __init__(self):
        self.rates, self.outputs = [], []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.rates.append(runner.optim_wrapper.get_lr()['lr'][0])

    def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.outputs += [own.get('pred_score', own.get('pred_feature')).tolist() for own in outputs]


def watched(kind, path, stage, tta=None):
    config, watch = Config.fromfile(path), Watch()
    config.update(
        work_dir=str(path.with_name(f'{kind.__name__}_{stage}')),
        val_dataloader=None,
        val_cfg=None,
        val_evaluator=None,
    )
    if stage == 'test':
        config.load_from = str(path.with_name('weights.pth'))
    if tta == 'flag':
        enable_tta(config)
    elif tta == 'hook':
        plain = config.model
        enable_tta(config)
        config.custom_hooks = [dict(type='PrepareTTAHook', tta_cfg=dict(type=config.model.type))]
        config.model = plain
    runner = kind.from_cfg(config)
    runner.register_hook(watch)
    return getattr(runner, stage)(), watch


if __name__ == '__main__':
    path, found = Path(sys.argv[1]), {}
    for name, kind in (('stock', Runner), ('ours', StreamRunner)):
        model, watch = watched(kind, path, 'train')
        if name == 'stock':
            torch.save({'state_dict': model.state_dict()}, path.with_name('weights.pth'))
        found[name] = {'rates': watch.rates}
        for tta in (None, 'flag', 'hook') if 'mmpretrain' in path.read_text() else (None,):
            scores, watch = watched(kind, path, 'test', tta)
            found[name][f'tta={tta}'] = {key: float(scores[key]) for key in scores}, watch.outputs
    path.with_name('found.json').write_text(json.dumps(found))
