import contextlib
import csv
import io
import random
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdata_ext.annotations.index import FileIndex
from mmdata_ext.annotations.labels import camera_number
from mmdata_ext.annotations.readers import read as read_spec
from mmdata_ext.annotations.readers.list_xml import MAX_XML_BYTES
from mmdata_ext.annotations.request import Request
from mmdata_ext.annotations.spec import DatasetSpec
from mmdata_ext.detect import describe
from mmdata_ext.errors import DataError, MissingFileError, MMDataError
from mmdata_ext.storage.text import MAX_LINE_CHARS, MAX_TEXT_BYTES
from tests.layout_support import lay_out, write

ROWS = [('cam1/0001.jpg', 12, 1), ('my cam/é 2.JPG', 12, 2), ('c/3.jpg.jpg', 1007, 1)]
LONG = 2000
quick = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def spell(form='{} {} {}', end='\n'):
    return ''.join(form.format(*row) + end for row in ROWS)


def rows_of(path, root=''):
    """Describe a list, and read it afresh from the spec's JSON."""
    spec = describe(FileIndex(str(root)), Request('reid', ann_file=str(path)))
    table = read_spec(DatasetSpec.load(spec.to_dict()), FileIndex(str(root)))
    labels = table.column('label')
    if all(label.isdecimal() for label in labels):
        labels = list(map(int, labels))
    cameras = table.column('camera') if 'camera' in table.names else [''] * len(table)
    return list(zip(table.column('path'), labels, map(camera_number, cameras), strict=True))


@pytest.fixture(scope='module')
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp('lists') / 'list.txt'

    def rows(content, root=''):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return rows_of(path, root)

    return rows


SPELLINGS = {
    'clean': spell(),
    'no last newline': spell().strip(),
    'crlf': spell(end='\r\n'),
    'cr': spell(end='\r'),
    'blank and comments': '# my list\n\n' + spell(end='\n \n# a.jpg 1\n// note\n,,\n'),
    'trailing comment': spell('{} {} {} # seen'),
    'padding': spell('  {}   {}  {} '),
    'tabs': spell('{}\t{}\t{}'),
    'commas': spell('{},{},{}'),
    'spaced commas': spell('{} , {}, {},'),
    'semicolons': 'sep=;\n' + spell('{};{};{}'),
    'quotes': spell('"{}","{}","{}"'),
    'quoted with spaces': spell('"{}" {} {}'),
    'single quotes': spell("'{}','{}',{}"),
    'header': 'Image Path,Person ID,Camera\n' + spell('{},{},{}'),
    'quoted header': '"file" "label" "cam"\n' + spell(),
    'title': 'Market 1501\nExported 3/4/2024 10:00\nOur 5" prints, v2\n-----\n' + spell(),
    'title and header': 'Training set;;\n;;\npath;id;cam\n' + spell('{};{};{}'),
    'reordered': 'camera,identity,notes,path\n' + spell('{2},{1},"a, b",{0}'),
    'commented header': '# path cam_id pid\n' + spell('"{0}" {2} {1}'),
    'pandas index': ',path,label,camera\n' + spell('0,{},{},{}'),
    'markdown': '```\n| path | id | cam |\n|---|:-:|---|\n' + spell('| {} | {} | {} |') + '```',
    'backslashes': spell().replace('/', '\\'),
    'floats': spell('{},{}.0,{:.6e}'),
    'zero padded': spell('{} {:05} {:02}'),
    'camera names': spell('{} {} cam{}'),
    **{name: spell().encode(name) for name in ('utf-8-sig', 'utf-16', 'utf-32', 'cp1252')},
}


@pytest.mark.parametrize('name', SPELLINGS)
def test_every_spelling_gives_the_clean_rows(read, name):
    assert read(SPELLINGS[name]) == ROWS


def test_names_as_identities(read):
    rows = read('a.jpg,Zoë Li\nb.jpg,Zoe\u0308\xa0Li\nc.jpg,=1+1\nd.jpg,"<b>x y</b>"\ne.jpg,Nan\n')
    assert [row[1] for row in rows] == ['Zoë Li', 'Zoë Li', '=1+1', '<b>x y</b>', 'Nan']
    assert {row[2] for row in rows} == {-1}


def test_a_camera_name_has_one_number_in_every_list(read):
    query, gallery = read('a.jpg,1,gate\n'), read('b.jpg,1,door\nc.jpg,1,gate\n')
    assert query[0][2] == gallery[1][2] != gallery[0][2]


