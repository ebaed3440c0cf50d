"""Under torchrun: train on each kind of pipeline, then again from a mid-epoch checkpoint."""

import json
import sys
from pathlib import Path

from mmengine.config import Config
from mmengine.dist import barrier
from mmengine.hooks import Hook

from mmdata_ext.engine import StreamRunner
from mmdata_ext.engine.distributed import end_process_group
from tests.adapters import sources


class Recorder(Hook):
    def __init__(self):
        self.train, self.val = [], []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.train.append(data_batch['number'].tolist())

    def before_val_iter(self, runner, batch_idx, data_batch=None):
        self.val += data_batch['number'].tolist()


def train(kind, work_dir, resume=False):
    dataset = dict(
        type='GrainDataset',
        source='tests.adapters.sources:records',
        arguments=dict(kind=kind),
        metainfo=dict(classes=['red', 'green', 'blue']),
        pipeline=[dict(type='RandomFlipImages'), dict(type='PackBatch', keep=['number'])],
        **sources.RECORD_KINDS[kind],
    )
    backbone = dict(type='ConvNet', widths=[4], dropout=0.3)
    config = dict(
        work_dir=str(work_dir),
        launcher='pytorch',
        resume=resume,
        randomness=dict(seed=5),
        model=dict(type='Classifier', backbone=backbone, num_classes='auto'),
        train_dataloader=dict(dataset=dataset, batch_size=3),
        val_dataloader=dict(dataset=dataset, batch_size=5),
        val_evaluator=dict(type='ClassificationMetric'),
        optim_wrapper=dict(optimizer=dict(type='Adam', lr=0.05)),
        train_cfg=dict(by_epoch=True, max_epochs=3, val_interval=3),
        val_cfg=dict(),
        default_hooks=dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=6)),
        visualizer=dict(type='Visualizer'),
    )
    runner, recorder = StreamRunner.from_cfg(Config(config)), Recorder()
    runner.register_hook(recorder)
    runner.train()
    (work_dir / f'seen{runner.rank}.json').write_text(json.dumps(vars(recorder)))
    barrier()
    return runner


if __name__ == '__main__':
    for kind in sys.argv[2:]:
        folder = Path(sys.argv[1], kind)
        train(kind, folder / 'whole')
        runner = train(kind, folder / 'resumed', str(folder / 'whole' / 'iter_6.pth'))
    end_process_group(runner)
