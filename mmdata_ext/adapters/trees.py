"""Batches as trees: dicts, tuples and lists, with anything else as a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..errors import DataError


def _outline(tree: Any) -> str:
    if isinstance(tree, Mapping):
        return f'a dict of {sorted(map(str, tree))}'
    return f'a sequence of {len(tree)}' if isinstance(tree, tuple | list) else 'a single value'


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any, tuples: bool = False) -> Any:
    """Apply ``function`` to the matching leaves of like trees. ``tuples`` makes lists tuples."""
    for other in others:
        if _outline(other) != _outline(tree):
            raise DataError(
                f'One batch has {_outline(tree)} where another has {_outline(other)}. Give every '
                'batch the same structure, with one array for each column.'
            )
    if isinstance(tree, Mapping):
        return {
            key: map_leaves(function, value, *(other[key] for other in others), tuples=tuples)
            for key, value in tree.items()
        }
    if not isinstance(tree, tuple | list):
        return function(tree, *others)
    values = [map_leaves(function, *parts, tuples=tuples) for parts in zip(tree, *others)]
    if hasattr(tree, '_fields'):
        return type(tree)(*values)
    return tuple(values) if tuples or isinstance(tree, tuple) else values


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, Mapping | tuple | list):
        for value in tree.values() if isinstance(tree, Mapping) else tree:
            yield from leaves(value)
    else:
        yield tree


def leading_size(batch: Any) -> int | None:
    """The first axis of the first leaf that has one."""
    shapes: Iterator[Any] = (getattr(leaf, 'shape', ()) for leaf in leaves(batch))
    return next((int(shape[0]) for shape in shapes if len(shape)), None)
