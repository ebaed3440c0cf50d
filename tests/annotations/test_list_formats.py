"""COCO, CVAT, MMEngine's own form, JSON Lines, Parquet and spreadsheets."""

import contextlib
import csv
import json
import random
import zipfile

import mmengine
import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import yaml
from PIL import Image

from mmdata_ext.annotations.index import FileIndex
from mmdata_ext.annotations.readers import read
from mmdata_ext.annotations.readers.list_formats import MAX_JSON_BYTES, MAX_YAML_BYTES
from mmdata_ext.annotations.readers.list_sheets import MAX_SHEET_BYTES
from mmdata_ext.annotations.request import Request
from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from mmdata_ext.detect import describe
from mmdata_ext.errors import DataError, MMDataError
from tests.layout_support import labelled, lay_out, pasted, warnings_in, write
from tests.track_support import write_video

SUFFIXES = pytest.mark.parametrize('suffix', ['json', 'jsonl', 'yaml', 'parquet', 'xlsx', 'csv'])
RECORDS = [
    dict(file_name=f'{n}.jpg', label=['no', '007x', 'Zoë "Z"'][n % 3], age=n) for n in range(6)
]
LOAD = [dict(type='LoadImages')]


def save(path, records):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == '.parquet':
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == '.xlsx':
        book = openpyxl.Workbook()
        book.active.append(['About these data'])
        sheet = book.create_sheet()
        for row in (['Our animals'], [], list(records[0]), *(list(r.values()) for r in records)):
            sheet.append(row)
        book.save(path)
    elif path.suffix == '.csv':
        with open(path, 'w', newline='', encoding='utf-8') as file:
            csv.writer(file).writerows([records[0], *(own.values() for own in records)])
    elif path.suffix == '.jsonl':
        write(path, *map(json.dumps, records))
    else:
        write(path, (json.dumps if path.suffix == '.json' else yaml.dump)(records))


def rows(dataset):
    return [(row['img_path'][-5:], dataset.name_of_label(row['gt_label'])) for row in dataset.table]


def whole(root, kind=ReIDDataset, **arguments):
    dataset = kind(data_root=root, split='train', test_share=0, val_share=0, **arguments)
    again = kind(data_root=root, split='train', spec=json.loads(json.dumps(dataset.spec.to_dict())))
    assert again.fingerprint() == dataset.fingerprint()
    return dataset


@SUFFIXES
def test_records_are_found_in_each_split_with_their_other_columns(suffix, tmp_path):
    for split in ('train', 'test'):
        lay_out(tmp_path, f'{split}/{{0..5}}.jpg')
        save(tmp_path / split / f'metadata.{suffix}', RECORDS)
    for ann_file in ('', f'{{split}}/metadata.{suffix}', f'test/metadata.{suffix}'):
        dataset = ClassificationDataset(tmp_path, 'test', ann_file)
        assert labelled(dataset, tmp_path) == {
            f'test/{r["file_name"]}': r['label'] for r in RECORDS
        }
        assert dataset.read_column('age').tolist() == list(range(6))


@SUFFIXES
@pytest.mark.parametrize('kind', [ClassificationDataset, ReIDDataset])
def test_several_labels_are_an_error(suffix, kind, tmp_path):
    lay_out(tmp_path, '{0..5}.jpg')
    join = '|'.join if suffix in ('csv', 'xlsx') else list
    in_a_cell = [dict(file_name=f'{n}.jpg', label=join('ab'[: n + 1])) for n in range(2)]
    for records in (in_a_cell, [*RECORDS, RECORDS[0] | dict(label='yes')]):
        save(tmp_path / f'all.{suffix}', records)
        with pytest.raises(DataError, match=r'all\.\w+, \w+ \d+: .*several labels'):
            kind(data_root=tmp_path)


