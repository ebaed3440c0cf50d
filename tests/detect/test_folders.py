"""Re-identification folders, laid out as public sets are and in other spellings of those."""

import shutil

import pytest

from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.errors import ConfigError, DataError
from tests.layout_support import labelled, lay_out, offered, summary, warnings_in, write

MARKET = [
    'bounding_box_train/{0002,0007}_c{1..3}s1_000451_03.jpg',
    'query/0001_c1s1_001051_00.jpg',
    'bounding_box_test/{-1,0000,0001}_c{2,3}s1_000401_03.jpg',
]
AS_MARKET = (6, 2, 3), ((1, 4), 2, 3)

# The files; then images, identities and cameras of train, and of test with (queries, gallery).
LAYOUTS = {
    'dogs': (
        [
            'train/{2,5,6,12}_c{1..3}s1_1.jpg',
            'val/{2,5,6,12}_c1s2_7.jpg',
            'query/{0,1,10}_c1s3_0.jpg',
            'gallery/{0,1,10}_c{1..3}s1_1.jpg',
        ],
        (12, 4, 3),
        ((3, 9), 3, 3),
    ),
    'Duke names, flat and unzipped twice': (
        [
            'a/b/Training/{0001..0004}_c{1,2}_f0046182.jpg',
            'a/b/Probe/{0005,0006}_c1_f0046985.jpg',
            'a/b/Testing/{0005..0007}_c2_f0046985.jpg',
        ],
        (8, 4, 2),
        ((2, 3), 3, 2),
    ),
    'Market names in one folder': (['all/{1..8}_c{1..3}s1_1.jpg'], (18, 6, 3), ((2, 4), 2, 3)),
    'Market names in batches': (
        ['batch1/{1..4}_c{1..3}s1_1.jpg', 'batch2/{5..8}_c{1..3}s1_1.jpg'],
        (18, 6, 3),
        ((2, 4), 2, 3),
    ),
    'Market names in identity folders': (
        [
            *(f'pytorch/train/{n}/{n}_c{{1..3}}s1_1_01.jpg' for n in (2, 7, 10, 11)),
            *(f'pytorch/val/{n}/{n}_c1s1_2_01.jpg' for n in (2, 7, 10, 11)),
            *(f'pytorch/query/{n}/{n}_c1s1_1_00.jpg' for n in ('0001', '0003')),
            *(
                f'pytorch/gallery/{n}/{n}_c{{1..3}}s1_1_01.jpg'
                for n in ('-1', '0000', '0001', '0003')
            ),
        ],
        (12, 4, 3),
        ((2, 9), 3, 3),
    ),
    'VeRi names in named folders': (
        [f'car{n}/{n:04}_c00{{1..3}}_00030600_0.jpg' for n in range(8)],
        (18, 6, 3),
        ((2, 4), 2, 3),
    ),
    'cameras above people': (['cam{1..4}/{0001..0008}/{1,2}.jpg'], (48, 6, 4), ((4, 12), 2, 4)),
    'lettered cameras below splits': (
        ['train/Camera_{A,B}/p{1..3}/1.png', 'test/Camera_{A,B}/p{4,5}/1.png'],
        (6, 3, 2),
        ((2, 2), 2, 2),
    ),
    'cameras below people': (['p{1..8}/cam{1,2}/1.jpg'], (12, 6, 2), ((2, 2), 2, 2)),
    'visits below people': (['p{1..8}/day{1..9}/1.jpg'], (54, 6, 0), ((4, 14), 2, 0)),
    'valid': (['train/{1..8}/{1..3}.jpg', 'valid/{9..11}/{1..3}.jpg'], (24, 8, 0), ((3, 6), 3, 0)),
    'dev': (['x/TRAIN/{1..8}/1.jpg', 'x/Dev/{9..11}/{1..3}.jpg'], (8, 8, 0), ((3, 6), 3, 0)),
    'splits in folders of their own names': (
        ['seg_train/seg_train/{1..8}/1.jpg', 'seg_test/seg_test/9/{1..3}.jpg'],
        (8, 8, 0),
        ((1, 2), 1, 0),
    ),
    'probe': (
        ['train/{1..4}/{1..3}.jpg', 'probe/{5..7}/{1,2}.jpg', 'gallery/{5..7}/{1..3}.jpg'],
        (12, 4, 0),
        ((6, 9), 3, 0),
    ),
    'queries and a database': (
        ['training_set/{a,b}/1.jpg', 'Queries/{c,d}/1.jpg', 'database/{c,d,e}/{1,2}.jpg'],
        (2, 2, 0),
        ((2, 6), 3, 0),
    ),
    'splits inside identities': (
        ['{a,b,c}/train/{1..4}.jpg', '{a,b,c}/test/{5,6}.jpg'],
        (12, 3, 0),
        ((3, 3), 3, 0),
    ),
    'one image in val': (
        ['train/{1..8}/{1..3}.jpg', 'val/{1..8}/9.jpg'],
        (24, 8, 0),
        ((8, 24), 8, 0),
    ),
    'one image in test': (
        ['train/{a,b}/{1..3}.jpg', 'Test/{a,b}/9.jpg'],
        (6, 2, 0),
        ((2, 6), 2, 0),
    ),
    'a numbered test folder': (
        ['train/{a,b}/1.jpg', 'test1/c/{1,2}.jpg'],
        (2, 2, 0),
        ((1, 1), 1, 0),
    ),
    'someone called Val, with visits': (
        ['{Ann,Bo,Val,Eli}/day{1..3}/1.jpg'],
        (6, 2, 0),
        ((2, 4), 2, 0),
    ),
    'someone called Dev': (['{Ann,Bo,Dev,Eli}/{1..3}.jpg'], (6, 2, 0), ((2, 4), 2, 0)),
    'a folder of unknowns': (['{a,b,c,d,Unknown}/{1..3}.jpg'], (6, 2, 0), ((2, 4), 2, 0)),
    'DukeMTMC-reID': ([f'DukeMTMC-reID/{path}' for path in MARKET], *AS_MARKET),
    'CUHK03-NP': ([f'cuhk03-np/labeled/{path}' for path in MARKET], *AS_MARKET),
}


