"""Each kernel against the stock transform that it replaces."""

import pickle

import cv2
import numpy as np
import pytest
import torch
from mmcv.transforms import Resize
from mmengine.dataset import Compose, default_collate, pseudo_collate
from mmengine.registry import DATASETS, DefaultScope
from mmengine.structures import BaseDataElement
from PIL import Image
from scipy.stats import ks_2samp

from mmdata_ext.engine.loaders import build_loader
from mmdata_ext.errors import DataError
from mmdata_ext.evaluation import ReIDMetric
from mmdata_ext.keys import spread
from mmdata_ext.transforms.stock import StockPipeline, with_kernels
from tests.interop import mmcv_ops

mmcv_ops.install()

LOAD, PACK = dict(type='LoadImageFromFile'), dict(type='PackInputs')
FLOAT = dict(LOAD, to_float32=True)
TO_REID = dict(type='Resize', scale=(32, 64), keep_ratio=False)


def compose(scope, *steps):
    with DefaultScope.overwrite_default_scope(scope):
        return Compose(steps)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, BaseDataElement):
        assert (ours._data_fields, ours._metainfo_fields) == (
            theirs._data_fields,
            theirs._metainfo_fields,
        )
        ours, theirs = vars(ours), vars(theirs)
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = [ours[key] for key in theirs], list(theirs.values())
    if isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(ours, np.ndarray | torch.Tensor):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape) and (ours == theirs).all()
    else:
        assert ours == theirs


@pytest.fixture(scope='module')
def files(tmp_path_factory):
    """Two classes of images in several formats and shapes."""
    root, random = tmp_path_factory.mktemp('files'), np.random.default_rng(0)
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = [('RGB', 'jpg', {}), ('L', 'jpg', {}), ('CMYK', 'jpg', {}), ('RGBA', 'png', {})]
    kinds += [
        ('RGB', 'jpg', own)
        for own in (dict(exif=turned), dict(progressive=True), dict(subsampling=0))
    ]
    for number, (mode, suffix, options) in enumerate(kinds * 2):
        pixels = Image.fromarray(random.integers(0, 256, (12, 12, 4), 'u1'))
        (root / f'c{number % 2}').mkdir(exist_ok=True)
        picture = pixels.resize(random.integers(20, 200, 2).tolist()).convert(mode)
        picture.save(root / f'c{number % 2}/{number}.{suffix}', **options)
    return sorted(map(str, root.glob('*/*')))


@pytest.mark.parametrize(
    ('scope', 'steps'),
    [
        ('mmpretrain', [LOAD]),
        ('mmpretrain', [FLOAT, dict(type='Resize', scale=(90, 70))]),
        ('mmpretrain', [LOAD, dict(type='Resize', scale=(90, 50), keep_ratio=True)]),
        (
            'mmpretrain',
            [LOAD, dict(type='Resize', scale=40, interpolation='bicubic', backend='pillow')],
        ),
        ('mmpretrain', [LOAD, dict(type='CenterCrop', crop_size=(61, 44))]),
        (
            'mmpretrain',
            [LOAD, dict(type='ResizeEdge', scale=99), dict(type='CenterCrop', crop_size=80)],
        ),
        *(
            (
                'mmpretrain',
                [LOAD, dict(type='ResizeEdge', scale=50, edge=edge, interpolation='area')],
            )
            for edge in ('long', 'width', 'height')
        ),
        *(
            (scope, [LOAD, TO_REID, dict(type='RandomFlip', prob=prob, direction=way)])
            for scope in ('mmpretrain', 'mmdet')
            for prob, way in (
                (0.0, 'horizontal'),
                (1.0, 'horizontal'),
                (1.0, 'vertical'),
                (1.0, 'diagonal'),
            )
        ),
        ('mmdet', [FLOAT, TO_REID]),
    ],
)
def test_what_draws_nothing_is_the_same_bit_for_bit(files, scope, steps):
    def samples():
        return [dict(img_path=path, gt_label=at, sample_idx=at) for at, path in enumerate(files)]

    stock = compose(scope, *steps)
    assert len(with_kernels(stock).replaced) == len(steps)
    assert_same(list(map(with_kernels(stock), samples())), list(map(stock, samples())))
    stock = compose(scope, *steps, PACK if scope == 'mmpretrain' else dict(type='PackReIDInputs'))
    ours, items = pickle.loads(pickle.dumps(with_kernels(stock))), list(map(stock, samples()))
    keys = spread(0, np.arange(len(files)))
    assert_same(ours.run_samples(samples(), keys), pseudo_collate(items))
    if len({item['inputs'].shape for item in items}) == 1:
        ours.stacks = True
        assert_same(ours.run_samples(samples(), keys), default_collate(items))


