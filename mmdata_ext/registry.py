"""The ``mmdata_ext`` scope: one child for each of MMEngine's registries."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import mmengine.registry
from mmengine.registry import Registry

__all__ = [
    'DATASETS',
    'HOOKS',
    'LOOPS',
    'METRICS',
    'MODELS',
    'OPTIM_WRAPPERS',
    'RUNNERS',
    'TRANSFORMS',
    'register',
]

_Class = TypeVar('_Class', bound=type)

# Every registry gets a child, or default_scope='mmdata_ext' would warn on each stock component.
_CHILDREN = {
    name: Registry(root.name, parent=root, scope='mmdata_ext')
    for name, root in vars(mmengine.registry).items()
    if isinstance(root, Registry)
}

DATASETS = _CHILDREN['DATASETS']
HOOKS = _CHILDREN['HOOKS']
LOOPS = _CHILDREN['LOOPS']
METRICS = _CHILDREN['METRICS']
MODELS = _CHILDREN['MODELS']
OPTIM_WRAPPERS = _CHILDREN['OPTIM_WRAPPERS']
RUNNERS = _CHILDREN['RUNNERS']
TRANSFORMS = _CHILDREN['TRANSFORMS']


def register(registry: Registry) -> Callable[[_Class], _Class]:
    """Register a class as ``mmdata_ext.Name``, and as ``Name`` unless the root has that name."""

    def add(cls: _Class) -> _Class:
        registry.register_module(module=cls)
        root = registry.root
        if cls.__name__ not in root.module_dict:
            root.register_module(module=cls)
        return cls

    return add
