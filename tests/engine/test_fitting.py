"""reid_photos and classify_photos from the command line, with a tiny backbone."""

import os
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from mmdata_ext.codecs.checkpoints import load_checkpoint, weights_of
from mmdata_ext.datasets.base import TableDataset
from mmdata_ext.engine import load_config
from mmdata_ext.registry import DATASETS, register
from tests.photo_support import SIZE, TINY, tiny_backbone
from tests.support import mmdata, read_metrics, run, write_identities

pytest.importorskip('transformers')

IN_PROCESS = [f'{stage}_dataloader.num_workers=0' for stage in ('train', 'val', 'test')]


@pytest.fixture(scope='module')
def tiny(tmp_path_factory):
    return [*TINY(tmp_path_factory.mktemp('backbone')), *IN_PROCESS]


@pytest.fixture(scope='module')
def people(tmp_path_factory):
    return write_identities(tmp_path_factory.mktemp('people'), 24, 4)


@pytest.fixture
def train(tiny, people, tmp_path, monkeypatch):
    """Trains in a fresh work folder, with a cache of this test's own. Gives the folder."""
    monkeypatch.setenv('MMDATA_CACHE', str(tmp_path / 'cache'))
    folders = (tmp_path / f'run{number}' for number in range(99))

    def train(*options, config='reid_photos', root=people, flags=(), status=0):
        work = next(folders)
        arguments = [config, '--data-root', root, '--work-dir', work, *flags]
        assert mmdata('train', *arguments, '--cfg-options', *tiny, *options) == status
        return work

    return train


def log_of(work):
    return ''.join(path.read_text() for path in sorted(work.glob('*/*.log')))


def embedded(work):
    return tuple(map(int, re.search(r'Embedded (\d+) of (\d+)', log_of(work)).groups()))


def weights(work):
    return weights_of(load_checkpoint(next(work.glob('*.pth'))))


def parts(tmp_path):
    return sorted((tmp_path / 'cache/features').glob('*/*.npz'))


def test_a_fit_is_an_ordinary_run(train, tiny, people, tmp_path):
    work, kept = train(), parts(tmp_path)
    assert log_of(work).count(': read as ') == 1
    scores, fitted = read_metrics(work), weights(work)
    assert scores['mAP'] > 0.9 and 'mAP_reranked' in scores and fitted['strangers.sizes'].all()
    common = ['reid_photos', '--data-root', people, '--work-dir', work]
    assert mmdata('test', *common, '--cfg-options', *tiny) == 0
    assert read_metrics(work) == scores and 'saved only' not in log_of(work)
    assert parts(tmp_path) == kept
    assert mmdata('train', *common, '--resume', '--cfg-options', *tiny) == 0
    torch.testing.assert_close(weights(work), fitted, rtol=0, atol=0)


def test_other_head_settings_embed_nothing_again(train, tmp_path):
    first, kept = train(), parts(tmp_path)
    second = train('model.shrinkage=0.5', 'model.projection=1')
    assert (embedded(first), embedded(second)) == ((72, 72), (0, 72))
    assert parts(tmp_path) == kept and 'shrinkage=0.5 and projection=1' in log_of(second)
    assert not torch.allclose(weights(first)['matrix'], weights(second)['matrix'])


def test_whatever_changes_the_features_is_embedded_again(train, people, tmp_path):
    train()
    other = shutil.copytree(people, tmp_path / 'moved')
    for path in other.glob('*/0.png'):
        Image.open(path).rotate(180).save(path)
    assert embedded(train(root=other)) == (18, 72)
    for option in ('model.data_preprocessor.mean=0', 'model.backbone.layers=[1,2]'):
        assert embedded(train(option)) == (72, 72)
    assert embedded(train(flags=['--amp'])) == (72, 72)
    for seed in (1, 2):
        folder = tiny_backbone(tmp_path / 'replaced', seed)
        assert embedded(train(f'model.backbone.name={folder}')) == (72, 72)


def test_the_test_split_has_no_say_in_the_model(train, people, tmp_path):
    folders = sorted(people.iterdir())
    for root, tested in (('a', folders[12:18]), ('b', folders[18:])):
        for split, chosen in (('train', folders[:12]), ('test', tested)):
            for folder in chosen:
                shutil.copytree(folder, tmp_path / root / split / folder.name)
    first, second = (weights(train(root=tmp_path / root)) for root in 'ab')
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.slow
def test_two_processes_share_the_pictures_and_fit_the_same_head(train, tiny, people, tmp_path):
    work = tmp_path / 'ranks'
    arguments = ['reid_photos', '--data-root', people, '--work-dir', work, '--cfg-options', *tiny]
    run('-m', 'mmdata_ext', 'train', *arguments, ranks=2)
    assert sum(len(np.load(part)['keys']) for part in parts(tmp_path)) == 96
    alone = train()
    assert embedded(alone) == (0, 72) and read_metrics(alone) == pytest.approx(read_metrics(work))
    torch.testing.assert_close(weights(alone), weights(work))


