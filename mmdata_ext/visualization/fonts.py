"""Find a font that can draw a user's text. MMEngine installs matplotlib, which has DejaVu."""

from __future__ import annotations

import functools
from pathlib import Path

from PIL import ImageFont

_SIZE = 12


@functools.cache
def _usual_file() -> str:
    import matplotlib

    return str(Path(matplotlib.get_data_path(), 'fonts/ttf/DejaVuSans.ttf'))


@functools.cache
def _system_files() -> list[str]:
    from matplotlib.font_manager import fontManager

    faces = [face for face in fontManager.ttflist if face.style == 'normal']
    faces.sort(key=lambda face: (face.weight != 400, face.fname))
    # matplotlib's Last Resort has a box for every character.
    return [face.fname for face in faces if not face.name.startswith('Last Resort')]


@functools.lru_cache(maxsize=4096)
def _has(file: str, character: str) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        return FT2Font(file).get_char_index(ord(character)) != 0
    except (OSError, RuntimeError):  # matplotlib's list may name a font that is gone
        return False


@functools.cache
def _load(file: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, _SIZE)


@functools.lru_cache(maxsize=1024)
def typeset(line: str) -> tuple[str, ImageFont.FreeTypeFont]:
    """The line and its font. Characters that no font has become escapes, not identical boxes."""
    usual = _usual_file()
    if all(_has(usual, character) for character in line):
        return line, _load(usual)
    for file in _system_files():
        if all(_has(file, character) for character in sorted(line, reverse=True)):
            return line, _load(file)
    return ''.join(c if _has(usual, c) else ascii(c)[1:-1] for c in line), _load(usual)
