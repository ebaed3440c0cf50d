"""A trained model's architecture, preprocessing and class names, as plain data in its checkpoint.

MMEngine also stores the config, but as Python source, which could run anything when it is read.
"""

from __future__ import annotations

import dataclasses
import inspect
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from mmengine.registry import Registry
from torch import nn

from ..codecs.checkpoints import run_record, weights_of
from ..datasets.foreign import BatchSource, adapt
from ..datasets.source import Source
from ..errors import ConfigError, DataError, import_extra, warn
from ..keys import borrowed_globals
from ..matching.preprocessing import differing_steps
from ..models import PhotoReID, ReIDModel, portable_config
from ..models.backbones.osnet import osnet_arguments
from ..registry import MODELS, TRANSFORMS
from ..storage.files import StrPath
from .checkpoints import fill_in
from .config import leaf_datasets
from .history import datasets_in

FORMAT_VERSION = 2
PASS_CONFIG = 'Pass the config that it was trained with: --config FILE, or config= in Python.'

# A recipe of version 1 omits the defaults of its time. One of version 2 states them.
_DEFAULTS_OF_V1 = {'ResizeImages': {'shrink': 'area'}, 'ResizeShortEdge': {'shrink': 'area'}}
_OWN_SCOPES = ('mmdata_ext', 'mmengine', 'mmcv')
_PEER_SCOPES = ('mmpretrain', 'mmdet')


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What it takes to use a checkpoint's weights.

    Attributes:
        model: The model's config, with no ``'auto'`` left.
        scope: The config's ``default_scope``.
        pipeline: The transforms of the test data. None if the config has no test or val data.
        normalisation: The ``data_preprocessor``, as the config states it.
        classes: The name of each label.
        image_shape: Of the dataset's images, if it holds them as arrays and not as files.
        pixel_range: Black and white in files of more than 8 bits, as in the training data.
    """

    model: dict[str, Any]
    scope: str | None
    pipeline: list[Any] | None
    normalisation: dict[str, Any] | None
    classes: list[str] = dataclasses.field(default_factory=list)
    image_shape: tuple[int, ...] | None = None
    pixel_range: tuple[float, float] | None = None

    @classmethod
    def of_config(cls, cfg: Any, facts: Mapping[str, Any]) -> Recipe:
        model = dict(fill_in(cfg['model'], facts))
        if cfg.get('data_preprocessor'):
            model.setdefault('data_preprocessor', cfg['data_preprocessor'])
        dataset = evaluation_dataset(cfg)
        pipeline = None if dataset is None else list(dataset.get('pipeline') or ())
        return cls(model, cfg.get('default_scope'), pipeline, model.get('data_preprocessor'))

    @classmethod
    def stored_in(cls, checkpoint: dict[str, Any], path: StrPath) -> Recipe | None:
        """The checkpoint's own recipe, if it has one. Call :meth:`check_names` before building."""
        stored = run_record(checkpoint).get('recipe')
        if stored is None:
            return None
        try:
            if stored['version'] > FORMAT_VERSION:
                raise DataError(f'{path} was written by a newer mmdata_ext. Upgrade to use it.')
            stored = {'pixel_range': None, **stored}
            recipe = cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})
            parts = recipe.model, *(recipe.pipeline or ())
            if all(isinstance(part, dict) for part in parts) and len(recipe.image_shape or ()) != 1:
                for step in recipe.pipeline or () if stored['version'] == 1 else ():
                    step |= _DEFAULTS_OF_V1.get(str(step.get('type')).split('.')[-1], {}) | step
                return recipe
        except (KeyError, TypeError):
            pass
        raise DataError(f'The description of the model in {path} is damaged.')

    @classmethod
    def required_of(cls, checkpoint: dict[str, Any], path: StrPath) -> Recipe:
        """The checkpoint's own recipe, which is safe to build."""
        if (stored := cls.stored_in(checkpoint, path)) is not None:
            stored.check_names(path)
            return stored
        if osnet_arguments(weights_of(checkpoint)):
            raise ConfigError(
                f"{path} holds torchreid's weights. Make a MODEL of them first: "
                f'mmdata import {path} --out model.pth'
            )
        raise ConfigError(
            f'{path} does not describe its model, as checkpoints of earlier versions and of '
            f'other programs do not. {PASS_CONFIG}'
        )

    def check_names(self, path: StrPath) -> None:
        """Refuse what a registry would import by name, since that could be any function."""
        parts = (self.model, MODELS), (self.pipeline, TRANSFORMS), ({'_scope_': self.scope}, MODELS)
        for node, registry in parts:
            for name in _unregistered(node, registry, self.scope):
                raise ConfigError(
                    f'{path} asks for {name}, but a model file may only name parts that are '
                    f'registered. {PASS_CONFIG}'
                )

    @property
    def preprocessing(self) -> str:
        """Everything between a file and the network, as JSON. Equal settings give equal text."""
        steps = [_canonical(step, TRANSFORMS, self.scope) for step in self.pipeline or ()]
        for step in steps:
            step.pop('keep', None)  # columns beside the pixels
        normalisation = {'type': 'ImagePreprocessor', **(self.normalisation or {})}
        steps.append(_canonical(normalisation, MODELS, self.scope))
        return json.dumps(steps, sort_keys=True)


