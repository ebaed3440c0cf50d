import random
import time

import grain
import numpy as np
import pytest
import torch

from mmdata_ext.adapters import GrainAdapter, to_grain
from mmdata_ext.engine.loaders import build_loader
from mmdata_ext.errors import ConfigError
from mmdata_ext.stream import Stream
from tests.support import write_identities


def third_party(row):
    first = np.random.rand()
    time.sleep(0.0005)  # lets another thread in between the draws
    return {**row, 'draws': np.array([first, random.random(), torch.rand(()).item()])}


@pytest.fixture
def config(tmp_path):
    write_identities(tmp_path, identities=5, images=4)
    paths = sorted(tmp_path.rglob('*.png'))
    (tmp_path / 'all.txt').write_text(
        ''.join(f'{path} {at // 4}\n' for at, path in enumerate(paths))
    )
    pipeline = [
        dict(type='LoadImages'),
        dict(type='ResizeImages', height=8, width=6),
        third_party,
        dict(type='PackBatch', keep=['img_path', 'draws']),
    ]
    return dict(type='ReIDDataset', ann_file=str(tmp_path / 'all.txt'), pipeline=pipeline)


def plain(stream, steps):
    return [{name: np.asarray(column) for name, column in stream[step].items()} for step in steps]


def test_threads_give_the_batches_of_the_stream_epoch_after_epoch(config):
    stream = Stream(config, batch_size=6, seed=3)
    dataset = to_grain(config, batch_size=6, seed=3)
    assert len(dataset) == len(stream) == 4
    threaded = list(dataset.repeat(3).to_iter_dataset(grain.ReadOptions(8, 16)))
    np.testing.assert_equal(threaded, plain(stream, range(12)))
    assert all(isinstance(column, np.ndarray) for column in threaded[0].values())
    assert GrainAdapter(dataset).partial_batch_size == 2


def test_channels_last(config):
    first, last = (to_grain(config, batch_size=5, channels=c)[0] for c in ('first', 'last'))
    assert first['inputs'].shape == (5, 3, 8, 6)
    np.testing.assert_array_equal(last['inputs'], first['inputs'].transpose(0, 2, 3, 1))
    songs = [{'mixture': np.arange(10.0).reshape(2, 5)}]
    assert to_grain(songs, batch_size=1, channels='last')[0]['mixture'][0, 1].tolist() == [1, 6]


def test_a_dataloader_config_has_a_batch_for_each_process(config):
    loader = dict(dataset=config, batch_size=3, sampler=dict(type='DefaultSampler', shuffle=False))
    assert to_grain(loader, rank=1, world_size=2)[0]['sample_idx'].tolist() == [3, 4, 5]


def test_sharding_and_state(config):
    stream = Stream(config, batch_size=5)
    iterator = iter(to_grain(stream)[1::2].repeat(2))
    next(iterator)
    resumed = iter(to_grain(config, batch_size=5)[1::2].repeat(2))
    resumed.set_state(iterator.get_state())
    np.testing.assert_equal(list(resumed), plain(stream, [3, 5, 7]))


def test_as_the_source_of_a_grain_data_loader(config):
    def start():
        sampler = grain.samplers.SequentialSampler(4)
        return iter(grain.DataLoader(data_source=to_grain(config, batch_size=5), sampler=sampler))

    first, resumed = start(), start()
    next(first)
    resumed.set_state(first.get_state())
    np.testing.assert_equal(list(resumed), plain(Stream(config, batch_size=5), [1, 2, 3]))


@pytest.mark.slow
def test_worker_processes(config):
    stream = Stream(config, batch_size=5)
    dataset = to_grain(stream).to_iter_dataset().mp_prefetch(grain.MultiprocessingOptions(1))
    np.testing.assert_equal(
        list(GrainAdapter(dataset).get_numpy_iterator()), plain(stream, range(4))
    )


def test_bad_arguments(config):
    with pytest.raises(ConfigError, match='Give these to Stream'):
        to_grain(Stream(config, batch_size=5), seed=1)
    with pytest.raises(ConfigError, match='channels'):
        to_grain(config, batch_size=5, channels='middle')
    with pytest.raises(ConfigError, match='dataloader config'):
        to_grain({'batch_size': 5})


@pytest.mark.parametrize('ordered', [dict(shuffle=False), dict(sampler=dict(shuffle=False))])
def test_a_dataloader_config_can_turn_shuffling_off(ordered):
    rows = [dict(number=number) for number in range(20)]
    loader = dict(dataset=rows, batch_size=8)
    assert to_grain(loader)[0]['number'].tolist() != list(range(8))
    assert to_grain({**loader, **ordered})[0]['number'].tolist() == list(range(8))


def test_an_mmdet_style_triplet_config_is_read_as_the_runner_reads_it(config):
    dataset = {**config, 'triplet_sampler': dict(num_ids=3, ins_per_id=2)}
    loader = dict(
        dataset=dataset,
        batch_size=1,
        sampler=dict(type='DefaultSampler', shuffle=True),
        collate_fn=dict(type='pseudo_collate'),
        persistent_workers=True,
    )
    runners, exported = build_loader(loader, 4, training=True), to_grain(loader, seed=4)
    assert len(exported) == len(runners) == 4
    for batch, element in zip(runners.batches(), exported.repeat(2)):
        assert element['inputs'].shape == (6, 3, 8, 6)
        np.testing.assert_equal(element, {name: np.asarray(c) for name, c in batch.items()})
