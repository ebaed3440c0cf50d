"""A fused pipeline gives what its transforms give one by one."""

import copy
import io
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mmdata_ext.codecs import jpeg
from mmdata_ext.core.batch import RowsDropped, to_column
from mmdata_ext.errors import ConfigError
from mmdata_ext.keys import fold, spread, uniform
from mmdata_ext.transforms import (
    BatchTransform,
    Pipeline,
    RandomFlipImages,
    RandomResizedCropImages,
)
from mmdata_ext.transforms.pipeline import fusable_start
from tests.support import assert_batches_equal

ROWS = 6
KEYS = spread(3, np.arange(ROWS))
LOAD, PACK = dict(type='LoadImages'), dict(type='PackBatch')
RESIZE = dict(type='ResizeImages', height=20, width=14)
STEPS = [
    RESIZE,
    dict(type='ResizeShortEdge', size=16),
    dict(type='CenterCropImages', height=18, width=12, fill=3),
    dict(type='RandomResizedCropImages', height=8, width=8),
    dict(type='RandomFlipImages'),
    dict(type='RandomFlipImages', direction='vertical'),
    dict(type='RandomPadCrop', padding=3, fill=9),
    dict(type='RandomAffineImages', degrees=20, translate=0.1),
    dict(type='RandomColorJitter', brightness=0.3, contrast=0.3, hue=0.1, prob=0.5),
    dict(type='RandomEraseImages', prob=0.8),
    dict(type='TrivialAugmentImages'),
]


def one_by_one(pipeline, batch, keys=KEYS):
    for place, transform in enumerate(pipeline.transforms):
        batch = transform.apply(batch, fold(keys, place))
    return batch


@pytest.fixture(scope='module')
def batches(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp('fusing'), np.random.default_rng(0)
    ragged = [random.integers(0, 256, (20 + 9 * row, 14 + row, 3), np.uint8) for row in range(ROWS)]
    paths = [str(folder / f'{row}.{["jpg", "png"][row % 2]}') for row in range(ROWS)]
    for path, image in zip(paths, ragged):
        Image.fromarray(image).save(path)
    stacked = to_column([image[:20, :14] for image in ragged])
    return {
        'files': {'img_path': paths, 'orientation': np.arange(ROWS)},
        'ragged': {'img': ragged},
        'stacked': {'img': stacked, 'channel_order': ['rgb', 'bgr'] * 3},
        'bgr': {'img': stacked},
        'grey': {'img': stacked[..., 0].copy()},
        'one channel': {'img': stacked[..., :1].copy()},
    }


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    st.sampled_from(['files', 'ragged', 'stacked', 'bgr', 'grey', 'one channel']),
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=5),
    st.booleans(),
)
def test_fused_equals_unfused_and_leaves_the_input_alone(batches, kind, steps, packed):
    batch, before = batches[kind], copy.deepcopy(batches[kind])
    pipeline = Pipeline([LOAD, *steps, *[RESIZE, dict(PACK, keep='img_shape')] * packed])
    fused = pipeline.run(dict(batch), KEYS)
    assert_batches_equal(fused, one_by_one(pipeline, dict(batch)))
    assert_batches_equal(fused, pipeline.run(copy.deepcopy(batch), KEYS, private=True))
    if not packed and steps != [RESIZE] * len(steps):  # which passes on what has its size
        for image in fused['img']:
            image[:] = 0  # the result is the user's own
    assert_batches_equal(batch, before)


@pytest.mark.parametrize('at_least', [None, 12])
@pytest.mark.parametrize('color', ['color', 'gray'])
@pytest.mark.parametrize(
    'options',
    [
        dict(subsampling=0),
        dict(subsampling=2),
        dict(progressive=True),
        dict(restart_marker_blocks=3),
    ],
)
def test_a_random_crop_decodes_less_to_the_same_pixels(at_least, color, options):
    random, files = np.random.default_rng(0), [io.BytesIO() for _ in range(200)]
    for file in files:
        pixels = random.integers(0, 256, (*random.integers(8, 150, 2), 3), np.uint8)
        Image.fromarray(pixels).save(file, 'JPEG', **options)
    batch = {'img_path': ['a'] * 200, 'img_bytes': [file.getvalue() for file in files]}
    load = dict(LOAD, color=color, at_least=at_least)
    pipeline = Pipeline([load, dict(type='RandomResizedCropImages', height=99, width=99)])
    keys = spread(0, np.arange(200))
    assert_batches_equal(pipeline.run(dict(batch), keys), one_by_one(pipeline, dict(batch), keys))
    header = jpeg.read_header(data := files[0].getvalue())
    assert (
        jpeg.decode_top(data, header, 'GRAY' if color == 'gray' else 'BGR', 2 if at_least else 1, 3)
        is not None
    )


def test_a_private_stack_is_packed_in_its_own_memory():
    images = np.random.default_rng(0).integers(0, 256, (ROWS, 150, 101, 3), np.uint8)
    for steps in ([], [STEPS[4]], [STEPS[6]]):
        pipeline, own = Pipeline([*steps, PACK]), images.copy()
        packed = pipeline.run({'img': own}, KEYS, private=True)
        assert np.shares_memory(packed['inputs'].numpy(), own)
        assert_batches_equal(packed, one_by_one(pipeline, {'img': images}))


