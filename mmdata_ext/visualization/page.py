"""One self-contained HTML page, from the files in ``templates/``."""

from __future__ import annotations

import base64
import functools
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image

from ..storage.files import StrPath, write_text
from .sheets import PAGE_SIDE, Row, Tile, thumbnail
from .tables import printable


def _jpeg(image: np.ndarray) -> str:
    encoded = io.BytesIO()
    Image.fromarray(thumbnail(image, PAGE_SIDE)).save(encoded, 'JPEG', quality=88)
    return base64.b64encode(encoded.getvalue()).decode()


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    templates.filters['jpeg'] = _jpeg
    return templates


def parts() -> Any:
    """The macros of ``parts.html``. Each gives markup in which its arguments are text."""
    return _templates().get_template('parts.html').module


class Page:
    """Collects sections. Every string that it is given is shown as text."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._parts: list[Markup] = []

    def add(self, part: Markup) -> None:
        self._parts.append(part)

    def text(self, text: str) -> None:
        self.add(parts().text(text))

    def section(self, heading: str, text: str) -> None:
        self.add(parts().section(heading, text))

    def figures(self, values: Mapping[str, str], notes: Mapping[str, str] | None = None) -> None:
        """Large numbers by name, some with a small note below."""
        self.add(parts().figures(values, notes or {}))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """The first cell of a row is its heading."""
        self.add(parts().plain_table(header, rows))

    def rows(self, rows: Sequence[Row]) -> None:
        self._parts += map(parts().row, rows)

    def grid(self, tiles: Sequence[Tile]) -> None:
        self.add(parts().grid(tiles))

    def save(self, path: StrPath) -> None:
        page = _templates().get_template('page.html')
        write_text(path, page.render(title=self.title, parts=self._parts))