@pytest.mark.parametrize('suffix', ['json', 'yaml'])
@pytest.mark.parametrize('classes', [('yak', 'ant', 'unseen', 'bee'), ('3', '2', '1', '0')])
def test_mmengines_form_reads_as_its_base_dataset_does(suffix, classes, tmp_path):
    paths, shared = lay_out(tmp_path, 'x/{0..3}.jpg'), [1, 2]
    items = [dict(img_path=p[2:], gt_label=n, at=shared) for p, n in zip(paths, (3, 0, 1, 3))]
    content = dict(metainfo=dict(classes=list(classes)), data_list=items)
    mmengine.dump(content, tmp_path / f'a.{suffix}')
    arguments = dict(data_root=str(tmp_path), ann_file=f'a.{suffix}')
    ours, theirs = (
        kind(**arguments, data_prefix=dict(img_path='x'))
        for kind in (ClassificationDataset, mmengine.dataset.BaseDataset)
    )
    assert list(ours.metainfo['classes']) == theirs.metainfo['classes']
    for key in ('img_path', 'gt_label'):
        assert [ours[n][key] for n in range(4)] == [theirs[n][key] for n in range(len(theirs))]


@pytest.mark.parametrize('name', ['metadata.parquet', 'data/train-00000-of-00001.parquet'])
@pytest.mark.parametrize('count', [6, 30])
def test_a_parquet_image_with_a_path_and_no_bytes(name, count, tmp_path):
    for n in range(count):
        Image.new('L', (4, 4), n).save(tmp_path / f'{n}.png')
    cells = (dict(bytes=None, path=f'{n}.png') for n in range(count))
    save(tmp_path / name, [dict(image=own, label=n % 2, age=n) for n, own in enumerate(cells)])
    dataset = whole(tmp_path, ClassificationDataset, pipeline=LOAD)
    found = [(own['img'][0, 0, 0], own['gt_label'], own['age']) for own in dataset]
    assert found == [(n, n % 2, n) for n in range(count)]


def scenes(root, *names):
    pixels = np.random.default_rng(0).integers(0, 256, (len(names), 30, 40, 3), 'u1')
    for path, own in zip(lay_out(root, *names), pixels):
        Image.fromarray(own).save(root / path)
    return pixels[..., ::-1]


