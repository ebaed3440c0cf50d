"""The peers' own loaders, set up as their published configs do."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import pickle
import runpy
import sys
import types
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset, DefaultSampler, default_collate, pseudo_collate
from mmengine.registry import DATASETS, DefaultScope
from torch.utils.data import DataLoader

from . import data
from .measure import Job, reading

# Before mmpretrain or mmdet load, since mmcv looks for its operators only once.
runpy.run_path(str(Path(__file__).parents[1] / 'tests/interop/mmcv_ops.py'))['install']()

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


class ListDataset(BaseDataset):
    def __init__(self, rows: list[dict], pipeline: list) -> None:
        self.rows = rows
        super().__init__(pipeline=pipeline)

    def load_data_list(self) -> list[dict]:
        return list(vars(self).pop('rows'))


def stock_loader(
    dataset: Any, batch_size: int, workers: int = 0, collate: Any = pseudo_collate
) -> DataLoader:
    return DataLoader(
        dataset,
        batch_size,
        sampler=DefaultSampler(dataset, seed=0),
        collate_fn=collate,
        num_workers=workers,
        persistent_workers=workers > 0,
    )


def build_in(scope: str, **config: Any) -> Any:
    with DefaultScope.overwrite_default_scope(scope):
        return DATASETS.build(config)


def mmpretrain_preprocessor() -> Any:
    from mmpretrain.models import ClsDataPreprocessor

    return ClsDataPreprocessor(mean=[73.0], std=[90.0])


def mmpretrain_fashion(root: str) -> Job:
    pipeline = [dict(type='PackInputs')]
    dataset = build_in(
        'mmpretrain', type='FashionMNIST', data_root=root, split='train', pipeline=pipeline
    )
    return reading(stock_loader(dataset, 128, collate=default_collate), mmpretrain_preprocessor())


def torchvision_fashion(root: str) -> Job:
    from torchvision import datasets, transforms

    class Flat(datasets.FashionMNIST):
        raw_folder = root

    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.286, 0.353)])
    return reading(DataLoader(Flat(root, transform=steps), 128, shuffle=True))


def grain_fashion(images: np.ndarray, labels: np.ndarray) -> Job:
    import grain

    pairs = grain.MapDataset.range(len(images)).shuffle(0).map(lambda i: (images[i], labels[i]))
    loader = pairs.batch(128).to_iter_dataset(grain.ReadOptions(0, 0))
    return reading(loader, lambda batch: torch.from_numpy(batch[0]).float().sub_(73).div_(90))


def torchvision_pcam(root: Path, to_float: bool) -> Job:
    from torchvision import datasets, transforms

    steps = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
    if to_float:
        steps += [
            transforms.ToTensor(),
            transforms.Normalize(np.divide(MEAN, 255), np.divide(STD, 255)),
        ]
    else:
        steps.append(transforms.PILToTensor())
    dataset = datasets.PCAM(root, transform=transforms.Compose(steps))
    return reading(DataLoader(dataset, 128, shuffle=True))


def mmdet_reid(workers: int = 0, **arguments: Any) -> Job:
    steps = [
        dict(type='LoadImageFromFile', to_float32=True),
        dict(type='Resize', scale=(128, 256), keep_ratio=False, clip_object_border=False),
        dict(type='RandomFlip', prob=0.5, direction='horizontal'),
    ]
    pipeline = [
        dict(type='TransformBroadcaster', share_random_params=False, transforms=steps),
        dict(type='PackReIDInputs', meta_keys=('flip', 'flip_direction')),
    ]
    dataset = build_in('mmdet', type='ReIDDataset', pipeline=pipeline, **arguments)
    from mmdet.models import ReIDDataPreprocessor

    finish = ReIDDataPreprocessor(mean=MEAN, std=STD, to_rgb=True)
    return reading(stock_loader(dataset, 1, workers), finish)


def _skip_init(package: str) -> None:
    """Let a package's modules import without its ``__init__``, which pulls in its trainer."""
    spec = importlib.util.find_spec(package)
    if spec is None:
        raise ModuleNotFoundError(f'No module named {package!r}', name=package)
    sys.modules[package] = importlib.util.module_from_spec(spec)


def make_bytesep_importable() -> None:
    _skip_init('bytesep')
    lightning = types.ModuleType('pytorch_lightning.core.datamodule')
    vars(lightning)['LightningDataModule'] = object  # the base of a class that is not used here
    sys.modules[lightning.__name__] = lightning


def bytesep_audio(songs: list[Path], samples: int, batch_size: int) -> Job:
    make_bytesep_importable()
    from bytesep.data import augmentors, batch_data_preprocessors, data_modules, samplers

    names, index = data.SOURCES, songs[0].parent.with_name('index.pkl')
    starts = range(0, data.SONG_SAMPLES - samples, data.SAMPLE_RATE // 10)
    segments = {
        name: [dict(hdf5_path=p, key_in_hdf5=name, begin_sample=s) for p in songs for s in starts]
        for name in names
    }
    index.write_bytes(pickle.dumps(segments))
    with contextlib.redirect_stdout(io.StringIO()):
        sampler = samplers.SegmentSampler(
            index, names, names[:1], samples, True, dict.fromkeys(names, 2), batch_size, 1000
        )
    gains = {name: dict(lower_db=-6, higher_db=6) for name in names}
    augmentor = augmentors.Augmentor(dict(magnitude_scale=gains, swap_channel={}, flip_axis={}))
    dataset = data_modules.Dataset(names, names[:1], False, 2, augmentor, samples)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=data_modules.collate_fn)
    mix = batch_data_preprocessors.MixtureTargetBatchDataPreprocessor(names, names[:1])
    return reading(loader, mix)


def torchreid_rank(query: np.ndarray, gallery: np.ndarray, *labels: np.ndarray) -> Job:
    for package in ('torchreid', 'torchreid.reid'):
        _skip_init(package)
    from torchreid.reid.metrics import compute_distance_matrix, evaluate_rank

    def job() -> Any:
        distances = compute_distance_matrix(torch.tensor(query), torch.tensor(gallery), 'cosine')
        return evaluate_rank(distances.numpy(), *labels, use_cython=False)

    return job