@pytest.mark.parametrize('dtype', [np.uint8, np.float32])
@pytest.mark.parametrize('channels', [(), (1,), (3,), (4,)])
@pytest.mark.parametrize('private', [False, True])
@pytest.mark.parametrize('crop', [0, 2])
def test_a_last_flip_and_the_channel_order_match_numpy(dtype, channels, private, crop):
    shape = (ROWS, 250, 211, *channels)
    images = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    orders = ['bgr'] * 4 + ['rgb'] * 2
    cut = dict(type='CenterCropImages', height=250 - 2 * crop, width=211 - 2 * crop)
    pipeline = Pipeline([*[cut] * bool(crop), STEPS[4], PACK])
    batch = {'img': images.copy(), 'channel_order': orders}
    assert fusable_start(pipeline.transforms, batch)
    packed = pipeline.run(batch, KEYS, private)['inputs'].permute(0, 2, 3, 1).numpy()
    flipped = uniform(fold(KEYS, int(bool(crop)))) < 0.5
    assert set(flipped[:4]) == {False, True}
    for got, image, order, flip in zip(packed, images, orders, flipped):
        image = np.atleast_3d(image)[crop : 250 - crop, crop : 211 - crop]
        image = image[..., ::-1] if (channels, order) == ((3,), 'bgr') else image
        np.testing.assert_array_equal(got, image[:, ::-1] if flip else image)


@pytest.mark.parametrize('parent', [RandomFlipImages(), RandomResizedCropImages(4, 4, (0.1, 0.1))])
def test_a_new_plan_does_not_inherit_the_shortcuts_of_the_old(batches, parent):
    class Invert(type(parent)):
        fusable = True

        def __init__(self):
            vars(self).update(vars(parent))

        def plan(self, keys, rgb):
            return lambda row, image: ~image

    files = {'img_path': batches['files']['img_path']}
    inverted = Pipeline([LOAD, Invert()]).run(dict(files), KEYS)['img']
    for got, image in zip(inverted, Pipeline([LOAD]).run(dict(files), KEYS)['img'], strict=True):
        np.testing.assert_array_equal(got, ~image)
    stack = batches['bgr']['img']
    for private in (False, True):
        inverted = Pipeline([Invert()]).run({'img': stack.copy()}, KEYS, private)['img']
        np.testing.assert_array_equal(inverted, ~stack)


@pytest.mark.parametrize('step', STEPS, ids=lambda step: step['type'])
def test_files_are_packed_alike_whichever_order_they_are_decoded_in(batches, step):
    pipeline = Pipeline([LOAD, step, RESIZE, step, PACK])
    fused = pipeline.run(dict(batches['files']), KEYS)
    assert_batches_equal(fused, one_by_one(pipeline, dict(batches['files'])))


def test_a_whole_pipeline_is_one_pass(batches):
    pipeline = Pipeline([LOAD, *STEPS, PACK])
    assert fusable_start(pipeline.transforms, batches['files']) == pipeline.transforms


def test_a_subclass_keeps_its_own_apply_and_makes_no_promises(batches):
    class Blank(RandomFlipImages):
        def apply(self, batch, keys):
            return {**batch, 'img': batch['img'] * 0}

    pipeline = Pipeline([LOAD, RESIZE, Blank(), PACK])
    assert not pipeline.run(dict(batches['files']), KEYS)['inputs'].any()
    assert not pipeline.thread_safe and not BatchTransform.thread_safe
    assert not Pipeline([LOAD, dict(type='RandomFlip', prob=0.5)]).thread_safe


def test_threads_give_the_same_batches(batches):
    pipeline = Pipeline([LOAD, *STEPS, PACK])
    assert pipeline.thread_safe

    def run(seed):
        return pipeline.run(dict(batches['files']), spread(seed, np.arange(ROWS)))

    with ThreadPoolExecutor(4) as pool:
        for seed, batch in enumerate(pool.map(run, range(24))):
            assert_batches_equal(batch, run(seed))


def test_every_broken_row_is_reported(batches):
    paths = list(batches['files']['img_path'])
    paths[1] = paths[4] = paths[1] + '.gone'
    with pytest.raises(RowsDropped, match=r'1\.png\.gone') as caught:
        Pipeline([LOAD, RESIZE, PACK]).run({'img_path': paths}, KEYS)
    assert caught.value.broken and caught.value.slots.tolist() == [1, 4]


def test_packing_images_of_several_sizes_names_the_fix(batches):
    with pytest.raises(ConfigError, match='Add ResizeImages'):
        Pipeline([LOAD, STEPS[1], PACK]).run(dict(batches['files']), KEYS)


def test_only_one_photograph_is_held_at_full_size(tmp_path):
    Image.new('RGB', (1000, 1000)).save(tmp_path / 'a.jpg')
    tracemalloc.start()
    Pipeline([LOAD, RESIZE, PACK]).run({'img_path': [str(tmp_path / 'a.jpg')] * ROWS}, KEYS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 3e6 < peak < 4e6