def coco(notes, images=({}, {}), **more):
    return dict(
        images=[
            dict(id=9 - n, file_name=f'{n}.png', width=40) | own for n, own in enumerate(images)
        ],
        annotations=[
            dict(id=n, image_id=9 - n // 2, category_id=[7, 2][n % 2], bbox=[n, 2, 10, 20]) | own
            for n, own in enumerate(notes)
        ],
        categories=[dict(id=7, name='hot dog'), dict(id=4, name='hot'), dict(id=2, name='dog')],
        **more,
    )


def test_coco_boxes_are_cropped_and_crowds_left_out(tmp_path, log):
    pixels = scenes(tmp_path, '0.png', '1.png', '2.png')
    notes = [dict(iscrowd='0'), {}, dict(iscrowd=1), {}, dict(bbox=[1, 1, 5, 0]), dict(bbox=[])]
    save(tmp_path / 'a.json', coco(notes, [{}] * 3))
    dataset = whole(tmp_path, ClassificationDataset, pipeline=LOAD)
    assert dataset.CLASSES == ('hot dog', 'hot', 'dog')
    assert dataset.get_gt_labels().tolist() == [0, 2, 2, 2]
    crops = [*(pixels[n // 2, 2:22, n : n + 10] for n in (0, 1, 3)), pixels[2]]
    assert all(np.array_equal(own['img'], crop) for own, crop in zip(dataset, crops, strict=True))
    assert 'left out 1 box' in warnings_in(log)[0]


def test_coco_without_boxes_has_each_image_once_or_several_labels(tmp_path):
    scenes(tmp_path, '0.png', '1.png')
    save(tmp_path / 'a.json', coco([dict(bbox=None, category_id=n) for n in (7, 7, 2)]))
    assert rows(ClassificationDataset(tmp_path)) == [('0.png', 'hot dog'), ('1.png', 'dog')]
    save(tmp_path / 'a.json', coco([dict(bbox=None)] * 3))
    with pytest.raises(DataError, match=r'annotation 2: "0\.png" has several labels'):
        ClassificationDataset(tmp_path)


def test_each_splits_coco_file_numbers_the_classes_alike(tmp_path):
    scenes(tmp_path, '0.png', '1.png')
    save(tmp_path / 'train.json', content := coco([{}] * 2))
    save(
        tmp_path / 'val.json',
        content | dict(categories=[*content['categories'][::-1], dict(id=1, name='a')]),
    )
    train, val = (ClassificationDataset(tmp_path, ann_file=f'{s}.json') for s in ('train', 'val'))
    assert train.CLASSES == val.CLASSES == ('hot dog', 'hot', 'dog', 'a')


@pytest.mark.parametrize(
    'note',
    [
        lambda who: dict(track_id=who),
        lambda who: dict(instance_id=who, mot_class_id=1),
        lambda who: dict(identity=who, track_id=0),
        lambda who: dict(attributes=dict(track_id=who, occluded=False, keyframe=True)),
        lambda who: dict(attributes=dict(id=who, occluded=False)),
        lambda who: dict(attributes=dict(zebra_id=who)),
    ],
)
def test_coco_identities(note, tmp_path):
    scenes(tmp_path, '0.png', '1.png')
    save(tmp_path / 'a.json', coco(map(note, (5, 3, 3, 8))))
    assert [who for _, who in rows(whole(tmp_path))] == ['5', '3', '3', '8']


@pytest.mark.parametrize('videos', [[], [dict(id=0, name='x'), dict(id=1, name='y')]])
def test_track_ids_restart_in_each_video(videos, tmp_path):
    scenes(tmp_path, '0.png', '1.png', '2.png')
    notes, images = [dict(track_id=n % 2) for n in range(6)], [dict(video_id=n) for n in (0, 1, 1)]
    save(tmp_path / 'a.json', coco(notes, images, videos=videos))
    assert whole(tmp_path).read_column('gt_label').tolist() == [0, 1, 2, 3, 2, 3]
    assert len(whole(tmp_path, columns=dict(identity='global_track_id')).pids) == 2


@pytest.mark.parametrize(
    ('note', 'names'),
    [
        (lambda n: dict(score=n % 2), ['hot dog', 'dog'] * 2),
        (lambda n: dict(track_id=n, attributes=dict(name='AB'[n // 2])), list('AABB')),
    ],
)
def test_an_unclear_identity_is_a_question(note, names, tmp_path):
    scenes(tmp_path, '0.png', '1.png')
    save(tmp_path / 'a.json', coco(map(note, range(4))))
    with pytest.raises(DataError) as error:
        whole(tmp_path)
    assert names in [[who for _, who in rows(whole(tmp_path, **o))] for o in pasted(error.value)]


BOX = '<box frame="{}" outside="{}" xtl="{}" ytl="2.0" xbr="20.0" ybr="22.0" {}></box>'
CVAT = f"""<?xml version="1.0" encoding="utf-8"?>
<annotations><version>1.1</version><meta><job><size>3</size></job></meta>
<track id="0" label="dog">{BOX.format(0, 0, 1, '')}{BOX.format(1, 1, 2, '')}
{BOX.format(2, 0, 3, '')}</track>
<track id="1" label="cat">{BOX.format(1, 0, 4, 'rotation="90"')}</track></annotations>"""


@pytest.mark.parametrize('name', ['images/frame_00000{}.PNG', 'clip/{}1.png', 'frame_{}.png'])
def test_cvat_tracks(name, tmp_path):
    pixels = scenes(tmp_path / 'job', *map(name.format, range(3)))
    write(tmp_path / 'job/annotations.xml', CVAT)
    crops = [pixels[0, 2:22, 1:20], pixels[2, 2:22, 3:20], pixels[1, 4:20, 2:22]]
    for kind, labels in {ReIDDataset: [0, 0, 1], ClassificationDataset: [1, 1, 0]}.items():
        for arguments in ({}, dict(ann_file='job/annotations.xml')):
            dataset = whole(tmp_path, kind, pipeline=LOAD, **arguments)
            assert [own['gt_label'] for own in dataset] == labels
            assert all(np.array_equal(own['img'], crop) for own, crop in zip(dataset, crops))


def test_cvat_tracks_on_a_video(tmp_path):
    write_video(
        tmp_path / 'clip.mp4', [Image.new('RGB', (64, 48), (own,) * 3) for own in (0, 99, 200)]
    )
    write(tmp_path / 'annotations.xml', CVAT)
    crops = [own['img'] for own in whole(tmp_path, pipeline=LOAD)]
    assert [own.shape[:2] for own in crops] == [(20, 19), (20, 17), (16, 20)]
    assert [own.mean() for own in crops] == pytest.approx([0, 200, 99], abs=4)


def test_coco_tracks_are_thinned_and_a_query_is_far_from_its_matches(tmp_path):
    notes = [dict(track_id=n % 2) for n in range(36)]
    save(tmp_path / 'test.json', coco(notes, [dict(video_id=1, frame_id=n) for n in range(18)]))
    dataset = ReIDDataset(data_root=tmp_path, ann_file='test.json', split='test', frame_step=3)
    frames, asks = dataset.read_column('frame'), dataset.read_column('is_query')
    assert ({*frames[asks]}, {*frames[~asks]}) == ({0, 3}, {6, 9, 12, 15})


def test_cvat_images_with_boxes_and_tags(tmp_path, log):
    scenes(tmp_path, 'images/0.png', 'images/1.png')
    name = '<attribute name="name">{}</attribute>'.format
    write(
        tmp_path / 'annotations.xml',
        '<annotations><image id="0" name="0.png"><polygon label="dog" points="1,1"/>',
        *(
            f'<box label="dog" xtl="{n}" ytl="1" xbr="9" ybr="9">{name(f"D{n}")}</box>'
            for n in '12'
        ),
        f'</image><image id="1" name="1.png"><tag label="cat">{name("D1")}</tag></image>',
        '</annotations>',
    )
    assert rows(whole(tmp_path)) == [('0.png', 'D1'), ('0.png', 'D2'), ('1.png', 'D1')]
    assert [own for _, own in rows(ClassificationDataset(tmp_path))] == ['dog', 'dog', 'cat']
    assert '"polygon"' in warnings_in(log)[0]


def open_list(root, name, task='classification'):
    return read(describe(FileIndex(str(root)), Request(task, ann_file=name)), FileIndex(str(root)))


LAUGHS = 'a0: &a0 [x]\n' + ''.join(f'a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n' for n in range(60))


@pytest.mark.parametrize(
    ('name', 'content', 'message'),
    [
        ('a.json', '[' * 10**6, 'nested too deep'),
        ('a.jsonl', '{}\n{"a": ', 'line 2: not valid JSON'),
        ('a.json', '[["a.jpg", 1]]', 'lists no images'),
        ('a.json', r'[{"path": "\ud800.jpg", "label": 1}]', 'broken Unicode'),
        ('a.json', json.dumps([{n: 1} for n in range(5000)]), 'over 4,096 keys'),
        ('a.json', json.dumps(coco([{}] * 5)), 'annotation 5: no record has its image_id'),
        ('a.json', json.dumps(coco([{}], [dict(id=9)] * 2)), 'two records have one id'),
        ('a.json', json.dumps(coco([dict(bbox=[1, 2])] * 2)), 'a bbox is not'),
        ('a.yaml', '[' * 10**6, 'levels|depth'),
        ('a.yaml', '- ' * 10**6, 'over 32 levels'),
        ('a.yaml', LAUGHS, 'aliases'),
        ('a.yaml', '- !!python/object/apply:builtins.print [1]', 'objects'),
        ('a.xml', CVAT, 'neither their frames'),
        ('a.xlsx', 'a.jpg,1', 'not a whole workbook'),
        ('a.parquet', 'a.jpg,1', 'not a whole Parquet'),
        ('a.pkl', '.', 'PKL is not read'),
    ],
    ids=lambda text: text[:12],
)
def test_odd_files_are_refused(name, content, message, tmp_path):
    write(tmp_path / name, content)
    with pytest.raises(DataError, match=message):
        open_list(tmp_path, name)


@pytest.mark.parametrize(
    ('name', 'size'),
    [('a.json', MAX_JSON_BYTES), ('a.yml', MAX_YAML_BYTES), ('a.xlsx', MAX_SHEET_BYTES)],
)
def test_a_file_past_the_limit_is_refused_unread(name, size, tmp_path):
    with open(tmp_path / name, 'wb') as file:
        file.truncate(size + 1)
    with pytest.raises(DataError, match='larger than the limit'):
        open_list(tmp_path, name)


def rewrite_sheet(source, target, edit):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, 'w', zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if 'sheet2.xml' in name else old.read(name))


@pytest.mark.parametrize(
    ('edit', 'message'),
    [
        (lambda xml: xml + b' ' * 2**24, 'unpacks to over'),
        (lambda xml: b'<!DOCTYPE a [<!ENTITY b "c">]>' + xml, 'not a whole workbook'),
        (lambda xml: xml.replace(b'<row r="9"', b'<row r="99999999999"'), 'more cells'),
    ],
)
def test_odd_workbooks_are_refused(edit, message, tmp_path):
    save(tmp_path / 'a.xlsx', RECORDS)
    rewrite_sheet(tmp_path / 'a.xlsx', tmp_path / 'b.xlsx', edit)
    with pytest.raises(DataError, match=message):
        open_list(tmp_path, 'b.xlsx')


def test_two_sheets_of_images_are_a_question(tmp_path):
    book = openpyxl.Workbook()
    for title in ('train', 'test'):
        book.create_sheet(title).append([f'{title}.jpg', 1])
    book.save(tmp_path / 'a.xlsx')
    with pytest.raises(DataError, match='sheets "train", "test"'):
        open_list(tmp_path, 'a.xlsx')


VALUES = [None, True, -1, 7, 1e400, 10**30, '', '\0', 'a', '0.png', [], [1], [[]], {}, {'id': [7]}]


def with_a_value_changed(content, rng):
    if not isinstance(content, dict | list) or not content or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(content) if isinstance(content, dict) else range(len(content)))
    (content := content.copy())[key] = with_a_value_changed(content[key], rng)
    return content


def with_bytes_changed(data, rng):
    at = rng.randrange(len(data))
    return data[:at] + bytes([rng.choice(b'0-9"x<: \n&*[{\xff')]) + data[at + rng.randrange(3) :]


@pytest.mark.parametrize('suffix', ['json', 'jsonl', 'yaml', 'xml', 'parquet', 'xlsx'])
def test_a_damaged_file_gives_rows_or_our_error(suffix, tmp_path):
    scenes(tmp_path, '0.png', '1.png', '2.png')
    notes = [dict(track_id=n % 2, attributes=dict(seen=1)) for n in range(4)]
    tracks = coco(notes, [dict(video_id=1, frame_id=n) for n in range(2)], videos=[dict(id=1)])
    own = dict(metainfo=dict(classes=['a', 'b']), data_list=[dict(img_path='0.png', gt_label=1)])
    rng, path, good = random.Random(suffix), tmp_path / f'a.{suffix}', 0
    save(sound := tmp_path / 'b' / path.name, RECORDS)
    for _ in range(300 if suffix == 'json' else 80):
        if suffix == 'xlsx':
            rewrite_sheet(sound, path, lambda xml: with_bytes_changed(xml, rng))
        elif suffix in ('json', 'yaml') and rng.random() < 0.8:
            save(path, with_a_value_changed(rng.choice([tracks, tracks, own, RECORDS]), rng))
        else:
            data = CVAT.encode() if suffix == 'xml' else sound.read_bytes()
            path.write_bytes(with_bytes_changed(data, rng))
        with contextlib.suppress(MMDataError):
            table = open_list(tmp_path, path.name, rng.choice(['reid', 'classification']))
            assert all(table.column('path')) and all(table.column('label'))
            good += 1
    assert good > 2
