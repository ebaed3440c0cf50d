"""Decide once what a run's data is, and give that spec to every dataset that names it."""

from __future__ import annotations

import dataclasses
import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from mmengine.hooks import EarlyStoppingHook
from mmengine.registry import PARAM_SCHEDULERS

from ..annotations.spec import DatasetSpec
from ..annotations.splitter import TEST_SPLITS
from ..core.ranks import from_rank_zero
from ..datasets.published import PublishedDataset
from ..errors import ConfigError, MMDataError, inform, warn
from ..registry import DATASETS, HOOKS, type_of
from ..storage.files import digest
from ..storage.paths import canonical
from ..stream.config import build_dataset
from .config import leaf_datasets, map_datasets
from .history import History, digests_of, place_of
from .several_sets import several_sets

STAGES = ('train', 'val', 'test')
MADE_VAL_SHARE = 0.1

_SHARED = (
    *('spec', 'layout', 'columns', 'placeholders', 'group_by'),
    *('val_share', 'test_share', 'fold', 'merge_val', 'frame_step'),
)
_COMPARED_ROWS = 64

_Key = tuple[str, str]
"""A dataset's ``data_root``, and a digest of what it names there."""


def selector_among(*parts: Any) -> str:
    """The name of what chooses by validation among these hooks and schedulers, or their configs."""
    for part in parts:
        if isinstance(part, list | tuple) or (isinstance(part, Mapping) and 'type' not in part):
            if isinstance(part, Mapping) and part.get('save_best'):
                return 'save_best'
            if name := selector_among(*(part.values() if isinstance(part, Mapping) else part)):
                return name
        elif isinstance(part, Mapping):
            kind = type_of(HOOKS, part) or type_of(PARAM_SCHEDULERS, part)
            if name := 'save_best' if part.get('save_best') else selector_among(kind):
                return name
        elif getattr(part, 'save_best', None):
            return 'save_best'
        else:
            kind = part if isinstance(part, type) else type(part)
            if issubclass(kind, EarlyStoppingHook) or getattr(kind, 'need_val_args', False):
                return kind.__name__
    return ''


def data_key(dataset: Mapping[str, Any]) -> _Key | None:
    """Equal for dataset configs that name the same data. None for one that takes no spec."""
    kind = type_of(DATASETS, dataset)
    if not (isinstance(kind, type) and hasattr(kind, 'spec')):
        return None
    if not any(p.kind is p.VAR_KEYWORD for p in inspect.signature(kind).parameters.values()):
        return None
    prefix = dataset.get('data_prefix')
    prefix = prefix.get('img_path') if isinstance(prefix, Mapping) else prefix
    names = (str(name or '').rstrip('/') for name in (dataset.get('ann_file'), prefix))
    within = digest(kind.TASK, dataset.get('with_label', True), *names)  # type: ignore[attr-defined]
    return canonical(dataset.get('data_root') or ''), within


