"""Rows of labelled images, drawn as one picture."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from ..errors import ConfigError
from ..storage.files import StrPath, atomic_path
from ..storage.outputs import mark
from .tables import printable

TILE_SIDE, PAGE_SIDE = 128, 192
Item = TypeVar('Item')

_FORMATS = {'.png': 'PNG', '.jpg': 'JPEG', '.jpeg': 'JPEG'}
_FONT_SIZE = 12
_GAP, _LINE, _MAX_LABEL_WIDTH, _MAX_CAPTION_WIDTH = 6, 16, 240, 170


@dataclass(frozen=True)
class Tile:
    """An RGB or grey uint8 image with a caption. A page marks it by ``right``, if that is set."""

    image: np.ndarray
    caption: str = ''
    right: bool | None = None
    tooltip: str = ''


@dataclass(frozen=True)
class Row:
    """Tiles under one label. The label and the captions may have several lines."""

    label: str
    tiles: Sequence[Tile]


def wrapped(items: Sequence[Item], width: int) -> list[Sequence[Item]]:
    """Cut the items into lines of ``width``."""
    return [items[at : at + width] for at in range(0, len(items), width)]


def thumbnail(image: np.ndarray, side: int = TILE_SIDE) -> np.ndarray:
    """Shrink to fit a square, or enlarge by a whole factor so that pixels stay sharp."""
    height, width = image.shape[:2]
    longest = max(height, width)
    if longest <= side:
        return image.repeat(side // longest, 0).repeat(side // longest, 1)
    size = max(1, width * side // longest), max(1, height * side // longest)
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.LANCZOS))


@functools.lru_cache(maxsize=1024)
def typeset(line: str) -> tuple[str, ImageFont.FreeTypeFont]:
    """The line and a font that has it. What no font has becomes escapes, not identical boxes."""
    from matplotlib.font_manager import findfont, fontManager, get_font

    usual = findfont('DejaVu Sans')
    # matplotlib's Last Resort has a box for every character.
    faces = (f for f in fontManager.ttflist if f.style == 'normal' and 'Last Resort' not in f.name)
    for file in (usual, *(f.fname for f in sorted(faces, key=lambda f: f.weight != 400))):
        if Path(file).exists() and all(map(get_font(file).get_char_index, map(ord, line))):
            return line, ImageFont.truetype(file, _FONT_SIZE)
    return typeset(ascii(line)[1:-1])


def _width(line: str) -> int:
    text, font = typeset(line)
    return int(font.getlength(text)) + 1


def _lines(text: str) -> list[str]:
    return [printable(line) for line in text.split('\n')] if text else []


def _room(texts: Sequence[str], most: int) -> int:
    widths = (_width(line) for text in texts for line in _lines(text))
    return min(max(widths, default=0), most)


def _shorten(line: str, width: float) -> str:
    """Cut the start: the end of a path or a name is what tells it from its neighbours."""
    if _width(line) <= width:
        return line
    line = line[-int(width) // 2 :]
    while line and _width(f'…{line}') > width:
        line = line[1:]
    return f'…{line}'


def contact_sheet(
    rows: Sequence[Row], title: str = '', side: int | None = TILE_SIDE
) -> Image.Image:
    """Draw the rows on a grid.

    Args:
        side: Of the square that each image is fitted to. None keeps their sizes.
    """
    images = [[thumbnail(t.image, side) if side else t.image for t in row.tiles] for row in rows]
    height, width = np.max([image.shape[:2] for line in images for image in line], 0).tolist()
    width = max(width, _room([t.caption for row in rows for t in row.tiles], _MAX_CAPTION_WIDTH))
    captions = max(len(_lines(tile.caption)) for row in rows for tile in row.tiles)
    label_width = _room([row.label for row in rows], _MAX_LABEL_WIDTH)
    left = _GAP + (label_width + _GAP if label_width else 0)
    top = _GAP + (_LINE + _GAP if title else 0)
    across, down = width + _GAP, height + captions * _LINE + _GAP
    right = max(left + across * max(map(len, images)), _width(printable(title)) + 2 * _GAP)
    sheet = Image.new('RGB', (right, top + down * len(rows)), '#eceef1')
    draw = ImageDraw.Draw(sheet)

    def write(text: str, x: int, y: int, room: int) -> None:
        for number, line in enumerate(_lines(text)):
            shown, font = typeset(_shorten(line, room))
            draw.text((x, y + number * _LINE), shown, '#1c2430', font)

    write(title, _GAP, _GAP, right)
    for number, (row, line) in enumerate(zip(rows, images)):
        y = top + number * down
        write(row.label, _GAP, y + (height - _LINE * len(_lines(row.label))) // 2, label_width)
        for column, (tile, image) in enumerate(zip(row.tiles, line)):
            x = left + column * across
            sheet.paste(Image.fromarray(image), (x, y + height - len(image)))
            write(tile.caption, x, y + height + 1, width)
    return sheet


def picture_format(path: StrPath) -> str:
    if (suffix := Path(path).suffix.lower()) not in _FORMATS:
        raise ConfigError(f'Cannot save a picture as "{path}". End the name with .png or .jpg.')
    return _FORMATS[suffix]


def save_picture(picture: Image.Image, path: StrPath, command: str = 'browse') -> None:
    """Save it with the mark by which that command knows its own pictures."""
    form, text = picture_format(path), PngImagePlugin.PngInfo()
    text.add_text('Comment', mark(command))
    if form == 'JPEG' and max(picture.size) > 65_500:
        raise ConfigError(f'{path}: a picture of {picture.size} is too large for JPEG. Use .png.')
    with atomic_path(path) as temporary:
        picture.save(temporary, form, quality=88, pnginfo=text, comment=mark(command))
