"""Convert batches between numpy, SciPy, torch, JAX and TensorFlow.

A batch is a tree of dicts, tuples and lists, with anything else as a leaf.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from ..core.batch import to_tensor
from ..errors import DataError, import_extra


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


def leading_size(tree: Any) -> int | None:
    """The first axis of the first leaf that has one."""
    if isinstance(tree, Mapping | tuple | list):
        sizes = map(leading_size, tree.values() if isinstance(tree, Mapping) else tree)
        return next((size for size in sizes if size is not None), None)
    return int(tree.shape[0]) if len(getattr(tree, 'shape', ())) else None


def _is_a(leaf: Any, module: str, *classes: str) -> bool:
    """``isinstance`` without an import: nothing is of a class whose module is not loaded."""
    return any(isinstance(leaf, getattr(sys.modules.get(module), name, ())) for name in classes)


def _is_scipy(leaf: Any) -> bool:
    return _is_a(leaf, 'scipy.sparse', 'spmatrix', 'sparray')


def _is_jax_sparse(leaf: Any) -> bool:
    return _is_a(leaf, 'jax.experimental.sparse', 'BCOO', 'BCSR')


def is_sparse(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return False
    if isinstance(leaf, torch.Tensor):
        return leaf.layout != torch.strided
    return _is_scipy(leaf) or _is_jax_sparse(leaf) or _is_a(leaf, 'tensorflow', 'SparseTensor')


def _coordinates(leaf: Any) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """The (entries, axes) indices, in row-major order without repeats; the values; the shape."""
    shape = tuple(map(int, leaf.shape))
    if _is_scipy(leaf):
        leaf = leaf.tocoo()
        indices, values = np.stack(getattr(leaf, 'coords', (leaf.row, leaf.col)), 1), leaf.data
    elif isinstance(leaf, torch.Tensor):
        leaf = leaf.detach().cpu().to_sparse_coo().coalesce()
        indices, values = leaf.indices().T, leaf.values()
    elif _is_jax_sparse(leaf):
        leaf = leaf.to_bcoo() if hasattr(leaf, 'to_bcoo') else leaf
        leaf = leaf.update_layout(n_batch=0, n_dense=0)
        indices, values = leaf.indices, leaf.data
    else:
        indices, values = leaf.indices, leaf.values
    indices, values = np.asarray(indices, np.int64), np.asarray(values)
    inside = (indices < shape).all(1)  # JAX pads with entries beyond the shape
    indices, slots = np.unique(indices[inside], axis=0, return_inverse=True)
    sums = np.zeros(len(indices), values.dtype)
    np.add.at(sums, slots.reshape(-1), values[inside])
    return indices, sums, shape


def detach(leaf: Any) -> Any:
    """A leaf that owns its memory. Grain's workers lend theirs, and unmap it later."""
    if isinstance(leaf, np.ndarray):
        return np.array(leaf)
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().clone()
    return leaf.copy() if _is_scipy(leaf) else leaf


def to_numpy(leaf: Any) -> Any:
    """Dense arrays become numpy's, and every other leaf stays as it is."""
    if is_sparse(leaf) or isinstance(leaf, np.generic) or not hasattr(leaf, '__array__'):
        return leaf
    if isinstance(leaf, torch.Tensor):
        return (leaf.float() if leaf.dtype == torch.bfloat16 else leaf).numpy(force=True)
    return np.asarray(leaf)


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic) and (
        leaf.dtype.kind in 'biufc' or leaf.dtype.name == 'bfloat16'
    )


def to_torch(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf
    if is_sparse(leaf):
        indices, values, shape = _coordinates(leaf)
        return torch.sparse_coo_tensor(
            to_torch(indices.T), to_torch(values), shape, is_coalesced=True, check_invariants=True
        )
    leaf = to_numpy(leaf)
    if not _is_numeric(leaf):
        return leaf
    if leaf.dtype.name == 'bfloat16':
        return torch.from_numpy(np.array(leaf, np.float32)).bfloat16()
    return to_tensor(leaf)


def to_jax(leaf: Any) -> Any:
    jax = import_extra('jax', None)
    if isinstance(leaf, jax.Array) or _is_a(leaf, 'jax.experimental.sparse', 'BCOO'):
        return leaf
    if is_sparse(leaf):
        indices, values, shape = _coordinates(leaf)
        return import_extra('jax.experimental.sparse', None).BCOO(
            (to_jax(values), to_jax(indices)), shape=shape, indices_sorted=True, unique_indices=True
        )
    leaf = to_numpy(leaf)
    if not _is_numeric(leaf):
        return leaf
    dtype = jax.dtypes.canonicalize_dtype(leaf.dtype.newbyteorder('='))
    narrowed = np.asarray(leaf).astype(dtype, copy=False)
    if dtype != leaf.dtype and dtype.kind in 'iu' and not np.array_equal(narrowed, leaf):
        raise DataError(
            f'A batch holds {leaf.dtype} values that do not fit the {dtype} that JAX would use. '
            'Set JAX_ENABLE_X64=1, or drop that column.'
        )
    return jax.device_put(narrowed)


def to_tensorflow(leaf: Any) -> Any:
    tf = import_extra('tensorflow', None)
    if leaf is None:
        return tf.experimental.Optional.empty(None)
    if isinstance(leaf, tf.SparseTensor | tf.RaggedTensor):
        return leaf
    if is_sparse(leaf):
        return tf.SparseTensor(*_coordinates(leaf))
    try:
        return tf.convert_to_tensor(np.asarray(to_numpy(leaf)))
    except (TypeError, ValueError) as error:
        raise DataError(
            f'TensorFlow cannot hold a {type(leaf).__name__} ({error}). Drop it from the batch, '
            'or turn it into numbers or strings.'
        ) from error


def tensorflow_spec(*samples: Any) -> Any:
    """The type of a leaf, from samples. The first axis stays open, as does any that varies."""
    tf = import_extra('tensorflow', None)
    if all(sample is None for sample in samples):
        return tf.OptionalSpec(None)
    specs = [tf.type_spec_from_value(to_tensorflow(sample)) for sample in samples]
    spec = specs[0].most_specific_common_supertype(specs[1:])
    if spec is None:
        raise DataError(
            f'One column changes its type between batches: {specs}. TensorFlow needs one type.'
        )
    shape = [None, *spec.shape[1:]] if spec.shape.rank else spec.shape
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    return type(spec)(shape, spec.dtype)