class RunData:
    """The dataloader configs of a run. Data is read only when a loader that names it is asked for.

    Args:
        loaders: The config of each stage's dataloader, or a loader that is built, or None.
        selector: What chooses by validation. Data with no val then gives one from train.

    Attributes:
        history: That of the checkpoint which the run starts from. Its specs go before fresh ones.
        continues: The run tests or resumes that checkpoint, so it may not contradict those specs.
        specs: Those decided so far.
    """

    def __init__(self, loaders: Mapping[str, Any], selector: str = '') -> None:
        for stage in ('train', 'val'):
            if several_sets(loaders[stage]):
                raise ConfigError(
                    f'{stage}_dataloader takes one set, not a list. Join sets in a ConcatDataset, '
                    'or list them in test_dataloader, where each gets its own figures.'
                )
        self.loaders, self.selector = dict(loaders), selector
        self.history, self.continues = History(), False
        self.specs: dict[_Key, dict[str, Any] | None] = {}
        self._without_val: set[_Key] = set()

    @classmethod
    def of_config(cls, cfg: Mapping[str, Any]) -> RunData:
        parts = map(cfg.get, ('default_hooks', 'custom_hooks', 'param_scheduler'))
        selector = selector_among(*parts) if cfg.get('train_cfg') is not None else ''
        return cls({stage: cfg.get(f'{stage}_dataloader') for stage in STAGES}, selector)

    def loader(self, stage: str) -> Any:
        """A stage's config, with a spec in each dataset. None for a val that the data lacks."""
        loader = map_datasets(self.loaders[stage], lambda leaf: self._with_spec(leaf, stage))
        asked = (leaf for leaf in leaf_datasets(loader) if leaf.get('split') == 'val')
        lacks = stage == 'val' and any(data_key(leaf) in self._without_val for leaf in asked)
        return None if lacks else loader

    def keys_of(self, stage: str) -> set[_Key | None]:
        return set(map(data_key, leaf_datasets(self.loaders[stage])))

    def _with_spec(self, leaf: dict[str, Any], stage: str) -> dict[str, Any]:
        if (key := data_key(leaf)) is None:
            return self._with_val_share(leaf, stage)
        if key not in self.specs:
            self._decide(key)
        if (spec := self.specs[key]) is None:
            return leaf
        leaf = {name: value for name, value in leaf.items() if name not in _SHARED} | {'spec': spec}
        is_divided = key in self.keys_of('train') or key not in self._without_val
        if stage == 'val' and self.selector and is_divided and leaf.get('split') in ('test', None):
            leaf['split'] = 'val'
        return leaf

    def _with_val_share(self, leaf: dict[str, Any], stage: str) -> dict[str, Any]:
        """A published set such as MNIST has no spec: ``val_share`` alone decides its splits."""
        kind, root = type_of(DATASETS, leaf), leaf.get('data_root')
        if not (isinstance(kind, type) and issubclass(kind, PublishedDataset)):
            return leaf
        same = self._leaves(
            lambda own: (type_of(DATASETS, own), own.get('data_root')) == (kind, root)
        )
        share = _stated_by_all(same).get('val_share')
        if self.selector and {'train', 'val'} <= dict(same).keys():
            share = MADE_VAL_SHARE if share is None and self.history.rule > 1 else share
            if stage == 'val' and leaf.get('split') == 'test' and (share or 'val' in kind.FILES):
                leaf = {**leaf, 'split': 'val'}
        return {**leaf, 'val_share': share} if share else leaf

    def _leaves(self, fits: Callable[[dict], bool]) -> list[tuple[str, dict[str, Any]]]:
        """Some of the run's dataset configs, each with its stage. Those for training come last."""
        each = ((stage, leaf_datasets(self.loaders[stage])) for stage in reversed(STAGES))
        return [(stage, leaf) for stage, leaves in each for leaf in leaves if fits(leaf)]

    def _decide(self, key: _Key) -> None:
        leaves = self._leaves(lambda leaf: data_key(leaf) == key)
        stated, named = _stated_by_all(leaves), {leaf.get('split') for _, leaf in leaves}
        # Data with no splits is divided if any of its datasets names one.
        split = next((name for name in reversed(STAGES) if name in named), None)
        base = {name: value for name, value in leaves[-1][1].items() if name not in _SHARED}
        base |= {'split': split, 'pipeline': [], 'lazy_init': True}
        earlier = self._earlier_entry(key, base)
        dataset = self._open(base, stated, earlier)
        if dataset.spec is None:  # a subclass lists its rows by itself
            self.specs[key] = None
            return
        if not earlier and 'spec' not in stated and (spec := self._on_trained_scale(key, dataset)):
            dataset = DATASETS.build(base | {'spec': spec})
        is_tested = any(stage == 'test' and leaf.get('split') != 'val' for stage, leaf in leaves)
        if self.selector and not (self.continues or _has_val(dataset, is_tested)):
            is_wanted = any(s == 'val' and leaf.get('split') != 'train' for s, leaf in leaves)
            if is_wanted and leaves[-1][0] == 'train' and 'val_share' not in stated:
                inform(f'{self.selector} needs data to choose by, so the run sets a val aside.')
                splitting = dataclasses.replace(dataset.spec.splitting, val_share=MADE_VAL_SHARE)
                dataset = DATASETS.build(base | {'spec': dataset.spec.replace(splitting=splitting)})
        own = dataset.spec.to_dict(), _has_val(dataset, is_tested)
        name = earlier['name'] if earlier else place_of(dataset)
        spec, has_val, name = from_rank_zero(lambda: (*own, name))
        self.specs[key] = spec
        self._without_val |= set() if has_val else {key}
        self.history.add_data(dataset, key[1], spec, name)

    def _on_trained_scale(self, key: _Key, dataset: Any) -> DatasetSpec | None:
        """The spec of deep images that are only scored, if the model's scale differs."""
        ranges = (entry['spec'].get('pixel_range') for entry in reversed(self.history.data))
        own, trained = dataset.spec.pixel_range, next(filter(None, ranges), None)
        is_scored = self.continues or key not in self.keys_of('train')
        if not (own and trained and is_scored and own != tuple(trained)):
            return None
        warn(f"The pixels of {key[0]} span {own}, but get the model's range, {tuple(trained)}.")
        return dataset.spec.replace(pixel_range=trained)

    def _open(self, base: dict, stated: dict, earlier: dict[str, Any] | None) -> Any:
        """A dataset that has read nothing yet, under the checkpoint's spec if that applies."""
        if earlier and 'spec' not in stated:
            try:
                dataset = DATASETS.build(base | stated | {'spec': earlier['spec']})
                if dataset.spec == DatasetSpec.load(earlier['spec']):
                    return dataset
            except ConfigError:
                pass
            if self.continues:
                raise ConfigError(
                    f'The config reads {base.get("data_root")} with {stated}, but the checkpoint '
                    f'was trained with {earlier["spec"]}. Leave those arguments out.'
                )
        if self.continues and self.history.rule == 1:
            stated = {'spec': rule_1_spec(base), **stated}
        return DATASETS.build(base | stated)

    def _earlier_entry(self, key: _Key, base: dict) -> dict[str, Any] | None:
        """The checkpoint's entry for this data: it lies where that did, or has the same content."""
        for entry in reversed(self.history.inherited):
            if entry['within'] != key[1]:
                continue
            logging.disable(logging.WARNING)  # under the spec of other data, all would be noise
            try:
                dataset = DATASETS.build(base | {'spec': entry['spec']})
                if dataset.spec and place_of(dataset) == entry['place']:
                    return entry
                trial = {'spec': entry['spec'], 'split': 'train', 'test_mode': False}
                trial |= {'cache': False} if 'cache' in base else {}
                dataset = build_dataset({'dataset': base | trial})
                rows = np.unique(np.linspace(0, len(dataset) - 1, _COMPARED_ROWS).astype(int))
                dataset.triplet_shape = None  # which so few rows may not fill
                if self.history.has('samples', digests_of(dataset.get_subset(rows))).mean() > 0.25:
                    return entry
            except MMDataError:
                continue
            finally:
                logging.disable(logging.NOTSET)
        return None


def rule_1_spec(dataset: Mapping[str, Any]) -> dict[str, Any]:
    """What makes a dataset's config split as in version 0.2."""
    return {'task': type_of(DATASETS, dataset).TASK, 'splitting': {'rule': 1}}


def _has_val(dataset: Any, is_tested: bool) -> bool:
    """Whether there is a val that does not stand in for the run's test."""
    has_test = not dataset.splits.keys().isdisjoint(TEST_SPLITS)
    return 'val' in dataset.splits and (has_test or not is_tested)


def _stated_by_all(leaves: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """The arguments that decide a spec, from whichever of the datasets has each."""
    stated: dict[str, tuple[str, Any]] = {}
    for stage, leaf in leaves:
        for name in (name for name in _SHARED if leaf.get(name) is not None):
            other, value = stated.setdefault(name, (stage, leaf[name]))
            if _comparable(value) != _comparable(leaf[name]):
                raise ConfigError(
                    f'{stage}_dataloader has {name}={leaf[name]!r} and {other}_dataloader has '
                    f'{name}={value!r}, for the same data ({leaf.get("data_root")}). State it '
                    'once: it reaches all datasets of that data.'
                )
    return {name: value for name, (_, value) in stated.items()}


def _comparable(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
