"""The ``mmdata_ext`` scope: one child for each of MMEngine's registries."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import mmengine.registry
from mmengine.registry import Registry

from .errors import warn

__all__ = [
    'DATASETS',
    'HOOKS',
    'LOOPS',
    'METRICS',
    'MODELS',
    'OPTIM_WRAPPERS',
    'RUNNERS',
    'TASKS',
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
TASKS = Registry('task', scope='mmdata_ext')


def register(registry: Registry, name: str | None = None) -> Callable[[_Class], _Class]:
    """Register a class as ``mmdata_ext.Name``, and as ``Name`` unless another library has that.

    Registering a name again replaces the class, as running a notebook's cell twice needs.
    """

    def add(cls: _Class) -> _Class:
        key = name or cls.__name__
        if earlier := registry.module_dict.get(key):
            warn(f'{cls} replaces {earlier} as the {registry.name} "{key}".')
        for holder in (registry, registry.root):
            if holder.module_dict.get(key, earlier) is earlier:
                holder.register_module(key, force=True, module=cls)
        return cls

    return add


def type_of(registry: Registry, config: Any, default: Any = None) -> Any:
    """The class or function that a config names, whether by a string or by itself."""
    kind = config.get('type', default) if isinstance(config, Mapping) else config
    if not isinstance(kind, str):
        return kind
    scope = config.get('_scope_') if isinstance(config, Mapping) else None
    with registry.switch_scope_and_registry(scope) as scoped:  # where building would look
        return scoped.get(kind)
