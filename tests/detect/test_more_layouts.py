"""Generated sets in the layouts of public ones, each compared with its ``truth.csv``.

A picture is known by the serial number that its pixels spell, wherever it is stored.
"""

import csv

import numpy as np
import pytest

from mmdata_ext.datasets import ClassificationDataset, ReIDDataset, StemDataset
from mmdata_ext.datasets.packing import pack_images
from mmdata_ext.errors import MMDataError
from tests.layout_support import pasted

TWELVE = [
    'ember',
    'fjord',
    'grove',
    'haze',
    'isle',
    'jetty',
    'kelp',
    'loam',
    'mist',
    'nook',
    'opal',
    'peat',
]

ARGUMENTS = {
    'label-and-box-no-header': dict(ann_file='annotations.csv'),
    'json-list/coco': dict(ann_file='annotations/{split}.json'),
    'json-list/mmengine': dict(ann_file='{split}.json'),
    'spreadsheet-list': dict(ann_file='animals.xlsx'),
    'sides-overlap/one-list': dict(ann_file='photos.csv'),
    'numbered-folders-misnamed': dict(classes=TWELVE),
}
# What the error names. Every argument that it offers works, and one gives the truth.
QUESTIONS = {
    'choices-omit-label': 'several ways',
    'class-for-each-image': 'several ways',
    'classes-merged': 'several ways',
    'hint-fails': 'labels in the file names',
    'json-list/numbered-folders': r'metadata\.jsonl',
    'label-and-box-no-header': 'too many fields',
    'masks-as-images/folder': 'masks',
    'masks-as-images/suffix': '_mask',
    'mixtures-as-source': 'mix_single',
    'sites-as-identities': 'several ways',
    'songs-and-sources-swapped': 'several ways',
    'stray-box-list': r'boxes\.csv',
    'test-folder-as-class': '!test/',
    'test-list-labels': r'test\.csv',
    'unread-unmentioned/archive': r'plants\.zip',
}
# What the error names, where the data cannot be read as it is.
REFUSALS = {
    'label-file-unnamed': r'imagelabels\.mat',
    'several-labels': 'several labels',
    'song-lists-unused': r'train\.csv',
    'split-column-unused/joined-by-number': r'train_test_split\.txt',
    'tiff-not-known': 'bands|channels',
    'unread-unmentioned/second-list': r'train_extra\.csv',
}
READ = [
    'cameras-in-names/list',
    'cameras-in-names/video',
    'json-list/coco',
    'json-list/image-folder',
    'json-list/mmengine',
    'leading-folders',
    'nearly-black/int32',
    'nearly-black/twelve-bits',
    'numbered-folders-misnamed',
    'one-hot',
    'sides-overlap/copies',
    'sides-overlap/one-list',
    'sides-overlap/share-on-one-side',
    'split-by-file/one-hdf5',
    'split-by-file/sorted-shards',
    'split-by-file/split-column',
    'split-column-unused/usage',
    'split-folders-under-list',
    'spreadsheet-list',
    'test-level',
    'train-hidden-by-list/tiny-imagenet',
    'train-hidden-by-list/val-list',
    'videos-as-identities',
]


@pytest.fixture
def cases(real_data):
    if not (real_data / 'more-layouts').is_dir():
        pytest.skip(f'{real_data} has no more-layouts/')
    return real_data / 'more-layouts'


def serial_in(image):
    if image.shape[:2] != (48, 48):
        return None
    cells = image[4:16:8, 4::8].reshape(12, -1).mean(1)
    return int((cells > 127) @ (1 << np.arange(12)))


def samples(kind, split, arguments):
    """The (serial or song, label, camera, roles) of each."""
    if kind is StemDataset:
        dataset = kind(split=split, test_mode=True, **arguments)
        songs = {song.rpartition('/')[2] for song in dataset.read_column('song')}
        return [(song, source, '', ()) for song in songs for source in dataset.sources]
    dataset = kind(split=split, pipeline=[dict(type='LoadImages')], **arguments)
    return [
        (
            str(serial_in(item['img'])),
            dataset.name_of_label(item['gt_label']),
            str(item.get('camera', -1)).replace('-1', ''),
            [role for role in ('query', 'gallery') if item.get(f'is_{role}')],
        )
        for item in map(dataset.__getitem__, range(len(dataset)))
    ]