@pytest.mark.parametrize(
    'step',
    [
        dict(type='RandomFlip', prob=0.3),
        dict(type='RandomFlip', prob=[0.2, 0.5], direction=['vertical', 'diagonal']),
        dict(type='RandomFlip', prob=0.6, direction=['horizontal', 'vertical']),
        dict(type='RandomCrop', crop_size=(30, 40), padding=4, pad_val=9),
        dict(type='RandomCrop', crop_size=(60, 20)),
        dict(type='RandomResizedCrop', scale=(16, 24)),
        dict(type='RandomResizedCrop', scale=16, crop_ratio_range=(0.8, 1.0), max_attempts=2),
        dict(type='RandomErasing', erase_prob=0.7, fill_color=(255, 200, 250)),
        dict(type='RandomErasing', mode='rand', max_area_ratio=0.9),
        dict(type='RandomErasing', mode='rand', fill_color=(200, 9, 99), fill_std=(60, 30, 9)),
    ],
)
def test_what_draws_has_the_same_distribution(step):
    """Pixels hold their own coordinates, so the results' statistics tell what was drawn."""
    image = np.dstack([*np.mgrid[:40, :64] * 3, np.full((40, 64), 77)]).astype(np.uint8)
    stock = compose('mmpretrain', step)
    results = [
        [run(dict(img=image.copy())) for _ in range(2500)] for run in (with_kernels(stock), stock)
    ]
    assert (
        len(
            {
                repr(
                    sorted(
                        (k, type(v))
                        for k, v in own.items()
                        if v is not None and k != 'flip_direction'
                    )
                )
                for each in results
                for own in each
            }
        )
        == 1
    )

    def statistics(picture):
        changed = np.argwhere(picture[..., 2] != 77)
        box = (*changed.min(0), *changed.max(0)) if len(changed) else (-1,) * 4
        corners = *picture[0, 0], *picture[-1, -1]
        return *picture.shape, *corners, *picture.mean((0, 1)), *picture.std((0, 1)).round(6), *box

    ours, theirs = (np.array([statistics(own['img']) for own in each], float) for each in results)
    assert ks_2samp(ours, theirs, method='asymp').pvalue.min() > 1e-4


@pytest.mark.parametrize('shape', [(28, 28), (32, 30, 3)])
@pytest.mark.parametrize(
    'steps',
    [
        [dict(type='Resize', scale=(37, 20), keep_ratio=True, interpolation='bicubic')],
        [
            dict(type='RandomCrop', crop_size=(32, 50), padding=4, pad_val=7),
            dict(type='RandomFlip', prob=0.5),
        ],
        [
            dict(type='RandomFlip', prob=0.5, direction='vertical'),
            dict(type='RandomCrop', crop_size=9),
        ],
    ],
)
def test_a_stack_gives_what_its_samples_do_one_by_one(shape, steps):
    images = np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8)
    ours, rows = with_kernels(compose('mmpretrain', *steps, PACK)), np.arange(20)
    samples = [dict(img=images[row].copy(), gt_label=row, sample_idx=row) for row in range(20)]
    stacked = ours._run_on_stack(dict(img=images, gt_label=rows, sample_idx=rows), spread(0, rows))
    assert_same(stacked, ours.run_samples(samples, spread(0, rows)))