def test_a_broken_picture_is_named_or_skipped(train, people, tmp_path, capsys):
    root = shutil.copytree(people, tmp_path / 'broken')
    for path in root.glob('*/1.png'):
        path.write_bytes(b'not a picture')
    train(root=root, status=1)
    assert '1.png' in capsys.readouterr().err
    skipping = [
        f'{stage}_dataloader.dataset.skip_broken=True' for stage in ('train', 'val', 'test')
    ]
    assert read_metrics(train(*skipping, root=root))['skipped_in_training'] == 18


def test_classes_are_fitted_and_groups_kept_apart(train, tmp_path):
    root = write_identities(tmp_path / 'colours', 3, 12)
    assert read_metrics(train(config='classify_photos', root=root))['accuracy'] == 1
    # Each colour is now a patient, and the label has nothing to do with it.
    root = write_identities(tmp_path / 'patients', 40, 4)
    rows = [
        f'{path},{int(path.parent.name[-2:]) % 2},{path.parent.name}' for path in root.glob('*/*')
    ]
    (root / 'list.csv').write_text('\n'.join(['path,label,patient', *sorted(rows)]))
    options = [
        f'{stage}_dataloader.dataset.{setting}'
        for stage in ('train', 'val', 'test')
        for setting in ('ann_file=list.csv', 'group_by=patient')
    ]
    work = train(*options, config='classify_photos', root=root)
    assert float(re.search(r'held-out ones is (\d\.\d+)', log_of(work))[1]) < 0.7


@pytest.mark.parametrize(
    'loss', [[], ['model.triplet.type=MetricLearningLoss', 'model.triplet.name=ArcFaceLoss']]
)
def test_fine_tuning_goes_on_from_the_fit(train, loss):
    fitted = train()
    options = [f'load_from={fitted}', 'train_cfg.max_iters=2', 'model.backbone.frozen_stages=3']
    options += [*loss, 'model.triplet.num_classes=auto'] if loss else ['model.triplet.margin=2']
    before, after = weights(fitted), weights(train(*options, config='reid_photos_finetune'))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert {re.sub(r'(layer\.\d).*', r'\1', name) for name in changed} == {
        'backbone.net.encoder.layer.3',
        'strangers.sizes',
    }
    assert not after['strangers.sizes'].any()


def test_it_fits_grey_arrays_that_are_no_files(tiny, tmp_path):
    labels = np.arange(60, dtype=np.uint8) % 3
    pixels = np.random.default_rng(0).integers(60, size=(60, 28, 28)) + 80 * labels[:, None, None]

    @register(DATASETS)
    class GreyArrays(TableDataset):
        def __init__(self, split, val_share, **options):
            super().__init__(**options)

        def load_data_list(self):
            return [dict(img=x, gt_label=int(y)) for x, y in zip(pixels.astype(np.uint8), labels)]

    options = [f'{stage}_dataloader.dataset.type=GreyArrays' for stage in ('train', 'val', 'test')]
    command = ['train', 'classify_photos', '--work-dir', tmp_path]
    assert mmdata(*command, '--cfg-options', *tiny, *options) == 0
    assert read_metrics(tmp_path)['accuracy'] == 1


def test_the_pipelines_take_the_backbones_size(tmp_path):
    options = {'model.backbone.name': tiny_backbone(tmp_path), 'model.backbone.input_size': None}
    for size, cfg in (
        (168, load_config('reid_photos')),
        (SIZE, load_config('reid_photos', None, options)),
    ):
        for stage in ('train', 'val', 'test'):
            load, resize, _ = cfg[f'{stage}_dataloader'].dataset.pipeline
            assert (tuple(load.at_least), resize.height, resize.width) == ((size, size), size, size)


@pytest.mark.slow
def test_the_real_weights_tell_real_dogs_apart(real_data, tmp_path):
    for split, count in (('train', 20), ('query', 15), ('gallery', 15)):
        names = os.listdir(real_data / 'dogs' / split)
        dogs = sorted({int(name.split('_')[0]) for name in names})[:count]
        (tmp_path / 'dogs' / split).mkdir(parents=True)
        for name in (name for name in names if int(name.split('_')[0]) in dogs):
            shutil.copy(real_data / 'dogs' / split / name, tmp_path / 'dogs' / split)
    work = tmp_path / 'run'
    assert mmdata('train', 'reid_photos', '--data-root', tmp_path / 'dogs', '--work-dir', work) == 0
    assert read_metrics(work)['mAP'] > 0.88 and weights(work)['strangers.sizes'].all()