def evaluation_dataset(cfg: Any) -> dict[str, Any] | None:
    """The config of the first test dataset, or else of the first val dataset."""
    loader = cfg.get('test_dataloader') or cfg.get('val_dataloader')
    return next(leaf_datasets(loader), None)


def image_shape_of(source: BatchSource) -> tuple[int, ...] | None:
    """The shape of a dataset's images, if it holds them as arrays."""
    if 'img_path' in source.annotations_of(0):
        return None
    with borrowed_globals():
        image = source.get_data_info(0).get('img')
    return image.shape if isinstance(image, np.ndarray) else None


def loading_steps(shape: tuple[int, ...]) -> list[dict[str, Any]]:
    """What makes a file look like an image of a dataset that holds arrays, such as MNIST."""
    return [
        dict(type='mmdata_ext.LoadImages', color='color' if shape[2:] == (3,) else 'gray'),
        dict(type='mmdata_ext.ResizeImages', height=shape[0], width=shape[1], shrink='area'),
    ]


def record_recipe(
    cfg: Any, model: nn.Module, facts: Mapping[str, Any], dataset: Any
) -> dict[str, Any] | None:
    """The recipe of a training run, for its checkpoints. None if the config is not plain data."""
    if not isinstance(cfg.get('model'), Mapping):
        return None
    recipe = Recipe.of_config(cfg, facts)
    classes, first = ([], None) if dataset is None else _classes_and_first_leaf(dataset)
    pipeline = recipe.pipeline and [_with_defaults(step, recipe.scope) for step in recipe.pipeline]
    ranges = (getattr(getattr(own, 'spec', 0), 'pixel_range', 0) for own in datasets_in(dataset))
    try:
        return {
            'version': FORMAT_VERSION,
            'model': _plain(portable_config(recipe.model, model), MODELS),
            'scope': recipe.scope,
            'pipeline': _plain(pipeline, TRANSFORMS),
            'normalisation': _plain(recipe.normalisation, MODELS),
            # Identities may be people, and a model that embeds never says a name.
            'classes': [] if isinstance(model, ReIDModel | PhotoReID) else list(map(str, classes)),
            'image_shape': image_shape_of(first) if classes and first is not None else None,
            'pixel_range': _plain(next(filter(None, ranges), None), MODELS),
        }
    except _NotPlain:
        return None


def resize_as_trained(loaders: list[Any], checkpoint: dict[str, Any]) -> None:
    """Give each resize of these configs that states no ``shrink`` that of the checkpoint."""
    if not (record := run_record(checkpoint)):
        return
    steps = (record.get('recipe') or {}).get('pipeline') or ()
    stated = (step['shrink'] for step in steps if isinstance(step, dict) and 'shrink' in step)
    if (shrink := next(stated, 'area' if record.get('version', 1) == 1 else None)) is None:
        return
    for dataset in leaf_datasets(loaders):
        for step in dataset.get('pipeline') or ():
            if isinstance(step, dict) and str(step.get('type')).split('.')[-1] in _DEFAULTS_OF_V1:
                step.setdefault('shrink', shrink)


def point_out_differences(cfg: Any, checkpoint: dict[str, Any], path: StrPath) -> None:
    """Warn if the config prepares images in another way than the checkpoint's run did."""
    stored = Recipe.stored_in(checkpoint, path)
    if stored is None or stored.pipeline is None or not isinstance(cfg.get('model'), Mapping):
        return
    given = Recipe.of_config(cfg, run_record(checkpoint).get('facts', {}))
    if given.pipeline is not None and given.preprocessing != stored.preprocessing:
        now, then = differing_steps(given.preprocessing, stored.preprocessing)
        warn(
            f'The config prepares images with {now}, but {path} was trained with {then}. The '
            "config's settings are used, and the results may be worse."
        )