def test_the_disk_settles_accents_and_comments(read, tmp_path):
    name = unicodedata.normalize('NFD', 'é.jpg')
    (tmp_path / name).touch(), (tmp_path / '#1.jpg').touch()
    assert (tmp_path / read('é.jpg 1', tmp_path)[0][0]).exists()
    assert read('a.jpg 1\n#1.jpg 2\n#2.jpg 3', tmp_path) == [('a.jpg', 1, -1), ('#1.jpg', 2, -1)]
    assert read('tag,file\n#12,a.jpg\n# 13,b.jpg') == [('a.jpg', '#12', -1)]


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        ('a.jpg 1\nb.jpg\n', 'line 2: no label'),
        ('a.jpg,,1\n', 'line 1: no label'),
        ('a.jpg 1 1\nb.jpg 1\n', 'line 2: .*no camera'),
        ('what,who,where\na.jpg,1,1\n', "identity='who'.* or .*'where'"),
        ('a.jpg,1\nb.jpg,1\nc.jpg 2\n', 'line 3: .*separator'),
        ('path,camera,id\na.jpg 1 2\n', 'line 1: .*as a header'),
        ('a.jpg 1 2,\n', 'line 1: the camera'),
        ('a.jpg,Ann|Bo\n', 'line 1: .*several labels'),
        ('path,id,x,y,w,h\na.jpg,1,5,5,1.200,900\n', 'line 2: .*may be 1200'),
        ('a.jpg 1 2 3\n', 'line 1: too many'),
        ('a.jpg Ann Lee\n', 'line 1: too many'),
        ('path id\na.jpg Person 1\n', 'line 2: .*more fields than the header'),
        ('a.jpg 1\nb.jpg 1O\n', 'line 2: .*not a whole'),
        ('a.jpg 1.007\n', 'line 1: .*not a whole'),
        ('a.jpg,1.23E+11\n', 'line 1: .*not a whole'),
        ('a.jpg,Ann\nb.jpg,#DIV/0!\n', 'line 2: .*not a whole'),
        (f'a.jpg {2**63}\n', 'line 1: .*64 bits'),
        ('a.jpg 1\nTotal 1\n', 'line 2: no image path'),
        (',12,1\nb.jpg,1,1\n', 'line 1: no image path'),
        ('x/a.jgp Ann\nb.jpg Bo\n', 'line 1: no image path'),
        ('id,path\nAnn,\nBo,b.jpg\n', 'line 2: no image path'),
        ('7,a.jpg,1\n', r'identity=0\) or .*identity=2'),
        ('path,tiger,keeper2\na.jpg,Ann,Bo\n', "identity='tiger'.* or .*'keeper2'"),
        ('path,label,person\na.jpg,1,2\n', "identity='label'.* or .*'person'"),
        ('a.jpg "Ann\n', 'line 1: a quote'),
        ('a.jpg,"Ann\n', 'line 1: a quote'),
        (b'PK\x03\x04\x14\x00\xff', 'line 1: this is not'),
        ('path,identity\n', 'lists no images'),
    ],
)
def test_an_ambiguous_list_names_the_line_and_cause(read, content, message):
    with pytest.raises(DataError, match=rf'list\.txt.*{message}'):
        read(content)


def test_missing_list(tmp_path):
    with pytest.raises(MissingFileError, match='ann_file'):
        rows_of(tmp_path / 'none.txt')


def test_a_long_line_is_refused(read):
    assert len(read('a' * (MAX_LINE_CHARS - 6) + '.jpg 1\n')) == 1
    with pytest.raises(DataError, match='line 2: longer than the limit'):
        read(b'a.jpg 1\n' + b'x' * 30_000_000)


def test_a_quoted_line_break_in_an_unused_column_is_read(read):
    rows = read('path,notes,identity\na.jpg,"seen\nat dusk",1\nb.jpg,,2\n')
    assert rows == [('a.jpg', 1, -1), ('b.jpg', 2, -1)]


@pytest.mark.parametrize('unit', ['a/', '/1', '" ', "' ", '.a', '1,', '1 ', 'a1', '1'])
@pytest.mark.parametrize('form', ['{}', '{}! 1', 'a.jpg {}'])
def test_repetitive_lines_do_not_hang(read, unit, form):
    with contextlib.suppress(DataError):
        assert len(read(form.format(unit * 30_000))) == 1


PIECES = [*' \t,;|"\'#\\/.-\n\n\r\0é\xa0²٣', 'a.jpg', '1', '1.0e+99', 'path', 'id', 'cam', 'x']


@settings(quick, max_examples=600)
@given(st.binary() | st.lists(st.sampled_from(PIECES), min_size=3).map(''.join))
def test_any_bytes_give_rows_or_our_error(read, content):
    with contextlib.suppress(DataError):
        assert all(path and identity != '' for path, identity, _ in read(content))


