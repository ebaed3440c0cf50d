"""A plain JAX loop on the data of the mnist config: python examples/jax_mnist.py [DATA_ROOT]"""

import sys

import jax
import jax.numpy as jnp

from mmdata_ext.adapters import GrainAdapter, to_grain
from mmdata_ext.engine import load_config

EPOCHS = 4
LAYERS = [(784, 256), (256, 128), (128, 10)]


def predict(weights, images):
    x = images.reshape(len(images), -1) / 255
    for matrix, bias in weights[:-1]:
        x = jax.nn.relu(x @ matrix + bias)
    return x @ weights[-1][0] + weights[-1][1]


def loss(weights, batch):
    scores = jax.nn.log_softmax(predict(weights, batch['inputs']))
    return -jnp.take_along_axis(scores, batch['gt_label'][:, None], 1).mean()


@jax.jit
def update(weights, velocity, batch, rate):
    velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, jax.grad(loss)(weights, batch))
    return jax.tree.map(lambda w, v: w - rate * v, weights, velocity), velocity


config = load_config('mnist', data_root=sys.argv[1] if sys.argv[1:] else None)
train = GrainAdapter(to_grain(config.train_dataloader).repeat(EPOCHS))
test = GrainAdapter(to_grain(config.test_dataloader, shuffle=False))

weights = [
    (jax.nn.initializers.he_normal()(jax.random.key(at), shape), jnp.zeros(shape[1]))
    for at, shape in enumerate(LAYERS)
]
velocity = jax.tree.map(jnp.zeros_like, weights)
for step, batch in enumerate(train.get_jax_iterator()):
    weights, velocity = update(weights, velocity, batch, 0.1 * (1 - step / train.num_batches))

hits = [predict(weights, b['inputs']).argmax(1) == b['gt_label'] for b in test.get_jax_iterator()]
print(f'test accuracy: {jnp.concatenate(hits).mean():.4f}')
