"""Read all of a config's data before a job does."""

from __future__ import annotations

import contextlib
import copy
import logging
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope

from ..datasets import ReIDDataset, StemDataset
from ..datasets.triplets import TripletShape
from ..engine.config import leaf_datasets
from ..engine.loaders import build_dataset, build_loader, custom_part
from ..errors import ConfigError, MMDataError
from ..registry import DATASETS
from ..stream.source import Source
from ..transforms.batch import count_rows
from .check_images import ImageSplit, holds_images
from .check_songs import SongSplit
from .findings import DataReport


def check_data(cfg: Config) -> DataReport:
    """Read every sample of the train, val and test datasets, and list what is wrong."""
    loaders = {
        s: cfg[f'{s}_dataloader'] for s in ('train', 'val', 'test') if cfg.get(f'{s}_dataloader')
    }
    if not loaders:
        raise ConfigError(f'{cfg.filename} has no dataloader, so there is nothing to check.')
    if 'val' in loaders and loaders['val'].get('dataset') == loaders.get('test', {}).get('dataset'):
        del loaders['val']
    report = DataReport()
    train: Any = None
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        for split, loader in loaders.items():
            with _recording(report, split):
                survey = _survey(split, loader, _uses_cameras(cfg, split), report)
                if split == 'train':
                    train = survey
                elif survey and type(survey) is type(train):
                    survey.compare_with(train)
                if report.has_errors(split):
                    continue
                # The faults are listed by now. What else is logged, as by packing, is no fault.
                with _recording(report, split, loudest='note'):
                    _try_loader(split, loader, report, whole=survey is None)
    return report


@contextlib.contextmanager
def _recording(report: DataReport, split: str, loudest: str = 'warning') -> Iterator[None]:
    """Turn what the readers log or raise into findings."""

    def add(severity: str, kind: str, text: str) -> None:
        if not any(text in finding.items for finding in report.findings):
            report.add(severity, kind, split, [text])

    def record(entry: logging.LogRecord) -> bool:
        text = entry.getMessage()
        if entry.levelno >= logging.INFO and not text.startswith('Skipped: '):
            add(loudest if entry.levelno >= logging.WARNING else 'note', 'message', text)
        return False

    logger = MMLogger.get_current_instance()
    logger.filters.insert(0, record)  # first, so that the innermost recording wins
    try:
        yield
    except MMDataError as error:
        add('error', 'unusable', ' '.join(str(error).splitlines()))
    finally:
        logger.removeFilter(record)


def _uses_cameras(cfg: Config, split: str) -> bool:
    metrics = cfg.get(f'{split}_evaluator') or []
    metrics = metrics.get('metrics', [metrics]) if isinstance(metrics, dict) else metrics
    return all(metric.get('use_cameras', True) for metric in metrics)


def _is_a(leaf: dict, base: type) -> bool:
    kind = leaf.get('type')
    kind = DATASETS.get(kind) if isinstance(kind, str) else kind
    return isinstance(kind, type) and issubclass(kind, base)


def _without_cache(loader: dict) -> dict:
    """A cache would be filled for nothing, and would stop at the first broken file."""
    loader = copy.deepcopy(loader)
    for leaf in leaf_datasets(loader.get('dataset')):
        if _is_a(leaf, ReIDDataset) and leaf.get('cache') in (True, 'auto'):
            leaf['cache'] = False
    return loader


def _survey(split: str, loader: dict, use_cameras: bool, report: DataReport) -> Any:
    """Returns None for a dataset that only its own loader can read."""
    loader = _without_cache(loader)
    leaves = list(leaf_datasets(loader.get('dataset')))
    if leaves and all(_is_a(leaf, StemDataset) for leaf in leaves):
        songs = SongSplit(
            split, [DATASETS.build({**leaf, 'lazy_init': True}) for leaf in leaves], report
        )
        report.splits[split] = songs.counts()
        return songs

    # Too few identities for the sampler must not hide the other faults.
    samplers = [leaf.pop('triplet_sampler', None) for leaf in leaves if _is_a(leaf, ReIDDataset)]
    dataset = build_dataset(loader)
    if hasattr(dataset, 'make_loader'):
        return None
    source = Source(dataset)
    if not all(map(holds_images, source.leaves)):
        return None
    images = ImageSplit(split, source, report)
    report.splits[split] = images.counts()
    images.check_duplicates(use_cameras)
    if images.is_reid and split != 'train':
        images.check_queries(use_cameras)
    if any(samplers) or (loader.get('batch_size') or loader.get('global_batch_size') or 1) > 1:
        with _recording(report, split):
            images.try_mixed_sizes()
    if any(samplers):
        shape = TripletShape.parse(next(filter(None, samplers)))
        images.check_identity_sizes(shape.ins_per_id)
        with _recording(report, split):
            shape.check(report.splits[split]['identities'])
    return images


def _try_loader(split: str, loader_cfg: dict, report: DataReport, whole: bool) -> None:
    """Run the pipeline as a job would: on one batch, or on all if nothing has read them yet."""
    loader_cfg = {**_without_cache(loader_cfg), 'num_workers': 0}
    if custom_part(loader_cfg):
        loader_cfg = {'dataset': loader_cfg['dataset'], 'batch_size': loader_cfg.get('batch_size')}
    if whole:
        batches = build_loader(loader_cfg, 0, training=False)
        report.splits[split] = {'samples': sum(map(count_rows, batches))}
    else:
        next(iter(build_loader(loader_cfg, 0, training=split == 'train')))