def _classes_and_first_leaf(dataset: Any) -> tuple[list[str], BatchSource | None]:
    try:
        source = Source(dataset)
    except ConfigError:  # it has no random access
        whole = adapt(dataset)
        return list(map(whole.name_of_label, range(whole.facts().get('num_classes', 0)))), None
    if source.classes and not source.traits.has_identities:
        return source.classes, source.parts[0]
    if source.traits.has_identities:
        rows = np.unique(source.column('class_index'), return_index=True)[1]
        places = map(source.locate, rows)
        names = [leaf.name_of_label(leaf.annotations_of(row)['gt_label']) for leaf, row in places]
        if len(set(names)) < len(names):  # joined sets may use one name for different identities
            names = [f'{name} (set {at + 1})' for name, at in zip(names, source.owners()[rows])]
        return names, source.parts[0]
    counts = [leaf.facts().get('num_classes', 0) for leaf in source.parts]
    fullest = source.parts[int(np.argmax(counts))]
    return list(map(fullest.name_of_label, range(max(counts)))), source.parts[0]


class _NotPlain(Exception):
    """A config holds an object that a checkpoint cannot."""


def _plain(node: Any, registry: Registry) -> Any:
    """A copy made of built-in types, with registered classes as their names."""
    if isinstance(node, Mapping):
        # init_cfg only says where training started.
        return {key: _plain(value, registry) for key, value in node.items() if key != 'init_cfg'}
    if isinstance(node, list | tuple):
        return (tuple if isinstance(node, tuple) else list)(_plain(x, registry) for x in node)
    if isinstance(node, np.ndarray | np.generic):
        return node.tolist()
    if isinstance(node, os.PathLike):
        return os.fspath(node)
    if node is None or type(node) in (bool, int, float, str):
        return node
    for holder in (*registry.root.children.values(), registry.root):
        for name, registered in holder.module_dict.items():
            if registered is node:
                return name if holder is registry.root else f'{holder.scope}.{name}'
    raise _NotPlain


def _registered(name: str, registry: Registry, scope: str | None) -> Any:
    """As ``Registry.get``, without its last resort of importing the name."""
    prefix, _, bare = name.rpartition('.')
    root = registry.root
    holder = root if prefix == root.scope else root.children.get(prefix or scope)
    found = None if holder is None else holder.module_dict.get(bare)
    return found if prefix else found or root.module_dict.get(bare)


def _unregistered(node: Any, registry: Registry, scope: str | None) -> Iterator[str]:
    if isinstance(node, list | tuple):
        for item in node:
            yield from _unregistered(item, registry, scope)
    if not isinstance(node, Mapping):
        return
    prefix = str(node.get('type')).rpartition('.')[0]
    scope = node.get('_scope_') or scope
    if scope not in (None, *_OWN_SCOPES, *_PEER_SCOPES):
        yield f'the scope "{scope}"'
    if prefix in _PEER_SCOPES:
        scope = prefix
    if scope in _PEER_SCOPES:
        import_extra(f'{scope}.{"models" if registry is MODELS else "datasets"}', None)
    for key, value in node.items():
        # mmcv's RandomChoiceResize, for one, looks its resize_type up in a registry.
        is_name = key == 'type' or (str(key).endswith('_type') and '.' in str(value))
        if is_name and _registered(str(value), registry, scope) is None:
            yield f'"{value}"'
        elif key == 'trust_remote_code' and value:
            yield key
        else:
            yield from _unregistered(value, registry, scope)


def _defaults(name: str, registry: Registry, scope: str | None) -> dict[str, Any]:
    kind = _registered(name, registry, scope)
    parameters = inspect.signature(kind).parameters.values() if kind else ()
    return {own.name: own.default for own in parameters if own.default is not own.empty}


def _with_defaults(step: Any, scope: str | None) -> Any:
    """A step that means the same when the default of one of its named choices has changed."""
    if not isinstance(step, Mapping) or not isinstance(step.get('type'), str):
        return step
    defaults = _defaults(step['type'], TRANSFORMS, step.get('_scope_', scope))
    return {**step, **{k: v for k, v in defaults.items() if type(v) is str and k not in step}}


def _canonical(step: Any, registry: Registry, scope: str | None) -> dict[str, Any]:
    """A step without a prefix, and without the arguments that have their first defaults."""
    try:
        step = _plain(step, registry)
    except _NotPlain:
        step = None
    if not isinstance(step, dict):
        return {'type': 'an object of the config'}
    name = str(step.get('type'))
    defaults = _defaults(name, registry, step.pop('_scope_', scope))
    first = _DEFAULTS_OF_V1.get(name.rpartition('.')[2], {})  # as galleries and exports have it
    step = {key: defaults[key] for key in first if key in defaults} | step
    for key, default in (defaults | first).items():
        if key in step and _same_form(step[key]) == _same_form(default):
            del step[key]
    return _same_form({**step, 'type': name.rpartition('.')[2]})


def _same_form(value: Any) -> Any:
    """Tuples as lists, and whole floats as integers."""
    if isinstance(value, dict):
        return {str(key): _same_form(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_same_form(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