def test_decoding_only_the_top_gives_the_same_crop(files):
    steps = dict(type='RandomResizedCrop', scale=24), PACK
    keys = spread(1, np.arange(len(files)))
    crop = with_kernels(compose('mmpretrain', LOAD, *steps))
    loaded = [dict(img=cv2.imread(path), ori_shape=(), img_path=path, gt_label=0) for path in files]
    unread = [dict(img_path=path, gt_label=0) for path in files]
    assert_same(crop.run_samples(unread, keys), crop.run_samples(loaded, keys))


def test_a_subclass_an_unknown_argument_and_boxes_run_as_they_are(files):
    class Mine(Resize):
        def transform(self, results):
            return super().transform(results) | {'is_mine': True}

    others = (
        Mine((9, 9)),
        dict(type='Resize', scale_factor=2.0),
        dict(type='CenterCrop', crop_size=30, auto_pad=True),
    )
    stock = compose('mmpretrain', LOAD, *others, dict(type='RandomFlip', prob=1.0))
    assert [type(own).__name__ for own in with_kernels(stock).replaced] == [
        'LoadImageFromFile',
        'RandomFlip',
    ]
    assert_same(with_kernels(stock)(dict(img_path=files[0])), stock(dict(img_path=files[0])))
    stock = compose('mmpretrain', LOAD, TO_REID)
    boxed = [
        run(dict(img_path=files[0], gt_bboxes=np.ones((1, 4))))
        for run in (with_kernels(stock), stock)
    ]
    assert_same(*boxed)


def loader(scope, kernels=True, training=False, batch_size=5, collate=None, **dataset):
    with DefaultScope.overwrite_default_scope(scope):
        config = dict(
            dataset=dataset,
            batch_size=batch_size,
            sampler=dict(type='DefaultSampler', shuffle=training),
            collate_fn=collate,
        )
        return build_loader(config, 0, training, kernels)


@pytest.mark.parametrize('kernels', [True, False])
@pytest.mark.parametrize('collate', [default_collate, pseudo_collate])
def test_a_stock_dataset_gives_the_stock_loaders_batches(files, kernels, collate, log):
    dataset = dict(
        type='CustomDataset', data_root=files[0].rsplit('/', 2)[0], pipeline=[LOAD, TO_REID, PACK]
    )
    ours = loader('mmpretrain', kernels, collate=dict(type=collate.__name__), **dataset)
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        theirs = torch.utils.data.DataLoader(DATASETS.build(dataset), 5, collate_fn=collate)
    assert_same(list(ours), list(theirs))
    assert isinstance(ours.dataset.pipeline, StockPipeline) == kernels
    assert ('Running LoadImageFromFile, Resize, PackInputs on batches' in log.text) == kernels


def test_the_cache_takes_a_stock_pipeline_and_is_never_written_to(files, tmp_path):
    steps = dict(type='RandomErasing', erase_prob=0.5), dict(type='Cutout', shape=9), TO_REID
    dataset = dict(
        type='mmdata_ext.ClassificationDataset',
        data_root=files[0].rsplit('/', 2)[0],
        pipeline=[LOAD, *steps, PACK],
    )
    cached, plain = (
        loader('mmpretrain', training=True, cache=cache, **dataset) for cache in (True, False)
    )
    assert cached.dataset._image_cache is not None
    assert_same([*cached, *cached], [*plain, *plain])


def test_a_broken_file_is_named(tmp_path):
    (tmp_path / 'a').mkdir()
    (tmp_path / 'a/1.jpg').write_text('not a picture')
    with pytest.raises(DataError, match=r'a/1\.jpg'):
        list(
            loader(
                'mmpretrain', type='CustomDataset', data_root=str(tmp_path), pipeline=[LOAD, PACK]
            )
        )


@pytest.fixture(scope='module')
def market(tmp_path_factory):
    """Generated images under Market-1501's names, whose identities have gaps."""
    root, random = tmp_path_factory.mktemp('market'), np.random.default_rng(0)
    for folder, people, cameras in (
        ('bounding_box_train', (2, 7, 32, 90), (1, 2, 3)),
        ('query', (5, 11), (1,)),
        ('bounding_box_test', (5, 11), (1, 2)),
    ):
        (root / folder).mkdir()
        for person in people:
            for camera in cameras:
                name = f'{folder}/{person:04}_c{camera}s1_{len(folder):06}_01.jpg'
                cv2.imwrite(str(root / name), random.integers(0, 256, (64, 32, 3), 'u1'))
    return dict(type='mmdata_ext.ReIDDataset', data_root=str(root))


