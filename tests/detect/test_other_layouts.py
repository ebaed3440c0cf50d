"""Sets like further public ones. Each is read rightly, or an error offers what does that."""

import itertools
import json

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from mmdata_ext.errors import MMDataError
from tests.layout_support import labelled, lay_out, pasted, write

CASES = {}
_serials = itertools.count()


def case(error=None, kind=ClassificationDataset):
    """A case gives each image's label and any split, or None if no argument reads it rightly."""
    return lambda build: CASES.setdefault(build.__name__, (build, error, kind))


def photos(root, text, label=-2, split='', is_mask=False):
    """``label`` says which name on the path is the label."""
    for path in (paths := lay_out(root, text)):
        pixels = np.random.default_rng(next(_serials)).integers(0, 256, (16, 16), 'u1')
        Image.fromarray(pixels // 128 * 255 if is_mask else pixels).save(root / path)
    return {
        path: (path.split('/')[label] if label else path.split('/')[-1][0], split) for path in paths
    }


def name(path):
    return path.rpartition('/')[2]


def coco(truth, **image_fields):
    kinds = sorted({label for label, _ in truth.values()})
    return dict(
        images=[dict(id=n, file_name=name(path), **image_fields) for n, path in enumerate(truth)],
        annotations=[
            dict(id=n, image_id=n, category_id=kinds.index(label) + 1, bbox=[1, 1, 9, 9])
            for n, (label, _) in enumerate(truth.values())
        ],
        categories=[dict(id=n, name=own, supercategory='a') for n, own in enumerate(kinds, 1)],
    )


@case('several ways')
def isic_segmentations(root):
    photos(root, '{mel,nv}/ISIC_{10..19}_segmentation.png', is_mask=True)
    return photos(root, '{mel,nv}/ISIC_{10..19}.jpg')


@case('several ways', ReIDDataset)
def masks_under_the_same_stem(root):
    photos(root, '{a,b,c,d,e}/{1..4}.png', is_mask=True)
    return photos(root, '{a,b,c,d,e}/{1..4}.jpg')


@case('several ways')
def busi_with_a_second_mask(root):
    photos(root, '{train,test}/{a,b}/{1..5}_mask.png', is_mask=True)
    photos(root, 'train/a/1_mask_1.png', is_mask=True)
    return photos(root, 'train/{a,b}/{1..5}.png', split='train') | photos(
        root, 'test/{a,b}/{1..5}.png', split='test'
    )


@case('several ways')
def washington_rgbd(root):
    photos(root, '{apple,ball}/{1..9}_depth.png')
    return photos(root, '{apple,ball}/{1..9}.png')


@case('several ways')
def both_twins_marked(root):
    photos(root, '{a,b}/seg_{1..9}.png', is_mask=True)
    return photos(root, '{a,b}/img_{1..9}.png')


@case(kind=ReIDDataset)
def two_flanks_are_no_twins(root):
    return photos(root, '{a,b,c,d,e}/{1..3}_{left,right}.jpg')


@case('several ways')
def plant_village_in_three_forms(root):
    photos(root, '{grayscale,segmented}/{rot,scab}/{1..9}.jpg')
    return photos(root, 'color/{rot,scab}/{1..9}.jpg')


@case()
def roboflow_coco(root):
    truth = {}
    for folder, split in dict(train='train', valid='val', test='test').items():
        content = coco(own := photos(root, f'{folder}/{{a,b}}{{1..4}}.jpg', None, split))
        content['categories'].insert(0, dict(id=0, name='a', supercategory='none'))
        write(root / folder / '_annotations.coco.json', json.dumps(content))
        truth |= own
    return truth


@case()
def coco_2017(root):
    truth = {}
    for split in ('train', 'val'):
        content = coco(own := photos(root, f'{split}2017/{{a,b}}{{1..4}}.jpg', None, split))
        write(root / f'annotations/instances_{split}2017.json', json.dumps(content))
        notes = [dict(id=n, image_id=n // 2, caption=f'a view {n % 3}') for n in range(9)]
        content = dict(images=content['images'], annotations=notes)
        write(root / f'annotations/captions_{split}2017.json', json.dumps(content))
        truth |= own
    return truth


@case()
def roboflow_one_hot(root):
    truth = {}
    for folder, split in dict(train='train', valid='val').items():
        truth |= (own := photos(root, f'{folder}/{{a,b}}{{1..4}}.jpg', None, split))
        rows = (f'{name(p)}, {int(c == "a")}, {int(c == "b")}' for p, (c, _) in own.items())
        write(root / folder / '_classes.csv', 'filename, a, b', *rows)
    return truth


@case('part_1')
def ham10000(root):
    truth = photos(root, 'part_1/{a,b}{1..5}.jpg', None) | photos(
        root, 'part_2/{a,b}{6..9}.jpg', None
    )
    rows = (f'L{n // 2},{name(p)[:-4]},{truth[p][0]},histo,{n % 3}' for n, p in enumerate(truth))
    write(root / 'HAM10000_metadata.csv', 'lesion_id,image_id,dx,dx_type,age', *rows)
    return truth


@case('several labels')
def open_images(root):
    paths = photos(root, 'images/{1..9}.jpg')
    rows = (f'{name(p)[:-4]},{label}' for p in paths for label in ('cat', 'sofa'))
    write(root / 'labels.csv', 'ImageID,LabelName', *rows)


@case()
def food_101(root):
    truth = {}
    for split, numbers in dict(train='1..5', test='6..8').items():
        truth |= (own := photos(root, f'images/{{pie,soup}}/{{{numbers}}}.jpg', split=split))
        write(root / f'meta/{split}.txt', *(path[7:-4] for path in own))
        by_class = {c: [p[7:-4] for p in own if c in p] for c in ('pie', 'soup')}
        write(root / f'meta/{split}.json', json.dumps(by_class))
    write(root / 'meta/classes.txt', 'pie', 'soup')
    write(root / 'meta/labels.txt', 'Pie', 'Soup')
    return truth


@case()
def lists_two_folders_down(root):
    truth = {}
    for split, numbers in dict(train='1..5', test='6..8').items():
        truth |= (own := photos(root, f'JPEGImages/{{a,b}}/{split}{{{numbers}}}.jpg', split=split))
        write(root / f'ImageSets/Main/{split}.txt', *own)
    return truth


@case()
def one_json_for_all_splits(root):
    sides = {s: photos(root, f'x/{{a,b}}{s}{{1..4}}.jpg', None, s) for s in ('train', 'test')}
    content = {s: [dict(image=p, label=c) for p, (c, _) in own.items()] for s, own in sides.items()}
    write(root / 'split.json', json.dumps(content))
    return sides['train'] | sides['test']


@case()
def the_paths_of_each_split_in_json(root):
    sides = {s: photos(root, f'{{a,b}}/{s}{{1..4}}.jpg', split=s) for s in ('train', 'test')}
    write(root / 'info.json', json.dumps({s: [p[:-4] for p in own] for s, own in sides.items()}))
    return sides['train'] | sides['test']


@case()
def a_label_by_each_path(root):
    truth = photos(root, 'x/{a,b}{1..9}.jpg', None)
    write(root / 'labels.json', json.dumps({name(p): label for p, (label, _) in truth.items()}))
    return truth


@case('no label')
def captions(root):
    rows = (dict(file_name=p, text=f'This is {p[0]}') for p in photos(root, '{1..9}.jpg', None))
    write(root / 'metadata.jsonl', *map(json.dumps, rows))


@case(r'split_zhou\.json')
def coop_splits(root):
    paths = list(photos(root, 'images/{a,b}/{1..9}.jpg'))
    content = dict(train=[[p, 0, 'a'] for p in paths[::2]], test=[[p, 0, 'a'] for p in paths[1::2]])
    write(root / 'split_zhou.json', json.dumps(content))


@case(r'train_list\.mat')
def stanford_dogs(root):
    photos(root, 'Images/{a,b}/{1..9}.jpg')
    write(root / 'lists/train_list.mat', 'MATLAB 5.0\0')


def divided_by(root, heading, train, test):
    truth = photos(root, 'x/{a,b}{1..6}.jpg', None, 'train')
    truth |= photos(root, 'x/{a,b}{7..9}.jpg', None, 'test')
    rows = (f'{p},{c},{train if s == "train" else test}' for p, (c, s) in truth.items())
    write(root / 'data.csv', f'filepaths,labels,{heading}', *rows)
    return truth


@case()
def birds_525(root):
    return divided_by(root, 'data set', 'train', 'test')


@case()
def a_flag_for_held_out_rows(root):
    return divided_by(root, 'holdout', 0, 1)


@case('does not say what it is for')
def numbered_partitions(root):
    divided_by(root, 'partition', 0, 2)


@case('"kfold" divides the rows')
def folds(root):
    divided_by(root, 'kfold', 0, 1)


@case('"subset" divides the rows')
def a_set_in_other_words(root):
    divided_by(root, 'subset', 'learn', 'check')


@case('"stage" divides the rows')
def one_known_name_among_others(root):
    divided_by(root, 'stage', 'fit', 'test')


@case('GT-00000')
def gtsrb(root):
    truth = photos(root, 'Images/{0,1,2}/{1..5}.ppm')
    for label in '012':
        rows = (f'{name(p)};16;16;1;1;15;15;{label}' for p in truth if truth[p][0] == label)
        header = 'Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId'
        write(root / f'Images/{label}/GT-0000{label}.csv', header, *rows)
    return truth


@case(kind=ReIDDataset)
def sea_turtles(root):
    truth = photos(root, 'images/{a,b,c,d,e}/{1..4}.jpg')
    content = coco(dict.fromkeys(truth, ('turtle', '')))
    for image, (path, (label, _)) in zip(content['images'], truth.items()):
        image |= dict(file_name=path, identity=label, date='2020:01:01')
    write(root / 'annotations.json', json.dumps(content))
    return truth


@case()
def configs_and_a_stray_photograph(root):
    write(root / 'data.yaml', 'names: [a, b]', 'train: ../train', 'nc: 2')
    write(root / 'dataset_info.json', '{"splits": [{"name": "train", "size": 9}], "version": 1}')
    write(root / 'CITATION.yml', 'authors:', '- name: Ann', 'logo: logo.png')
    write(root / 'notes.json', '{broken')
    photos(root, 'cover.jpg', None)
    return photos(root, '{a,b}/{1..9}.jpg')


def read(root, kind, **arguments):
    found = {}
    for split in ('train', 'val', 'test'):
        try:
            dataset = kind(**{'data_root': root, 'split': split, **arguments})
        except MMDataError as error:
            if split == 'train' or 'has no' not in str(error):
                raise
        else:
            found = {p: (label, split) for p, label in labelled(dataset, root).items()} | found
    return found


def is_right(found, truth):
    is_made = not any(split for _, split in truth.values())
    return truth == {path: (label, split * (not is_made)) for path, (label, split) in found.items()}


@pytest.mark.parametrize('name', CASES)
def test_layout(name, tmp_path):
    build, message, kind = CASES[name]
    truth = build(tmp_path)
    if message is None:
        assert is_right(read(tmp_path, kind), truth)
        return
    with pytest.raises(MMDataError, match=message) as error:
        read(tmp_path, kind)
    readings = [read(tmp_path, kind, **own) for own in pasted(error.value)]
    assert truth is None or any(is_right(own, truth) for own in readings)
