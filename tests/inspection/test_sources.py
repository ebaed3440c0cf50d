"""Checking, browsing and reporting whatever a dataloader can be made of."""

import base64
import io
import re
import shutil

import cv2
import numpy as np
import pytest
from mmengine.config import Config
from PIL import Image

from mmdata_ext.engine import load_config
from mmdata_ext.inspection import check_data
from mmdata_ext.inspection.browsing import save_batch
from tests.inspection.scenes import class_files, degraded, scene, write_scenes
from tests.support import mmdata

PIPELINE = [
    dict(type='LoadImages'),
    dict(type='ResizeImages', height=96, width=96),
    dict(type='PackBatch'),
]


@pytest.fixture(autouse=True)
def unformatted_configs(monkeypatch):
    """MMEngine's formatter takes seconds for each nested config."""
    monkeypatch.setattr('mmengine.config.config.FormatCode', lambda text, **options: (text, False))


def classes(root, split, **arguments):
    return dict(
        type='ClassificationDataset',
        data_root=str(root),
        split=split,
        pipeline=PIPELINE,
        **arguments,
    )


def report_of(tmp_path, train, test):
    """The report's page after one step, of a model that answers little but one class."""
    cfg = load_config('mnist')
    cfg.model = dict(
        type='Classifier', backbone=dict(type='LeNet5', in_channels=3), num_classes='auto'
    )
    cfg.train_dataloader = dict(batch_size=4, dataset=train)
    cfg.val_dataloader = cfg.test_dataloader = dict(batch_size=4, dataset=test)
    cfg.train_cfg, cfg.param_scheduler = dict(by_epoch=False, max_iters=1), None
    cfg.work_dir = str(tmp_path / 'run')
    cfg.dump(config := str(tmp_path / 'job.py'))
    assert mmdata('train', config) == mmdata('test', config, '--report') == 0
    return (tmp_path / 'run/report.html').read_text()


def pictures_in(page):
    found = re.findall(r'base64,(.*?)" alt="(.*?)"', page)
    assert found
    return {
        name: np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))) for data, name in found
    }


@pytest.fixture
def boxed(tmp_path):
    """An archive of pictures of 500×400, each with a wide box of its own on a common ground."""
    lines = ['path,label,split,x,y,w,h\n']
    (tmp_path / 'data').mkdir()
    for n in range(8):
        image = scene(99, (400, 500))
        image[20:116, 40:232] = scene(n, (96, 192))
        cv2.imwrite(str(tmp_path / f'data/{n}.png'), image)
        lines.append(f'{n}.png,{"ab"[n % 2]},{"train" if n < 4 else "test"},40,20,192,96\n')
    cv2.imwrite(str(tmp_path / 'data/8.png'), degraded(scene(0, (96, 192))))
    (tmp_path / 'data/labels.csv').write_text(''.join(lines) + '8.png,a,train,,,,\n')
    return shutil.make_archive(tmp_path / 'boxed', 'zip', tmp_path / 'data')


def test_only_the_box_is_compared(boxed, check):
    copy = f'{boxed}/8.png ~ {boxed}/0.png [40 20 232 116]'
    assert check(boxed)[::2] == (0, {('warning', 'train', 'near_duplicate'): [copy]})


def test_the_report_shows_the_box_in_its_own_proportions_despite_a_cache(boxed, tmp_path):
    page = report_of(tmp_path, classes(boxed, 'train'), classes(boxed, 'test', cache=True))
    for name, shown in pictures_in(page).items():
        box = scene(int(name[-5]), (96, 192))[..., ::-1]
        assert shown.shape == box.shape and np.abs(shown - box.astype(int)).mean() < 8
    assert '--shape:2.0' in page


def test_a_mix_is_checked_and_reported_by_its_own_labels(tmp_path):
    roots = [
        write_scenes(tmp_path / str(seed), class_files(names, dict(train=3, test=2)), seed)
        for seed, names in ((0, ['cat', 'dog']), (50, ['ant', 'cat']))
    ]
    train, test = (
        dict(type='MixedDataset', datasets=[classes(r, split, val_share=0) for r in roots])
        for split in ('train', 'test')
    )
    loaders = dict(train_dataloader=dict(dataset=train), test_dataloader=dict(dataset=test))
    report = check_data(Config(loaders))
    assert report.splits['train']['images_by_class'] == dict(cat=6, dog=3, ant=3)
    assert {finding.severity for finding in report.findings} <= {'note'}
    page = report_of(tmp_path, train, test)
    assert sorted(re.findall(r'"row">(\w+ \(\d\))', page)) == ['ant (2)', 'cat (4)', 'dog (2)']
    mistakes = re.findall(r'/(\w+)/\d.png">.*?: (\w+)</div><div>True: (\w+)', page)
    assert mistakes and all(folder == true != answer for folder, answer, true in mistakes)


def test_a_mix_of_identities_with_its_own_triplet_sampler(tmp_path):
    names = [f'train/{dog}/{n}.png' for dog in ('rex', 'bo') for n in range(3)]
    parts = [
        dict(type='ReIDDataset', data_root=str(write_scenes(tmp_path / str(s), names, s)))
        | dict(pipeline=PIPELINE, test_share=0)
        for s in (0, 50)
    ]
    mix = dict(type='MixedDataset', datasets=parts, triplet_sampler=dict(num_ids=4, ins_per_id=4))
    cfg = Config(dict(train_dataloader=dict(dataset=mix)))
    report = check_data(cfg)
    assert report.ok and report.splits['train']['identities'] == 4
    assert 'small_identity' in [finding.kind for finding in report.findings]
    (sheet,) = save_batch(cfg, 2, tmp_path / 'batch.png', seed=0)
    assert 4 * 96 < Image.open(sheet).height < 5 * 128


class Backwards:
    def __init__(self, dataset, seed=None):
        self.size = len(dataset)

    def __len__(self):
        return self.size

    def __iter__(self):
        return reversed(range(self.size))


def as_pair(items):
    return [item['inputs'] for item in items], len(items)


def test_anybodys_sampler_and_collate_function(tmp_path):
    write_scenes(tmp_path, class_files(['cat', 'dog'], dict(train=3, test=1)), size=(96, 96))
    loader = dict(
        batch_size=2,
        dataset=classes(tmp_path, 'train', val_share=0),
        sampler=dict(type=Backwards),
        collate_fn=dict(type=as_pair),
    )
    cfg = Config(dict(train_dataloader=loader))
    assert check_data(cfg).ok
    sheet = cv2.imread(str(save_batch(cfg, 1, tmp_path / 'batch.png', seed=0)[0]))
    errors = [cv2.matchTemplate(sheet, scene(row, (96, 96)), cv2.TM_SQDIFF) for row in range(6)]
    assert [row for row, error in enumerate(errors) if error.min() < 1e4] == [2, 3]