@pytest.mark.parametrize('kernels', [True, False])
def test_mmdets_groups_keep_their_steps_and_have_no_gaps(market, kernels):
    steps = [FLOAT, TO_REID, dict(type='RandomFlip', prob=0.5)]
    pack = dict(type='PackReIDInputs', meta_keys=('flip', 'flip_direction'))
    pipeline = [dict(type='TransformBroadcaster', transforms=steps), pack]
    ours = loader(
        'mmdet',
        kernels,
        True,
        1,
        triplet_sampler=dict(num_ids=4, ins_per_id=2),
        pipeline=pipeline,
        **market,
    )
    batches = list(ours)
    [inputs], [sample] = batches[0].values()
    assert len(batches) == 12 and sorted(sample.gt_label.label.tolist()) == [0, 0, 1, 1, 2, 2, 3, 3]
    redo = compose(
        'mmdet',
        dict(type='TransformBroadcaster', transforms=steps[:2]),
        dict(type='PackReIDInputs'),
    )
    expected = redo(dict(img_path=sample.img_path, gt_label=list(sample.gt_label.label.numpy())))
    expected['data_samples'].set_metainfo(
        dict(flip=sample.flip, flip_direction=sample.flip_direction)
    )
    assert_same(sample, expected['data_samples'])
    flipped = torch.tensor(sample.flip).view(-1, 1, 1, 1)
    assert_same(inputs, torch.where(flipped, expected['inputs'].flip(3), expected['inputs']))


def test_our_packer_keeps_mmdets_steps_too(market):
    steps = [
        dict(type='mmdata_ext.LoadImages'),
        dict(type='mmdata_ext.PackDataSamples', library='mmdet'),
    ]
    batches = list(
        loader(
            'mmdet',
            True,
            True,
            1,
            triplet_sampler=dict(num_ids=4, ins_per_id=2),
            pipeline=steps,
            **market,
        )
    )
    assert len(batches) == 12 and batches[0]['inputs'].shape == (8, 3, 64, 32)
    labels = [sample.gt_label.label.item() for sample in batches[0]['data_samples']]
    assert sorted(labels) == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize('to_rgb', [True, False])
def test_our_packer_gives_mmdets_model_the_stock_colours_and_our_metric_the_cameras(market, to_rgb):
    from mmdet.models import ReIDDataPreprocessor

    from mmdata_ext.engine.stock import keep_stock_colours

    model = torch.nn.Module()
    model.data_preprocessor, seen, scores = ReIDDataPreprocessor(to_rgb=to_rgb), [], []
    ours = [
        dict(type='mmdata_ext.LoadImages'),
        dict(type='mmdata_ext.PackDataSamples', library='mmdet'),
    ]
    for pipeline, size in (([LOAD, TO_REID, dict(type='PackReIDInputs')], 1), (ours, 3)):
        batches, metric = (
            loader('mmdet', batch_size=size, split='test', pipeline=pipeline, **market),
            ReIDMetric(),
        )
        keep_stock_colours(model, batches.dataset)
        data = list(map(model.data_preprocessor, batches))
        seen.append(
            torch.cat(
                [own['inputs'].view(-1, 3, 64, 32) if size == 1 else own['inputs'] for own in data]
            )
        )
        for sample in (sample for own in data for sample in own['data_samples']):
            # Only a match from the query's own camera, which must be left out, is near.
            angle = torch.tensor(sample.camera + sample.gt_label.label.item() / 10)
            sample.pred_feature = torch.stack([angle.cos(), angle.sin()])
            metric.process(None, [sample.to_dict()])
        scores.append(metric.evaluate(6))
    assert_same(*seen)
    assert scores[0] == scores[1] and scores[0]['rank1'] == 0
