import csv
import html.parser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdata_ext.errors import ConfigError
from mmdata_ext.visualization import Row, Tile, contact_sheet, save_picture, spectrogram
from mmdata_ext.visualization.page import parts
from mmdata_ext.visualization.tables import format_table, write_csv


@pytest.mark.parametrize('name', ['=1+1', '+1', '-1', '@SUM(A1)', ' =1', '\t=1', '\r=1', '\uff1d1'])
def test_a_formula_stays_text_in_csv(tmp_path, name):
    write_csv(tmp_path / 'a.csv', ['name', 'score'], [(name, -0.5), ('a;=1,"é"', 2)])
    with open(tmp_path / 'a.csv', newline='', encoding='utf-8') as file:
        _, formula, plain = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert formula[0][0] == "'" and formula[1] == -0.5
    assert plain == ['a;=1,"é"', 2]


def test_a_name_cannot_control_the_terminal():
    table = format_table(['name', 'n'], [('a\x1b[2J\nb\udcff', 1)])
    assert table.splitlines()[1] == r'a\x1b[2J\nb\udcff  1'


def test_a_table_keeps_markup_and_long_names_as_text_and_aligns_wide_letters():
    name = '[bold]:dog: [/x] ' + 'long ' * 99 + 'end'
    assert format_table(['name', 'n'], [(name, 0.5)]).splitlines()[1] == f'{name}  0.5000'
    assert format_table(['a', 'n'], [('李雷', 1), ('abcd', 2)]) == 'a     n\n李雷  1\nabcd  2'


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text('<>&"\'/=; #ab1é', min_size=1))
def test_any_text_survives_an_html_parser(text):
    seen = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda name, attributes: seen.append((name, attributes))
    parser.handle_data = seen.append
    parser.feed(parts().text(text).strip())
    assert seen == [('p', []), text]


def test_a_sheet_takes_any_shape_and_name(tmp_path):
    shapes = [(1, 1), (3000, 2, 3), (2, 3000), (200, 200, 3)]
    tiles = [Tile(np.full(shape, 7, np.uint8), 'é\udcff' * 200) for shape in shapes]
    sheet = contact_sheet([Row('x' * 999, tiles), Row('', tiles[:1])])
    assert sheet.width < 1000
    assert (np.asarray(sheet) == 7).all(2).sum() == 3 * 128 * 128 + 2 * 128
    with pytest.raises(ConfigError, match=r'\.png or \.jpg'):
        save_picture(sheet, tmp_path / 'sheet.txt')


def test_a_tone_is_drawn_at_its_frequency_and_time():
    tone = np.sin(2 * np.pi * 1010 * np.arange(16000) / 8000) * (np.arange(16000) >= 8000)
    brightness = spectrogram(np.stack([tone, -tone])).sum(2)
    assert brightness[:, 200].argmax() == 127 - int(1010 / 4000 * 128)
    assert brightness[:, :100].max() < 10


def test_names_in_any_script_can_be_told_apart_on_a_sheet():
    names = ['李雷', '韩梅', '한국', '\U00013000', '\U00013001']
    tiles = [Tile(np.zeros((8, 8), np.uint8))]
    assert len({contact_sheet([Row(name, tiles)]).tobytes() for name in names}) == len(names)
