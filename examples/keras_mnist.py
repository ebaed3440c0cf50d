"""Keras's model.fit on the data of the mnist config: python examples/keras_mnist.py [DATA_ROOT]"""

import sys

import keras

from mmdata_ext.adapters import GrainAdapter, to_grain
from mmdata_ext.engine import load_config


def pair(batch):
    return batch['inputs'], batch['gt_label']


config = load_config('mnist', data_root=sys.argv[1] if sys.argv[1:] else None)
train = to_grain(config.train_dataloader, channels='last').map(pair)
test = to_grain(config.test_dataloader, channels='last', shuffle=False).map(pair)

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(16, 5, strides=2, activation='relu'),
        keras.layers.Conv2D(32, 5, strides=2, activation='relu'),
        keras.layers.Flatten(),
        keras.layers.Dense(128, activation='relu'),
        keras.layers.Dense(10),
    ]
)
model.compile(
    keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(5e-3, 2 * len(train))),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=['accuracy'],
)
# repeat() goes on to the stream's next epoch, with a new order and new augmentations.
batches = GrainAdapter(train.repeat()).get_numpy_iterator()
model.fit(batches, epochs=2, steps_per_epoch=len(train), shuffle=False, verbose=2)

# Keras also takes a Grain dataset as it is.
print(f'test accuracy: {model.evaluate(test, verbose=0)[1]:.4f}')
