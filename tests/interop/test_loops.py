"""Our loader in other libraries' loops, and their samplers in our runner."""

import importlib
import itertools

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from mmengine.runner import Runner
from torchdata.stateful_dataloader import StatefulDataLoader

from mmdata_ext.engine import StreamRunner, load_config
from mmdata_ext.engine.loaders import build_loader, with_stock_collate
from mmdata_ext.stream import Stream, StreamLoader
from tests.engine.jobs import ranks_that_end_their_threads
from tests.interop import mmcv_ops
from tests.stream.parts import Rows
from tests.support import ROOT, run, write_identities


@pytest.mark.parametrize('taken', range(7))
def test_a_state_means_what_it_means_in_torchdata(taken):
    def later_passes(make):
        old, new = make(), make()
        list(itertools.islice(old, taken))  # the sixth request finds the end of the epoch
        new.load_state_dict(old.state_dict())
        return [[batch['x'].tolist() for batch in new] for _ in range(2)]

    ours = later_passes(lambda: StreamLoader(Stream(Rows(x=range(9)), 2, shuffle=False), 2))
    assert ours == later_passes(lambda: StatefulDataLoader([{'x': x} for x in range(9)], 2))


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []

    def training_step(self, batch):
        self.seen.append((self.global_step, batch['noise'][0]))
        return self.weight.sum()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.filterwarnings('ignore')
@pytest.mark.parametrize('validating', [False, True])
@pytest.mark.parametrize(
    ('saving', 'options'),
    [
        (dict(every_n_train_steps=1), dict(max_epochs=3)),
        (dict(every_n_train_steps=1), dict(max_steps=10)),
        (dict(every_n_train_steps=1), dict(max_epochs=3, limit_train_batches=3)),
        (dict(save_on_train_epoch_end=True), dict(max_epochs=3)),
        (dict(save_on_train_epoch_end=False), dict(max_epochs=3, val_check_interval=2)),
    ],
)
def test_lightning_resumes_on_the_next_batch_from_every_checkpoint(
    tmp_path, saving, options, validating
):
    def fit(checkpoint=None):
        quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
        callbacks = [] if checkpoint else [ModelCheckpoint(tmp_path, save_top_k=-1, **saving)]
        trainer = lightning.Trainer(
            callbacks=callbacks, enable_checkpointing=not checkpoint, **quiet, **options
        )
        model, loaders = Recorder(), [StreamLoader(Stream(Rows(x=range(8)), 2), 2) for _ in 'tv']
        trainer.fit(model, *loaders[: 1 + validating], ckpt_path=checkpoint)
        return model.seen

    whole, checkpoints = fit(), sorted(tmp_path.glob('*.ckpt'))
    assert len({noise for _, noise in whole}) == len(whole) and len(checkpoints) >= 3 * validating
    for checkpoint in checkpoints:
        assert fit(checkpoint) == whole[torch.load(checkpoint)['global_step'] :], checkpoint.name


@pytest.mark.slow
def test_the_lightning_example_on_two_processes_resumes_to_the_same_weights(tmp_path):
    data = write_identities(tmp_path / 'data', 16, 6)

    def train(name, killed=False):
        script = ROOT / 'tests/stream/killed_at.py', ROOT / 'examples/lightning_loop.py'
        env = {'KILL_AT_STEP': '8' * (name == 'broken')}  # of 12, so a resumed run escapes it
        done = run(*script, tmp_path / name, data, 2, ranks=2, env=env, check=not killed)
        assert '2 processes share each batch of 16' in done.stdout or killed
        return torch.load(tmp_path / name / ('last.ckpt' if killed else 'final.ckpt'))

    assert train('broken', killed=True)['global_step'] == 5
    resumed, whole = train('broken')['state_dict'], train('whole')['state_dict']
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_the_lightning_example_leaves_no_gloo_thread_to_race_the_exit(tmp_path):
    script, data = ROOT / 'examples/lightning_loop.py', write_identities(tmp_path / 'data', 16, 6)
    assert ranks_that_end_their_threads(script, tmp_path / 'run', data, 2) == 2


REPEATED = """
custom_imports = dict(imports=['tests.engine.parts', 'mmpretrain.datasets'])
train_dataloader = dict(
    batch_size=8, num_workers=2, sampler=dict(type='mmpretrain.RepeatAugSampler', num_repeats=2),
    dataset=dict(type='ReIDDataset', data_root={root!r}, pipeline=[
        dict(type='LoadImages'), dict(type='RandomPadCrop', padding=2), dict(type='PackBatch')]))
model = dict(type='ReIDModel', backbone=dict(type='DropoutNet'), num_classes='auto')
optim_wrapper = dict(optimizer=dict(type='Adam', lr=0.01))
train_cfg = dict(by_epoch=True, max_epochs=3)
randomness = dict(seed=0)
default_hooks = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=4))
custom_hooks = [dict(type='KillHook')]
"""


@pytest.mark.slow
def test_our_runner_with_repeat_aug_sampler_resumes_to_the_same_weights(tmp_path):
    config = tmp_path / 'repeated.py'
    config.write_text(REPEATED.format(root=str(write_identities(tmp_path / 'data'))))
    arguments = '-m', 'mmdata_ext', 'train', config, '--work-dir', tmp_path / 'broken'
    assert run(*arguments, env={'KILL_AT_STEP': '11'}, check=False).returncode == -9

    def train(name):
        cfg = load_config(config, options={'work_dir': str(tmp_path / name), 'resume': True})
        runner = StreamRunner.from_cfg(cfg)
        assert 8 % len(runner.train_dataloader)
        return runner.train().state_dict()

    torch.testing.assert_close(train('broken'), train('whole'), rtol=0, atol=0)
    logs = ''.join(path.read_text() for path in tmp_path.glob('broken/*/*.log'))
    assert 'Resuming at step 8' in logs and 'not be exact' not in logs


class Shapes(Rows):
    def read_rows(self, rows, keys):
        return self.table.gather(rows)


@pytest.mark.parametrize(
    'parts',
    [
        dict(sampler=dict(type='mmpretrain.RepeatAugSampler')),
        dict(
            sampler=dict(type='DefaultSampler'),
            batch_sampler=dict(type='AspectRatioBatchSampler', _scope_='mmdet'),
        ),
    ],
)
def test_openmmlabs_samplers_give_the_batches_of_mmengines_loader(parts):
    mmcv_ops.install()
    importlib.import_module('mmpretrain.datasets'), importlib.import_module('mmdet.datasets')
    dataset = Shapes(row=range(30), width=np.arange(30) % 3, height=[1] * 30)
    config = dict(dataset=dataset, batch_size=4, **parts)
    theirs, ours = (
        Runner.build_dataloader(config, 5),
        build_loader(with_stock_collate(config), 5, True),
    )
    for epoch in (0, 1, 7, 2):
        theirs.batch_sampler.sampler.set_epoch(epoch)
        ours.set_epoch(epoch)
        assert list(ours) == list(theirs)