@pytest.mark.parametrize('name', LAYOUTS)
def test_a_layout_is_read_with_one_line_of_log(name, tmp_path, log):
    files, train, test = LAYOUTS[name]
    lay_out(tmp_path, *files)
    assert summary(tmp_path, 'train') == train
    assert len(log.records) == 1 and 'read as' in log.text
    assert summary(tmp_path, 'test') == test


@pytest.mark.parametrize('name', ['dogs', 'valid', 'CUHK03-NP', 'cameras above people'])
def test_the_fingerprint_is_the_same_wherever_the_data_lies(name, tmp_path):
    lay_out(tmp_path / 'here', *LAYOUTS[name][0])
    lay_out(tmp_path / 'there/unzipped/again', *LAYOUTS[name][0])
    archive = shutil.make_archive(tmp_path / 'set', 'zip', tmp_path / 'there')
    roots = [tmp_path / 'here', tmp_path / 'there', archive]
    assert len({ReIDDataset(data_root=root).fingerprint() for root in roots}) == 1


@pytest.mark.parametrize('target', ['..', '../..', '.'])
def test_a_link_that_leads_up_brings_no_test_image_into_training(target, tmp_path):
    paths = lay_out(tmp_path, 'train/{a,b}/{1,2}.jpg', 'test/c/{1,2}.jpg')
    (tmp_path / 'train/a/up').symlink_to(target)
    assert list(labelled(ReIDDataset(data_root=tmp_path), tmp_path)) == paths[:4]


AMBIGUOUS = {
    'places and animals': (['x/{north,south,east,west}/z{1..8}/{1,2}.jpg'], [2, 5, 5]),
    'dates and animals': (['2024-01-0{1..8}/{a,b,c,d}/{1,2}.jpg'], [6, 2, 2]),
    'two sets': (['one/{train,test}/{a,b}/1.jpg', 'two/{train,test}/{c,d,e}/1.jpg'], [2, 3, 5, 2]),
    'both kinds of CUHK03-NP': (
        [f'cuhk03-np/detected/{path}' for path in MARKET]
        + [f'cuhk03-np/labeled/{MARKET[0]}', 'cuhk03-np/labeled/bounding_box_train/9_c1_1.png'],
        [2, 3],
    ),
    'two training folders': (
        ['train_a/{1,2}/1.jpg', 'train_b/{1..3}/1.jpg', 'test/9/1.jpg'],
        [2, 3],
    ),
    'sites with animals of their own': (
        ['p/a{1,2}/{1,2}.jpg'] + [f'{site}/{n}{{a,b}}/{{1,2}}.jpg' for n, site in enumerate('qrs')],
        [2, 6],
    ),
    'an unlabelled test beside identities': (['{1..8}/{1,2}.jpg', 'test/{1,2}.jpg'], [7, 6]),
    'cameras with flat files': (['cam_{a,b,c,d}/{000..007}_45.bmp'], [6, 2]),
}


@pytest.mark.parametrize('name', AMBIGUOUS)
def test_each_argument_that_an_ambiguous_folder_offers_works(name, tmp_path):
    files, identities = AMBIGUOUS[name]
    lay_out(tmp_path, *files)
    with pytest.raises(DataError, match='several ways') as error:
        ReIDDataset(data_root=tmp_path)
    found = [ReIDDataset(**{'data_root': tmp_path, **own}) for own in offered(error)]
    assert [len(dataset.pids) for dataset in found] == identities


def test_a_list_that_disagrees_with_the_folders_is_ambiguous(tmp_path):
    paths = lay_out(tmp_path, '{lynx,otter,seal,wolf}/{a,b}{1,2}.jpg')
    write(tmp_path / 'sightings.csv', 'file,animal_id', *(f'{p},{p[:-5]}' for p in paths))
    with pytest.raises(DataError, match='one of') as error:
        ReIDDataset(data_root=tmp_path)
    assert [len(ReIDDataset(data_root=tmp_path, **own).pids) for own in offered(error)] == [2, 8]


