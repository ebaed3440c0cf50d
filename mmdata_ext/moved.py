"""Import paths of earlier releases, and the modules that hold their names now."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

_MOVED = {
    'datasets.mnist': ['datasets.published.mnist'],
    'datasets.omniglot': ['datasets.published.omniglot'],
    'datasets.pcam': ['datasets.published.pcam'],
    'datasets.reid': ['datasets.images.reid'],
    'datasets.reid_layouts': ['catalog.sides', 'catalog.rows', 'catalog.layouts'],
    'datasets.stems_musdb': ['datasets.stems.musdb'],
    'datasets.table': ['core.table'],
    'datasets.triplets': ['core.triplets'],
    'inspection.embeddings': ['inference.embeddings'],
    'inspection.retrieval': ['inference.embedder', 'inference.matches', 'inference.sheets'],
    'io.annotations': ['catalog.rows', 'catalog.lists'],
    'io.ranks': ['core.ranks'],
    'transforms.batch': ['core.batch'],
}


def _keep_old_paths() -> None:
    for old, homes in _MOVED.items():
        module = sys.modules[f'{__package__}.{old}'] = ModuleType(f'{__package__}.{old}')
        for home in homes:
            names = vars(importlib.import_module(f'{__package__}.{home}'))
            vars(module).update({name: names[name] for name in names if name[0] != '_'})
        package, _, name = module.__name__.rpartition('.')
        setattr(importlib.import_module(package), name, module)


_keep_old_paths()
