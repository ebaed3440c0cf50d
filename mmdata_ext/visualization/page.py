"""One self-contained HTML page."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence

from PIL import Image

from ..io.files import StrPath, write_text
from .markup import Markup, tag
from .sheets import Row, Tile, thumbnail

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = Markup("""
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 1180px; margin: 0 auto; padding: 16px 20px 48px; overflow-wrap: anywhere }
h2 { margin: 36px 0 4px } p { margin: 4px 0 12px; color: #4d5866 }
dl { display: flex; flex-wrap: wrap; gap: 10px }
dl div { background: #f1f4f8; border-radius: 6px; padding: 8px 16px }
dt { color: #4d5866 } dd { margin: 0; font-size: 24px; font-weight: 600 }
svg { width: 100%; max-width: 640px } svg text { font-size: 12px; fill: #4d5866 }
line { stroke: #dde2e8 } polyline { fill: none; stroke: #2463b8; stroke-width: 2 }
circle { fill: #2463b8 }
.scroll, .tiles { overflow-x: auto } table { border-collapse: collapse; overflow-wrap: normal }
th, td { padding: 4px 10px; border: 1px solid #dde2e8 } th { text-align: left; font-weight: 500 }
td { text-align: right; font-variant-numeric: tabular-nums } .bars td { min-width: 110px }
.confusion thead th { vertical-align: bottom; text-align: center }
.confusion thead th + th span { writing-mode: vertical-rl; rotate: 180deg; white-space: nowrap }
h3 { font-size: 14px; margin: 14px 0 4px } .tiles { display: flex; gap: 8px }
.wrap { flex-wrap: wrap } .wrap figure { min-width: 130px }
figure { margin: 0; flex: none; width: min-content; min-width: 92px; font-size: 12px }
img { display: block; box-sizing: border-box; max-height: 136px; border: 4px solid #8792a0 }
.tiles:not(.wrap) img { max-width: 96px }
.right img { border-color: #1a7f4b } .right b { color: #1a7f4b }
.wrong img { border-color: #c82d2d } .wrong b { color: #c82d2d }
""")


class Page:
    """Collects sections. Every string that it is given is shown as text."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._parts = [tag('h1', title)]

    def add(self, part: Markup) -> None:
        self._parts.append(part)

    def text(self, text: str) -> None:
        self.add(tag('p', text))

    def section(self, heading: str, text: str) -> None:
        self.add(tag('h2', heading))
        self.text(text)

    def figures(self, values: Mapping[str, str]) -> None:
        cards = (tag('div', tag('dt', name), tag('dd', value)) for name, value in values.items())
        self.add(tag('dl', *cards))

    def rows(self, rows: Sequence[Row]) -> None:
        for row in rows:
            tiles = tag('div', *map(_figure, row.tiles), class_='tiles')
            self.add(tag('section', tag('h3', row.label), tiles))

    def grid(self, tiles: Sequence[Tile]) -> None:
        self.add(tag('div', *map(_figure, tiles), class_='tiles wrap'))

    def save(self, path: StrPath) -> None:
        head = tag(
            'head',
            tag('meta', charset='utf-8'),
            tag('meta', http_equiv='Content-Security-Policy', content=_POLICY),
            tag('meta', name='viewport', content='width=device-width, initial-scale=1'),
            tag('title', self.title),
            tag('style', _STYLE),
        )
        write_text(
            path, f'<!doctype html>\n{tag("html", head, tag("body", *self._parts), lang="en")}\n'
        )


def _figure(tile: Tile) -> Markup:
    encoded = io.BytesIO()
    Image.fromarray(thumbnail(tile.image)).save(encoded, 'JPEG', quality=88)
    source = 'data:image/jpeg;base64,' + base64.b64encode(encoded.getvalue()).decode()
    lines = [tag('div', line) for line in tile.caption.split('\n')]
    kind = None if tile.right is None else 'right' if tile.right else 'wrong'
    if kind:
        lines.insert(0, tag('b', '✓ right' if tile.right else '✗ wrong'))
    image = tag('img', src=source, alt=tile.tooltip, title=tile.tooltip)
    return tag('figure', image, tag('figcaption', *lines), class_=kind)
