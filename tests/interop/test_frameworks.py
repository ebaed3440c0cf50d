"""Three Grain types and four frameworks give the same values."""

import collections

import grain
import jax
import jax.experimental.sparse as jax_sparse
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
import torch
from keras.src.trainers.data_adapters.grain_dataset_adapter import GrainDatasetAdapter

from mmdata_ext.adapters import GrainAdapter
from mmdata_ext.errors import DataError
from tests.adapters import sources

CHUNKS = np.split(np.arange(14), [4, 8, 12])
READERS = {
    'numpy': (GrainAdapter.get_numpy_iterator, np.ndarray, object),
    'torch': (GrainAdapter.get_torch_dataloader, torch.Tensor, torch.Tensor),
    'jax': (GrainAdapter.get_jax_iterator, jax.Array, jax_sparse.BCOO),
    'tensorflow': (GrainAdapter.get_tf_dataset, tf.Tensor, tf.SparseTensor),
}
MAKERS = {
    'scipy': scipy.sparse.csr_matrix,
    'jax sparse': jax_sparse.BCOO.fromdense,
    'jax padded': lambda grid: jax_sparse.BCOO.fromdense(grid, nse=20),
    'jax rows': jax_sparse.BCSR.fromdense,
    'tensorflow sparse': tf.sparse.from_dense,
    'torch sparse': lambda grid: torch.tensor(grid).to_sparse(),
    'jax': jax.numpy.asarray,
    'tensorflow': tf.constant,
    'torch': torch.tensor,
}
DENSE = ('jax', 'tensorflow', 'torch')
Pair = collections.namedtuple('Pair', 'left right')


def everything(numbers):
    batch = sources.nested(numbers)
    return {**batch, 'from': {name: make(batch['x']) for name, make in MAKERS.items()}}


def dense(leaf):
    if isinstance(leaf, tf.SparseTensor):
        return tf.sparse.to_dense(leaf).numpy()
    if isinstance(leaf, torch.Tensor):
        return leaf.to_dense().numpy()
    return np.asarray(leaf.todense() if hasattr(leaf, 'todense') else leaf)


@pytest.mark.parametrize('framework', READERS)
@pytest.mark.parametrize('kind', sources.KINDS)
def test_equal_values(kind, framework):
    read, dense_type, sparse_type = READERS[framework]
    adapter = GrainAdapter(sources.batches(kind, everything))
    for batch, numbers in zip([*read(adapter), *read(adapter)], CHUNKS * 2, strict=True):
        want = sources.nested(numbers)
        count, inner = batch['pair']
        assert isinstance(batch['pair'], tuple)
        assert type(inner) is (tuple if framework == 'tensorflow' else list)
        pairs = [(batch['x'], want['x']), (count, want['pair'][0]), (inner[0], want['x'][:, ::-1])]
        for leaf, value in [*pairs, (inner[1]['odd'], numbers % 2 == 1)]:
            assert isinstance(leaf, dense_type)
            np.testing.assert_array_equal(dense(leaf), value, strict=True)
        for name in MAKERS:
            assert isinstance(batch['from'][name], dense_type if name in DENSE else sparse_type)
            np.testing.assert_array_equal(dense(batch['from'][name]), want['x'], strict=True)
        if framework == 'tensorflow':
            assert [name.decode() for name in batch['name'].numpy()] == want['name'].tolist()
            assert not batch['nothing'].has_value()
        else:
            assert batch['name'].tolist() == want['name'].tolist() and batch['nothing'] is None


@pytest.mark.parametrize('kind', sources.KINDS)
def test_agrees_with_the_adapter_of_keras(kind):
    dataset = sources.batches(kind, lambda numbers: (numbers * 0.5, {'y': numbers}), size=16)
    ours, theirs = GrainAdapter(dataset), GrainDatasetAdapter(dataset)
    assert ours.batch_size == theirs.batch_size
    np.testing.assert_equal(list(ours.get_numpy_iterator()), list(theirs.get_numpy_iterator()))
    np.testing.assert_equal(*(list(a.get_tf_dataset().as_numpy_iterator()) for a in (ours, theirs)))


def test_tf_signature_and_length():
    dataset = sources.batches('map', lambda n: Pair(np.zeros((len(n), n[0] + 1, 2)), 'text'))
    batches = GrainAdapter(dataset).get_tf_dataset()
    assert batches.element_spec == Pair(
        tf.TensorSpec([None, None, 2], tf.float64), tf.TensorSpec([], tf.string)
    )
    assert len(batches) == 4
    for _ in range(2):
        assert [batch.left.shape[1] for batch in batches] == [1, 5, 9, 13]


def test_tf_explains_what_it_cannot_hold():
    for elements, message in [
        ([[1, 2], [1]], 'same structure'),
        ([{'x': np.zeros(2)}, {'x': None}], 'changes its type'),
        ([object()], 'cannot hold'),
    ]:
        with pytest.raises(DataError, match=message):
            GrainAdapter(grain.MapDataset.source(elements)).get_tf_dataset()


def test_jax_does_not_wrap_large_integers():
    with pytest.raises(DataError, match='JAX_ENABLE_X64'):
        next(GrainAdapter(grain.MapDataset.source([np.array([2**40])])).get_jax_iterator())