@pytest.mark.parametrize(
    ('extra', 'words'),
    [
        ('train_all/1/1.jpg', '"train_all/": in no split'),
        ('train/stray.jpg', 'stray.jpg'),
        ('train/Kinna/1.jpg train/KINNA/1.jpg', '"KINNA", "Kinna"'),
        ('test/{1..3}.jpg', '"test/": its images have no labels'),
    ],
)
def test_what_is_left_unread_gets_one_warning(extra, words, tmp_path, log):
    lay_out(tmp_path, *LAYOUTS['valid'][0], *extra.split())
    assert summary(tmp_path, 'test') == LAYOUTS['valid'][2]
    assert [words in warning for warning in warnings_in(log)] == [True]


def test_one_layout_line_reads_an_unknown_layout(tmp_path, log):
    lay_out(tmp_path, 'zip/2021/Valid/cow-{c,d}.barn{1,2}.png', 'zip/logo.png')
    lay_out(tmp_path, 'zip/{2020,2021}/Training/cow-{a,b}.barn{1,2}.png')
    layout = '{year}/{split}/cow-{identity}.{camera}.png'
    assert summary(tmp_path, 'train', layout=layout) == (8, 2, 2)
    assert 'logo.png' in warnings_in(log)[0]
    test = ReIDDataset(data_root=tmp_path, split='test', layout=layout)
    assert (test[0]['year'], test.identity_name(test[0]['gt_label'])) == (2021, 'c')
    two = ['2020/Training{split=train}/cow-{identity}.*', '*/Valid{split=test}/cow-{identity}.*']
    assert summary(tmp_path, 'train', layout=two) == (4, 2, 0)
    with pytest.raises(DataError, match=r'No image .* is like'):
        summary(tmp_path, 'train', layout='bull-{identity}.*')
    with pytest.raises(ConfigError, match=r'needs the field \{identity\}'):
        summary(tmp_path, 'train', layout='{who}.png')
    with pytest.raises(ConfigError, match='Did you mean "Market-1501"'):
        summary(tmp_path, 'train', layout='Market1501')


def test_a_name_picks_one_published_set_among_several(tmp_path, log):
    lay_out(tmp_path, *(f'Market-1501-v15.09.15/{path}' for path in MARKET))
    lay_out(tmp_path, 'DukeMTMC-reID/bounding_box_train/{1..5}_c1_f1.jpg')
    with pytest.raises(DataError, match='several ways') as error:
        summary(tmp_path, 'train')
    assert offered(error) == [dict(layout='DukeMTMC-reID'), dict(layout='Market-1501')]
    assert summary(tmp_path, 'train', layout='Market-1501') == AS_MARKET[0]
    assert 'DukeMTMC-reID' in warnings_in(log)[0]
    assert summary(tmp_path, 'train', layout='DukeMTMC-reID') == (5, 5, 1)


def test_msmt17_can_keep_val_apart(tmp_path, log):
    for split, people in dict(train=(0, 1), val=(2,), query=(0,), gallery=(0, 1)).items():
        names = [
            f'{n:04}/{n:04}_{len(split)}_0{c}_0303noon_1_0.jpg' for n in people for c in (1, 2)
        ]
        lay_out(tmp_path / ('train' if split in ('train', 'val') else 'test'), *names)
        write(tmp_path / f'list_{split}.txt', *(f'{name} {int(name[:4])}' for name in names))
    assert summary(tmp_path, 'train') == (6, 3, 2)
    assert summary(tmp_path, 'train', merge_val=False) == (4, 2, 2)
    assert summary(tmp_path, 'val', merge_val=False) == ((2, 2), 1, 2) and not warnings_in(log)
    with pytest.raises(DataError, match='no val split'):
        summary(tmp_path, 'val')


@pytest.mark.parametrize('declaration', ['<?xml version="1.0" encoding="gb2312" ?>', ''])
def test_ai_city(declaration, tmp_path):
    names = lay_out(tmp_path / 'image_train', '{000001..000032}.jpg')
    lay_out(tmp_path, 'image_query/000001.jpg', 'image_test/00000{1..3}.jpg')
    items = [
        f'<Item cameraID="c00{n % 4 + 1}" imageName="{name}" vehicleID="{n // 4:04}"/>'
        for n, name in enumerate(names)
    ]
    write(tmp_path / 'train_label.xml', declaration, '<Images><Items>', *items, '</Items></Images>')
    assert summary(tmp_path, 'train') == (24, 6, 4)
    assert summary(tmp_path, 'test') == ((8, 8), 2, 4)
    (tmp_path / 'train_label.xml').rename(tmp_path / 'cars.xml')
    arguments = dict(ann_file='cars.xml', data_prefix=dict(img_path='image_train'))
    assert summary(tmp_path, 'train', **arguments) == (24, 6, 4)


def test_the_real_dogs(real_data):
    root = real_data / 'dogs'
    assert summary(root, 'train') == (921, 95, 6)
    assert summary(root, 'test') == ((104, 521), 96, 6)
    assert summary(root, 'val') == ((111, 921), 95, 6)
    assert 0 in ReIDDataset(data_root=root, split='query').pids
