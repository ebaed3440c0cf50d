"""Convert one leaf between numpy, SciPy, torch, JAX and TensorFlow."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np
import torch

from ..core.batch import to_tensor
from ..errors import DataError, import_extra


class _Coordinates(NamedTuple):
    indices: np.ndarray  # (entries, axes), in row-major order, without repeats
    values: np.ndarray
    shape: tuple[int, ...]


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


def _coordinates(leaf: Any) -> _Coordinates:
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
    return _Coordinates(indices, sums, shape)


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