def read(case, **arguments):
    """The samples of each split. Where val stands in for test, there is no test."""
    kinds = dict(Clas=ClassificationDataset, Stem=StemDataset)
    kind, found = kinds.get((case / 'expected.txt').read_text()[:4], ReIDDataset), {}
    for split in ('train', 'val', 'test'):
        try:
            own = samples(kind, split, {'data_root': case / 'data', **arguments})
        except MMDataError as error:
            if split == 'train' or f'has no {split} split' not in str(error):
                raise
        else:
            if sorted(own) != sorted(found.get('val', ())):
                found[split] = own
    return found


def faults(case, found):
    with open(case / 'truth.csv', newline='') as file:
        rows = [row for row in csv.DictReader(file) if row['split'] != 'none']
    truth = {row['song'] or row['serial']: row for row in rows}
    every = [(split, *sample) for split, own in found.items() for sample in own]
    if len(every) != len(rows) or {sample[1] for sample in every} != truth.keys():
        return [f'{len(every)} samples for {len(rows)}']
    wrong, given = [], {row['split'] for row in rows}
    if len({(split, key) for split, key, *_ in every}) != len(truth) or len(found) < 2:
        wrong.append('the splits are not apart')
    for split, key, label, camera, roles in every:
        row = truth[key]
        is_made = not row['split'] or given == {'train'}
        if not (is_made or split in row['split'] or (split, roles) == ('test', [row['split']])):
            wrong.append(f'{row["path"]} is in {split}')
        labels = {own['label'] for own in rows if own['song'] == key} or {row['label']}
        if label.lstrip('0') not in {own.lstrip('0') for own in labels} or camera != row['camera']:
            wrong.append(f'{row["path"]} has the label {label} and the camera {camera}')
    trained = {label for _, label, *_ in found['train']}
    tested = {label for split, _, label, *_ in every if split != 'train'}
    is_reid = not (case / 'expected.txt').read_text().startswith(('Clas', 'Stem'))
    if trained & tested if is_reid else tested - trained:
        wrong.append(f'train has {trained}, and the others {tested}')
    return wrong


def test_every_case_is_here(cases):
    names = {own.parent.relative_to(cases).as_posix() for own in cases.rglob('truth.csv')}
    assert names == {*READ, *QUESTIONS, *REFUSALS, 'pack-forgets-layout'}


@pytest.mark.parametrize('name', READ)
def test_it_is_read(name, cases):
    assert not faults(cases / name, read(cases / name, **ARGUMENTS.get(name, {})))


@pytest.mark.parametrize('name', ['json-list/coco', 'json-list/mmengine', 'spreadsheet-list'])
def test_its_list_is_found_without_an_argument(name, cases):
    assert not faults(cases / name, read(cases / name))


@pytest.mark.parametrize('name', QUESTIONS)
def test_every_offer_works_and_one_is_right(name, cases):
    case, arguments = cases / name, ARGUMENTS.get(name, {})
    with pytest.raises(MMDataError, match=QUESTIONS[name]) as error:
        read(case, **arguments)
    assert [] in [faults(case, read(case, **arguments | own)) for own in pasted(error.value)]


@pytest.mark.parametrize('name', REFUSALS)
def test_the_error_names_the_cause(name, cases):
    with pytest.raises(MMDataError, match=REFUSALS[name]) as error:
        read(cases / name)
    for own in pasted(error.value):
        assert read(cases / name, **own)


def test_a_pack_keeps_its_layout(cases, tmp_path):
    case = cases / 'pack-forgets-layout'
    pack_images(str(case / 'data'), tmp_path / 'pack', layout='*/{identity}_*')
    assert not faults(case, read(case, data_root=tmp_path / 'pack'))