WORDS = st.text('abé7 ,;"\'#', max_size=5).map(lambda text: ' '.join(f'a{text}z'.split()))


@quick
@given(
    st.lists(
        st.tuples(WORDS.map('d/{}.png'.format), WORDS, st.integers(0, 99)),
        min_size=1,
        unique_by=lambda row: row[0],
    ),
    st.sampled_from(',;\t'),
    st.sampled_from(['utf-8', 'utf-8-sig', 'utf-16', 'cp1252']),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([[], [('path', 'identity', 'camera')]]),
)
def test_what_the_csv_module_writes_reads_back(read, rows, delimiter, encoding, quoting, header):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(header + rows)
    assert read(text.getvalue().encode(encoding)) == rows


@pytest.mark.parametrize('form', ['{},{},x', '"{}","{}",', '{} , {}'])
def test_odd_rows_far_into_a_long_list_are_read_and_errors_name_their_line(read, form):
    rows = [(f'{n}.jpg', f'n{n % 7}', -1) for n in range(3 * LONG)]
    lines = ['notes,path,name,more', *(',' + form.format(*row) for row in rows)]
    lines[2 * LONG] = '"two\nlines"' + lines[2 * LONG]
    lines[LONG + 9] += '\n# a comment\n,,\nnotes,path,name,more'
    assert read('\n'.join(lines)) == rows
    with pytest.raises(DataError, match=f'line {len(lines) + 5}: no label'):
        read('\n'.join([*lines, ',last.jpg']))


@pytest.mark.parametrize('seed', range(6))
def test_a_damaged_list_gives_rows_or_our_error(seed, tmp_path):
    lay_out(tmp_path, 'a/{1..4}.jpg')
    samples = {
        'l.txt': 'a/1.jpg 1 2\n"a/2.jpg" 1 3\na/3 2 2\n',
        'l.csv': 'Title\nid,path,bbox,split\nx,a/1.jpg,"[1, 2, 3, 4]",train\ny,a/2.jpg,,test\n',
        'h.tsv': 'image\tcat\tdog\tis_train\n1\t1\t0\t1\n2\t0\t1\t0\n3\t0\t1\t0\n',
        'l.xml': '<a><b imageName="a/1.jpg" ID="1"/><b imageName="a/2.jpg" ID="2"/></a>',
    }
    rng, read = random.Random(seed), 0
    for _ in range(150):
        name, task = rng.choice(list(samples)), rng.choice(['reid', 'classification'])
        text = list(samples[name])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text[at : at + rng.choice([0, 1, 1, 5])] = rng.choice([*PIECES, '', '', '..', '/'])
        (tmp_path / name).write_text(''.join(text))
        with contextlib.suppress(MMDataError):
            request = Request(task, ann_file=rng.choice([name, '']))
            table = read_spec(describe(FileIndex(str(tmp_path)), request), FileIndex(str(tmp_path)))
            assert all(table.column('path')) and all(table.column('label'))
            read += 1
        (tmp_path / name).unlink()
    assert 10 < read < 140


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        ('<!DOCTYPE a [<!ENTITY b "c.jpg">]><a name="&b;" id="1"/>', 'entities'),
        ('<a>' * 100_000, 'nested more than 32'),
        ('<a>\n<b name="a.jpg" id="1"/>\n<b name="b.jpg"/></a>', 'line 3: no label'),
        ('<a><b name="a.jpg"', 'not valid XML'),
        ('<a/>', 'lists no images'),
    ],
    ids=lambda text: text[:20],
)
def test_odd_xml_is_refused(content, message, tmp_path):
    write(tmp_path / 'list.xml', content)
    with pytest.raises(DataError, match=message):
        rows_of(tmp_path / 'list.xml')


@pytest.mark.parametrize(('name', 'size'), [('a.xml', MAX_XML_BYTES), ('a.csv', MAX_TEXT_BYTES)])
def test_a_file_past_the_limit_is_refused_unread(name, size, tmp_path):
    with open(tmp_path / name, 'wb') as file:
        file.truncate(size + 1)
    with pytest.raises(DataError, match=r'limit|up to'):
        rows_of(tmp_path / name)


def test_a_spec_is_followed_where_a_guess_would_differ(tmp_path):
    write(tmp_path / 'l.csv', 'a.jpg,1,9', 'path;id;cam', 'b.jpg;2;8')
    options = dict(separator=';', skip=1, header=True)
    part = dict(format='list', file='l.csv', folder='x', options=options, columns={'label': 'cam'})
    table = read_spec(DatasetSpec.load(dict(task='reid', parts=[part])), FileIndex(str(tmp_path)))
    assert table.to_dicts() == [dict(path='x/b.jpg', label='8', id='2', split='train')]
