"""Re-identification lists as public sets have them, and other spellings of the same kinds."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mmdata_ext import Stream
from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.errors import ConfigError, DataError
from tests.layout_support import labelled, lay_out, summary, warnings_in, write

NAMES = ['ash', 'birch', 'cedar', 'elm', 'fir', 'oak']


def table(root, header, row, name='list.csv', file='images/{n:04}.jpg', count=18):
    """Three images an animal. ``row`` gets each one's values, and the last six are for testing."""
    truth, lines = {}, []
    for n in range(count):
        values = dict(n=n, who=NAMES[n // 3], number=n // 3 + 10, k=n % 3, is_test=n >= 12)
        path = file.format(**values)
        lay_out(root, path)
        truth[path] = values
        lines.append(row(values) if callable(row) else row.format(path=path, **values))
        lines[-1] = lines[-1].replace('PATH', path)
    write(root / name, *filter(None, [header]), *lines)
    return truth


def sides(train, test):
    return lambda v: (test if v['is_test'] else train).format(**v)


SPLIT_COLUMNS = {
    'split': ('identity,path,species,split', '{who},PATH,lynx,train', '{who},PATH,lynx,test'),
    'pandas': (
        ',image_id,identity,path,original_split',
        '{n},{n},{who},PATH,train',
        '{n},{n},{who},PATH,test',
    ),
    'any heading': ('Use;Photo;Animal ID', 'Training;PATH;{who}', 'EVAL;PATH;{who}'),
    'a flag': ('file\tis_train\tname', 'PATH\t1\t{who}', 'PATH\t0\t{who}'),
    'fastai': ('fname,label,is_valid', 'PATH,{who},False', 'PATH,{who},True'),
    'no header': ('', 'PATH {who} train', 'PATH {who} test'),
    'an empty first cell': ('notes\tpath\tid\tset', '\tPATH\t{who}\ttrain', 'x\tPATH\t{who}\tval'),
}


@pytest.mark.parametrize('ann_file', ['list.csv', ''])
@pytest.mark.parametrize('name', SPLIT_COLUMNS)
def test_a_split_column_keeps_test_rows_out_of_training(name, ann_file, tmp_path, log):
    header, train, test = SPLIT_COLUMNS[name]
    truth = table(tmp_path, header, sides(train, test))
    for split in ('train', 'test'):
        found = labelled(ReIDDataset(data_root=tmp_path, ann_file=ann_file, split=split), tmp_path)
        assert found == {p: v['who'] for p, v in truth.items() if v['is_test'] == (split == 'test')}
    assert len(set(log.messages)) == 1 and not warnings_in(log)


def test_a_split_within_each_animal_has_no_training_image_as_a_query(tmp_path):
    table(
        tmp_path,
        'identity,path,split',
        lambda v: f'{v["who"]},PATH,{"test" if v["k"] else "train"}',
    )
    assert summary(tmp_path, 'train', ann_file='list.csv') == (6, 6, 0)
    assert summary(tmp_path, 'test', ann_file='list.csv') == ((12, 12), 6, 0)


ROLES = {
    'Open Metric Learning': (
        'label,path,split,is_query,is_gallery',
        [
            '{number},PATH,train,,',
            '{number},PATH,validation,True,False',
            '{number},PATH,validation,False,True',
        ],
    ),
    'In-shop': (
        '18\nimage_name item_id evaluation_status',
        [f'PATH      id_{{number}} {status}' for status in ('train', 'query', 'gallery')],
    ),
    'flags alone': (
        'path;pid;Query;Gallery',
        [f'PATH;{{number}};{f}' for f in ('0;0', '1;0', '0;1')],
    ),
    'a role beside the split': (
        'path,who,split,role',
        [f'PATH,{{who}},{end}' for end in ('train,', 'test,probe', 'test,gallery')],
    ),
}


@pytest.mark.parametrize('name', ROLES)
def test_query_and_gallery_columns(name, tmp_path):
    header, forms = ROLES[name]
    table(tmp_path, header, lambda v: forms[v['is_test'] * (1 + (v['k'] > 0))].format(**v))
    assert summary(tmp_path, 'train', ann_file='list.csv') == (12, 4, 0)
    assert summary(tmp_path, 'test', ann_file='list.csv') == ((2, 4), 2, 0)
    assert summary(tmp_path, 'query', ann_file='list.csv') == ((2, 0), 2, 0)


# The header, a row, the file, and data_prefix.
IDENTITY_COLUMNS = {
    'whale_id': ('image_id,path,viewpoint,encounter_id,whale_id', 'i{n},{path},top,{k},{who}'),
    'after the species': ('image,species,whale_id', '{path},orca{is_test},{who}'),
    'beside a row number': ('id,TurtleName,photo', '{n},{who},{path}'),
    'identity first': ('', '{who},{path}'),
    'identity first, spaced': ('', '{who} {path}'),
    'numbered rows': ('', '{n};{who};{path}'),
    'own headings': ('tiger,shot', '{who},{path}'),
    'own headings and a date': ('Date\tBild\tLuchs', '2024-01-0{k}\t{path}\t{who}'),
    'VehicleID': ('', '{n:07} {who}', 'image/{n:07}.jpg', 'image'),
    'zeros that a spreadsheet dropped': ('', '{n},{who}', 'image/{n:07}.png', 'image'),
    'VERI-Wild': ('', '{who}/{n:06}', 'images/{who}/{n:06}.jpg', 'images'),
    'only paths': ('', '{path}', '{who}/{n}.jpg'),
    'Zindi': (
        'image_id,image_location,turtle_id',
        'ID_{n}X,top,{who}',
        'images/ID_{n}X.JPG',
        'images',
    ),
    'no suffix and no prefix': ('cow,picture', '{who},p.{n}', 'train_images/p.{n}.webp'),
    'names alone, in several folders': ('file,name', '{n}.jpg,{who}', 'part{k}/{who}/{n}.jpg'),
    "another machine's paths": ('', 'C:\\Users\\me\\images\\{n:04}.jpg,{who}'),
    'a link beside the file': (
        'url,key,label',
        'https://127.0.0.1:9/{n}.jpg,k{n},{who}',
        'k{n}.png',
    ),
}


@pytest.mark.parametrize('name', IDENTITY_COLUMNS)
def test_paths_and_identities_are_found_in_any_column(name, tmp_path, log):
    header, row, file, prefix = (*IDENTITY_COLUMNS[name], None, None)[:4]
    truth = table(tmp_path, header, row, file=file or 'images/{n:04}.jpg')
    dataset = ReIDDataset(
        data_root=tmp_path, ann_file='list.csv', data_prefix=dict(img_path=prefix)
    )
    assert labelled(dataset, tmp_path) == {path: values['who'] for path, values in truth.items()}
    assert set(dataset.read_column('camera')) == {-1}
    assert len(log.records) == 1


def test_a_path_without_a_suffix_must_mean_one_file(tmp_path):
    table(tmp_path, '', '{n:04} {who}')
    lay_out(tmp_path, 'images/0003.png')
    with pytest.raises(DataError, match=r'line 4: .*0003\.jpg.*0003\.png'):
        ReIDDataset(data_root=tmp_path, ann_file='list.csv')
    (tmp_path / 'images/0003.png').unlink(), (tmp_path / 'images/0000.jpg').unlink()
    with pytest.raises(DataError, match=r'line 1: .*there is no "0000"'):
        ReIDDataset(data_root=tmp_path, ann_file='list.csv')


@pytest.mark.parametrize(
    ('header', 'row', 'placeholder'),
    [
        ('identity,path', '{who},PATH', 'unknown'),
        ('Image,Id', 'PATH,{who}', 'new_whale'),
        ('', 'PATH {number}', '-1'),
        ('path,individual', 'PATH,{number}', 'UNIDENTIFIED'),
        ('path;id', 'PATH;{number}.0', '-1.0'),
        ('image,individual_id', 'PATH,{who}', 'New Individual'),
    ],
)
def test_placeholders_are_left_out_and_counted(header, row, placeholder, tmp_path, log):
    other = row.replace('{who}', placeholder).replace('{number}.0', placeholder)
    table(tmp_path, header, sides(row, other.replace('{number}', placeholder)))
    assert summary(tmp_path, 'train', ann_file='list.csv', test_share=0) == (12, 4, 0)
    assert '6 image(s)' in log.text


def test_an_argument_changes_the_placeholders(tmp_path):
    table(tmp_path, 'identity,path', sides('{who},PATH', 'unknown,PATH'))
    assert summary(tmp_path, 'train', ann_file='list.csv', placeholders=[], test_share=0) == (
        18,
        5,
        0,
    )
    assert summary(tmp_path, 'train', ann_file='list.csv', placeholders='Ash', test_share=0) == (
        15,
        4,
        0,
    )
    table(tmp_path, 'identity,path', sides('{number},PATH', ',PATH'))
    with pytest.raises(DataError, match=r"line 14: no label.*placeholders=\[''\]"):
        summary(tmp_path, 'train', ann_file='list.csv')
    assert summary(tmp_path, 'train', ann_file='list.csv', placeholders=[''], test_share=0) == (
        12,
        4,
        0,
    )


@pytest.mark.parametrize(
    ('one', 'other', 'outcome'),
    [
        ('Kinna', 'KINNA', 'one identity'),
        ('Big Tom', 'big_tom', 'one identity'),
        ('Kinna', 'Kinna.', 'one identity'),
        ('Tom', '\uff34om', 'one identity'),
        ('Zoë', 'Zoe', 'kept apart'),
        ('Li Ang', 'Liang', 'kept apart'),
        ('RGb', 'rgB', 'kept apart'),
        ('ab', 'AB', 'kept apart'),
        ('t1_12', 't11_2', ''),
        ('小花', '小黑', ''),
    ],
)
def test_only_the_same_words_are_one_identity(one, other, outcome, tmp_path, log):
    lay_out(tmp_path, '{a,b,c}.jpg')
    (tmp_path / 'list.csv').write_text(f'a.jpg,{other}\nb.jpg,{one}\nc.jpg,{one}\n')
    dataset = ReIDDataset(data_root=tmp_path, ann_file='list.csv')
    assert [outcome in warning for warning in warnings_in(log)] == [True] * bool(outcome)
    names = {one} if outcome == 'one identity' else {one, other}
    assert set(labelled(dataset, tmp_path).values()) == names


@pytest.mark.parametrize(
    ('names', 'header', 'row'),
    [
        (
            ['Ebay_train.txt', 'Ebay_test.txt'],
            'image_id class_id super_class_id path',
            '{n} {number} {k} PATH',
        ),
        (['meta/Training.csv', 'meta/Validation.csv'], '', 'PATH,{who}'),
    ],
)
def test_lists_for_each_split_come_before_folders_of_categories(names, header, row, tmp_path):
    table(tmp_path, '', lambda v: row.format(**v), 'all', file='kind{k}/{n}.JPG')
    lines = (tmp_path / 'all').read_text().splitlines()
    write(tmp_path / names[0], header, *lines[:12])
    write(tmp_path / names[1], header, *lines[12:])
    form = names[0].replace('Training', '{split}').replace('train', '{split}')
    for arguments in ({}, dict(ann_file=form)):
        assert summary(tmp_path, 'train', **arguments) == (12, 4, 0)
        assert summary(tmp_path, 'test', **arguments) == ((6, 6), 2, 0)


@pytest.mark.parametrize(
    ('header', 'row', 'message', 'columns'),
    [
        ('path,whale_id,pod_id', 'PATH,{who},{k}', 'which column', dict(identity='Whale ID')),
        ('', '{k},PATH,{who}', r'identity=0\) or .*identity=2', dict(identity=2)),
        ('left,right,id', 'PATH,PATH,{who}', "path='left'", dict(path='left')),
        ('path,id,split', 'PATH,{who},{k}', r'split=None', dict(split=None)),
        (
            'path,id,split_a,split_b',
            'PATH,{who},train,test',
            "split='split_b'",
            dict(split='split_a'),
        ),
    ],
)
def test_columns_settles_an_ambiguous_list(header, row, message, columns, tmp_path):
    table(tmp_path, header, lambda v: row.format(**v))
    with pytest.raises(DataError, match=message):
        summary(tmp_path, 'train', ann_file='list.csv')
    found = summary(tmp_path, 'train', ann_file='list.csv', columns=columns, test_share=0)
    assert found == (18, 6, 0)
    with pytest.raises(ConfigError, match=r'no (column|header with) "whale"'):
        summary(tmp_path, 'train', ann_file='list.csv', columns={**columns, 'identity': 'whale'})


def test_rows_with_no_known_split_are_counted(tmp_path, log):
    table(tmp_path, 'path,id,split', lambda v: f'PATH,{v["who"]},{["train", "test", ""][v["k"]]}')
    assert summary(tmp_path, 'train', ann_file='list.csv') == (6, 6, 0)
    assert ['6 row(s)' in warning for warning in warnings_in(log)] == [True]


def test_other_columns_are_kept_but_change_neither_pixels_nor_fingerprint(tmp_path):
    table(tmp_path, 'path,identity', '{path},{who}')
    plain = ReIDDataset(data_root=tmp_path, ann_file='list.csv')
    table(tmp_path, 'path,identity,age,tag,orientation', '{path},{who},{k},00{k},1')
    Image.new('RGB', (4, 8)).save(tmp_path / 'images/0000.jpg')
    pipeline = [dict(type='LoadImages'), dict(type='PackBatch', keep=['age', 'tag'])]
    rich = ReIDDataset(data_root=tmp_path, ann_file='list.csv', pipeline=pipeline)
    assert [rich.fingerprint_as_of(v) for v in (1, 2)] == [
        plain.fingerprint_as_of(v) for v in (1, 2)
    ]
    batch = Stream(rich, batch_size=1, shuffle=False)[0]
    assert batch['inputs'].shape == (1, 3, 8, 4)
    assert (batch['age'].tolist(), batch['tag']) == ([0], ['000'])
    assert rich.read_column('orientation_column').tolist() == [1] * 18


COLOURS = {'z1': (200, 0, 0), 'z2': (0, 0, 200)}


def zebras(root, header, form):
    """Two animals in each picture, in boxes of 16 × 24."""
    picture, lines = Image.new('RGB', (64, 48), 'white'), []
    for who, x in (('z1', 4), ('z2', 40)):
        picture.paste(COLOURS[who], (x, 8, x + 16, 32))
        lines.append(form.format(who=who, x=x, right=x + 16))
    picture.save(root / 'a.png')
    write(root / 'df.csv', header, *lines)


@pytest.mark.parametrize('cache', [False, True])
@pytest.mark.parametrize(
    ('header', 'form', 'columns'),
    [
        ('identity,path,bbox', '{who},a.png,"[{x}.0, 8.0, 16.0, 24.0]"', None),
        ('identity;path;Bounding Box', '{who};a.png;{x} 8 16 24', None),
        ('id;file;x;y;w;h', '{who};a.png;{x},0;8;16;24,0', None),
        ('label,path,x_1,x_2,y_1,y_2', '{who},a.png,{x},{right},8,32', None),
        (
            'filename,width,height,class,xmin,ymin,xmax,ymax',
            'a.png,64,48,{who},{x},8,{right},32',
            None,
        ),
        ('id,path,bbox', '{who},a.png,"({x}, 8, {right}, 32)"', dict(corners='bbox')),
        ('', 'a.png {x} 8 16 24 {who}', dict(identity=5, box=[1, 2, 3, 4])),
    ],
)
def test_each_row_gives_its_own_box(header, form, columns, cache, tmp_path):
    zebras(tmp_path, header, form)
    pipeline = [dict(type='LoadImages'), *[dict(type='ResizeImages', height=24, width=16)] * cache]
    dataset = ReIDDataset(
        data_root=tmp_path, ann_file='df.csv', columns=columns, pipeline=pipeline, cache=cache
    )
    for item, colour in zip(dataset, COLOURS.values(), strict=True):
        np.testing.assert_array_equal(item['img'], np.full((24, 16, 3), colour[::-1]))


@pytest.mark.parametrize(
    ('box', 'message'),
    [
        ('{x} 8 {right} 32', 'If they are corners'),
        ('0.1 0.2 0.5 0.5', 'fractions'),
        ('{x} 8 16', 'line 2: .*not four numbers'),
        ('{x} 8 0 24', 'line 2: .*no pixels'),
        ('{x}00 800 160 240', 'cropped or resized already'),
    ],
)
def test_boxes_in_another_form_are_refused(box, message, tmp_path):
    zebras(tmp_path, 'id,path,bbox', '{who},a.png,' + box)
    with pytest.raises(DataError, match=message):
        ReIDDataset(data_root=tmp_path, ann_file='df.csv')
    with pytest.raises(DataError, match=r'line 3: "a\.png" has several labels, "z1", "z2"'):
        ReIDDataset(data_root=tmp_path, ann_file='df.csv', columns=dict(box=None))


WORDS = st.text('abé小7 ,;"\'#', max_size=5).map(lambda text: ' '.join(f'a{text}z'.split()))


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    rows=st.lists(st.tuples(WORDS, WORDS, st.text('a,;"\n ', max_size=4), st.booleans())),
    order=st.permutations(range(4)),
    delimiter=st.sampled_from(',;\t'),
    encoding=st.sampled_from(['utf-8', 'utf-8-sig', 'utf-16']),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(['', 'Sightings 2024\r\n\r\n']),
)
def test_a_table_reads_back_in_any_order_of_columns(
    tmp_path_factory, rows, order, delimiter, encoding, quoting, title
):
    rows = [('a', 'az', '', False), ('b', 'bz', '', True), *rows]
    cells = [
        (f'd/{p}{who}{len(p)}.png', who, note, 'Test' if t else 'Train') for p, who, note, t in rows
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(
        [row[at] for at in order] for row in [('File', 'Seal ID', 'Notes', 'Part'), *cells]
    )
    path = tmp_path_factory.getbasetemp() / 'table.csv'
    path.write_bytes((title + text.getvalue()).encode(encoding))
    dataset = ReIDDataset(ann_file=path, split='train')
    found = [(row['img_path'], dataset.identity_name(row['gt_label'])) for row in dataset.table]
    assert found == [row[:2] for row in cells if row[3] == 'Train']


@pytest.mark.parametrize('name', ['database.csv', 'dev/labels.csv', 'test/labels.csv'])
def test_a_name_that_only_sounds_like_a_split_can_be_divided(name, tmp_path):
    table(tmp_path, 'path,id', '{path},{who}', name)
    train, test = (summary(tmp_path, s, ann_file=name, test_share=0.5) for s in ('train', 'test'))
    assert train[1] + test[1] == 6


@pytest.mark.parametrize('heading', ['id', 'whale_id', 'whale'])
def test_a_list_with_each_identity_once_is_not_quietly_read_by_another_column(
    heading, tmp_path, log
):
    table(tmp_path, f'path,{heading},bay', '{path},w{n},b{k}')
    try:
        summary(tmp_path, 'query', ann_file='list.csv')
    except DataError as error:
        assert f"identity='{heading}'" in str(error)
    else:
        assert f'"{heading}"' in warnings_in(log)[0] and '"bay"' in warnings_in(log)[0]


def test_a_missing_file_is_not_replaced_by_one_of_a_like_name(tmp_path):
    lay_out(tmp_path, 'x/{1,2}.jpg', 'x/3.png')
    write(tmp_path / 'list.txt', '1.jpg 1', '002.jpg 1', '3.jpg 2')
    dataset = ReIDDataset(data_root=tmp_path, ann_file='list.txt')
    names = ['x/1.jpg', '002.jpg', '3.jpg']
    assert dataset.read_column('img_path') == [str(tmp_path / name) for name in names]


def test_a_path_garbled_by_two_encodings_is_a_missing_file(tmp_path):
    Image.new('RGB', (4, 4)).save(tmp_path / 'é.png')
    (tmp_path / 'list.csv').write_bytes('é.png,1\n'.encode('cp1252') + 'é.png,2\n'.encode())
    dataset = ReIDDataset(
        data_root=tmp_path, ann_file='list.csv', pipeline=[dict(type='LoadImages')]
    )
    assert dataset[0]['img'].shape == (4, 4, 3)
    with pytest.raises(DataError, match=r'Ã©\.png does not exist'):
        dataset[1]


@pytest.mark.parametrize('start', ['', 'set/', './'])
def test_a_list_is_found_in_an_unzipped_folder(start, tmp_path, log):
    row = sides(f'{start}PATH,{{who}},train', f'{start}PATH,{{who}},test')
    table(tmp_path / 'unzipped/set', 'path,id,split', row)
    assert summary(tmp_path, 'train') == (12, 4, 0) and not warnings_in(log)
    roots = [tmp_path, tmp_path / 'unzipped/set']
    assert len({ReIDDataset(data_root=root).fingerprint() for root in roots}) == 1
