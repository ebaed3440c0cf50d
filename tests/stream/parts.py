"""Small datasets and samplers, in a module that spawned workers can import."""

import os
import signal
import time

import numpy as np
import torch
from mmengine.dist import get_dist_info
from mmengine.registry import DATA_SAMPLERS, FUNCTIONS

from mmdata_ext.datasets import ReIDDataset, Table, TableDataset
from mmdata_ext.keys import uniform


class Rows(TableDataset):
    """The given columns, and ``noise`` that tells each slot's key."""

    reads_on_threads = True

    def __init__(self, classes=None, pipeline=(), **columns):
        self.columns, self.announced = columns, []
        super().__init__(metainfo=classes and dict(classes=classes), pipeline=list(pipeline))

    def load_data_list(self):
        return Table({name: np.asarray(values) for name, values in self.columns.items()})

    def read_rows(self, rows, keys):
        return {**super().read_rows(rows, keys), 'noise': uniform(keys)}

    def expect_rows(self, rows, window=None):
        self.announced.append((rows.tolist(), window))


class People(ReIDDataset):
    """Identities with no files."""

    def __init__(self, sizes, triplets=None, pipeline=(), **columns):
        labels = np.repeat(np.arange(len(sizes)), sizes)
        self.columns = {'gt_label': 10 * labels + 5, 'camera': labels * 0 - 1, **columns}
        super().__init__(triplets, data_root='nowhere', pipeline=list(pipeline))

    def load_data_list(self):
        return Table({name: np.asarray(values) for name, values in self.columns.items()})

    def read_column(self, name):
        return self.table.column(name) if name == 'shard' else super().read_column(name)


class Pictures:
    """Not ours: items large enough for shared memory, with a draw from each global generator."""

    def __init__(self, size=40, trouble=None):
        self.size, self.trouble, self.gain = size, trouble, 1

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if index == 20 and self.trouble == 'die':
            os.kill(os.getpid(), signal.SIGKILL)
        if index == 20 and self.trouble == 'stall':
            time.sleep(600)
        if index == 20 and self.trouble == 'raise':
            raise KeyError('no such picture')
        return {
            'img': torch.full((64, 64, 3), float(index * self.gain)),
            'draws': np.array([np.random.rand(), torch.rand(1).item()]),
            'index': index,
        }


@DATA_SAMPLERS.register_module(force=True)
class RestlessSampler:
    """Its generator runs on from pass to pass, and it shares out the rows by itself."""

    def __init__(self, dataset, seed):
        self.dataset, self.random = dataset, np.random.default_rng(seed)
        self.rank, self.world_size = get_dist_info()

    def __len__(self):
        return len(self.dataset) // self.world_size

    def __iter__(self):
        order = self.random.permutation(len(self.dataset))[: len(self) * self.world_size]
        return iter(order[self.rank :: self.world_size].tolist())


@DATA_SAMPLERS.register_module(force=True)
class SameParityBatches:
    """As mmdet groups by aspect ratio. It drops what is left, so its length is only a guess."""

    def __init__(self, sampler, batch_size):
        self.sampler, self.batch_size = sampler, batch_size

    def __len__(self):
        return len(self.sampler) // self.batch_size

    def __iter__(self):
        waiting = [[], []]
        for index in self.sampler:
            waiting[index % 2].append(index)
            if len(waiting[index % 2]) == self.batch_size:
                yield waiting[index % 2]
                waiting[index % 2].clear()


@FUNCTIONS.register_module(force=True)
def blend(items, names=('noise',)):
    """A collate function that draws, as those for mixup do."""
    return [np.random.rand(), *([item[name] for item in items] for name in names)]


@FUNCTIONS.register_module(force=True)
def set_gain(worker_id, gain):
    torch.utils.data.get_worker_info().dataset.gain = gain
