"""Four jobs that write files, each with a way to see what it has saved and what it ended with."""

import os
import shutil
import sys

import numpy as np

from mmdata_ext import Stream
from mmdata_ext.cli import main
from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.inference import Embeddings


def run_command(arguments, cache, output):
    """The body of a child process. A pipe takes its output, which a full disk would cut."""
    os.environ['MMDATA_CACHE'] = str(cache)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    sys.exit(main(list(map(str, arguments))))


class Job:
    """Writes below ``folder``. ``saved`` is what no later kill or full disk may take away."""

    def __init__(self, folder, data, model):
        self.folder, self.data, self.model = folder, data, model

    def reset(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def saved(self):
        return set()


class Train(Job):
    def arguments(self):
        options = ['train_cfg.max_iters=8', 'default_hooks.checkpoint.interval=1']
        options += ['train_dataloader.dataset.triplet_sampler.num_ids=2']
        flags = ['--data-root', self.data, '--work-dir', self.folder / 'run', '--resume']
        return ['train', 'reid_triplet', *flags, '--cfg-options', *options]

    def saved(self):
        steps = [int(path.stem[5:]) for path in self.folder.glob('run/iter_*.pth')]
        return set(range(max(steps, default=0)))

    def result(self):
        weights = load_checkpoint(self.folder / 'run/iter_8.pth')['state_dict']
        metrics = (self.folder / 'run/metrics.json').read_text()
        return metrics, {name: weight.numpy().tobytes() for name, weight in weights.items()}


class Pack(Job):
    def arguments(self):
        return ['pack', self.data, '--out', self.folder / 'shards', '--shard-size', '0.02']

    def result(self):
        found = []
        for split in ('train', 'test'):
            dataset = ReIDDataset(
                data_root=self.folder / 'shards', split=split, pipeline=[dict(type='LoadImages')]
            )
            batch = Stream(dataset, len(dataset), shuffle=False)[0]
            found += [np.asarray(batch[name]).tobytes() for name in ('img', 'gt_label')]
        return found


class Cache(Job):
    """Browsing builds the image cache, and draws a batch from it."""

    def arguments(self):
        whole = 'train_dataloader.dataset.triplet_sampler.ins_per_id=6'
        flags = ['--data-root', self.data, '--out', self.folder / 'batch.png']
        return ['browse', 'reid_triplet', *flags, '--cfg-options', whole]

    def result(self):
        assert list(self.folder.glob('cache/images/*'))
        return (self.folder / 'batch.png').read_bytes()


class Enroll(Job):
    def reset(self):
        super().reset()
        shutil.copy(self.model / 'gallery.npz', self.folder)

    def arguments(self):
        return ['enroll', self.model, self.data, '--gallery', self.folder / 'gallery.npz']

    def saved(self):
        return set(Embeddings.load(self.folder / 'gallery.npz').paths)

    def result(self):
        entries = Embeddings.load(self.folder / 'gallery.npz')
        return dict(zip(entries.paths, zip(entries.names, map(bytes, entries.features))))
