"""Grain pipelines for the tests. Grain's workers import this, so it stays free of torch."""

import grain
import numpy as np

KINDS = ('map', 'iter', 'loader')


class Apply(grain.transforms.Map):
    def __init__(self, function):
        self.function = function

    def map(self, element):
        return self.function(element)


def loader(size, operations, workers=0, shuffle=False, epochs=1):
    sampler = grain.samplers.IndexSampler(
        size, grain.sharding.NoSharding(), shuffle=shuffle, num_epochs=epochs, seed=1
    )
    return grain.DataLoader(
        data_source=range(size), sampler=sampler, operations=operations, worker_count=workers
    )


def batches(kind, function=np.asarray, size=14, batch_size=4):
    """``function`` of the numbers below ``size``, batch by batch."""
    numbers = grain.MapDataset.range(size)
    if kind == 'map':
        return numbers.batch(batch_size).map(function)
    if kind == 'iter':
        return numbers.to_iter_dataset().batch(batch_size).map(function)
    return loader(size, [grain.transforms.Batch(batch_size), Apply(function)])


def nested(numbers):
    grid = (numbers[:, None] * np.arange(3)).astype(np.float32)
    return {
        'x': grid,
        'pair': (numbers.astype(np.int32), [grid[:, ::-1], {'odd': numbers % 2 == 1}]),
        'name': np.array([f'né{number}' for number in numbers]),
        'nothing': None,
    }


def record(number):
    image = np.random.default_rng(number).integers(0, 100, (8, 8, 3), np.uint8)
    image[..., number % 3] += 150
    return {'img': image, 'gt_label': number % 3, 'number': number}


def noisy(element, rng):
    return {**element, 'noise': rng.random()}


def is_kept(element):
    return element['number'] < RECORDS


RECORDS = 23
RECORD_KINDS = {
    'map': {},
    'filtered': {},
    'iter': {},
    'loader': {},
    'batched': {'batched': True},
    'endless map': {'length': RECORDS},
    'endless iter': {'length': RECORDS},
}


def records(kind):
    """The same 23 records, shuffled, through each way to build a pipeline."""
    if kind == 'loader':
        return loader(RECORDS, [Apply(record)], shuffle=True)
    if kind == 'workers':
        return loader(RECORDS, [Apply(record), grain.transforms.Batch(3)], workers=2, shuffle=True)
    size = RECORDS + 7 * (kind == 'filtered')
    few = grain.ReadOptions(2, 4)
    base = grain.MapDataset.range(size).seed(1).shuffle().map(record).random_map(noisy)
    return {
        'map': base,
        'filtered': base.filter(is_kept),
        'iter': base.to_iter_dataset(few).filter(is_kept),
        'batched': base.batch(5),
        'endless map': base.repeat(),
        'endless iter': base.repeat().to_iter_dataset(few).filter(is_kept),
    }[kind]
