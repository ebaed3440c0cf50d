"""Build HTML in which a string is text unless it is marked otherwise."""

from __future__ import annotations

import html

from .tables import printable


class Markup(str):
    """HTML that :func:`tag` made, and so does not escape again."""


def _escape(value: object) -> str:
    return value if isinstance(value, Markup) else html.escape(printable(value))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. ``class_`` becomes ``class``, and ``text_anchor`` becomes ``text-anchor``."""
    pairs = ''.join(
        f' {key.rstrip("_").replace("_", "-")}="{_escape(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = '' if name in ('img', 'meta', 'link') else f'</{name}>'
    return Markup(f'<{name}{pairs}>{"".join(map(_escape, children))}{end}')
