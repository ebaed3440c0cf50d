import random

import pytest

from mmdata_ext.errors import DataError
from mmdata_ext.storage.text import read_lines, read_text

WESTERN = ['Zoë', 'José', 'Müller', 'Ñandú', 'é', 'Søren', '€5', '“x”', 'ann']
OTHER = ['张伟', '李娜', '歌', 'Łukasz', 'Иван', 'さくら', '김', '😀']


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16', 'utf-32', 'cp1252'])
def test_short_lists_of_names_read_rightly(tmp_path, encoding):
    draw, path = random.Random(0), tmp_path / 'list.csv'
    for _ in range(300):
        names = draw.sample(WESTERN + OTHER * (encoding != 'cp1252'), draw.randint(1, 3))
        text = ''.join(
            f'{draw.choice(["", "img/", names[0] + "/"])}{row}.jpg,{draw.choice(names)}\n'
            for row in range(draw.choice([1, 2, 5, 50]))
        )
        path.write_bytes(text.encode(encoding))
        assert read_text(str(path)).lstrip('\ufeff') == text


@pytest.mark.parametrize('encoding', ['utf-8', 'cp1252'])
def test_one_accent_at_the_end_of_a_long_list(tmp_path, encoding):
    text = 'images/0000001.jpg,ann\n' * 500_000 + 'a.jpg,Zoë\n'
    (path := tmp_path / 'list.csv').write_bytes(text.encode(encoding))
    assert read_text(str(path))[-20:] == text[-20:]


@pytest.mark.parametrize('encoding', ['utf-16-le', 'utf-16-be'])
def test_utf_16_with_no_bom_is_refused(tmp_path, encoding):
    (path := tmp_path / 'list.csv').write_bytes('a.jpg,Zoë\n'.encode(encoding))
    with pytest.raises(DataError, match=r'line 1: .*in UTF-8'):
        list(read_lines(str(path)))
